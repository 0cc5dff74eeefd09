//! `tune`: tests and times every tile that we have on this GPU, and makes a table of them.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use tinsmith_graph::DType::{self, F16, F32};
use tinsmith_graph::tuning::{Progress, Tuned};
use tinsmith_graph::{Error, ErrorKind, Result};

use super::bench::{Bench, Draft, Trial};
use super::fit::{Sample, fit};
use super::products::{self, HEAD, Product};
use super::source::TABLE;
use super::{AttentionShare, AttentionTile, Cost, MEASURED, PASSES, Tuning};
use super::{all_attention_shares, all_attention_tiles, all_tiles, distinct};
use crate::adapter::Opened;
use crate::lower::{Form, Target};
use crate::self_test::{Case, Stage, Subject, Tiling};
use crate::tile::{Inner, Tile};

/// The parts of the time limit after which no more shaders are compiled, and no more kernels timed.
const COMPILE_UNTIL: f64 = 0.55;
const TIME_UNTIL: f64 = 0.9;
/// Each kernel is timed once in each sweep, so that a moment's disturbance or a cold GPU spoils only one of its times.
const SWEEPS: usize = 3;
/// The kernels that are timed between two looks at the clock.
const AT_ONCE: usize = 8;
/// How long to wait while other processes tune this adapter.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Candidate {
    Product(Tile, DType),
    Registers(AttentionTile),
    Matrices(AttentionShare),
}

/// A candidate that this GPU can run.
struct Entry {
    candidate: Candidate,
    /// A product's number and splits for each trial. Attention has a trial for each pass.
    products: Vec<(usize, usize)>,
    /// Or why it is left out.
    trials: Result<Vec<Trial>, String>,
}

impl Entry {
    fn seconds(&self) -> Option<Vec<f64>> {
        self.trials.as_ref().ok()?.iter().map(|trial| trial.seconds).collect()
    }
}

/// Those of the starting row come first, in case time runs out.
pub(super) fn candidates(opened: &Opened) -> Vec<Candidate> {
    let (start, target) = (opened.tunings.start, &opened.target);
    let has_matrices = |dtype| target.matrices(dtype).is_some();
    let products = |tiles: Vec<Tile>| {
        let both = tiles.into_iter().flat_map(|tile| [(tile, F32), (tile, F16)]);
        let may_win = |&(tile, dtype): &(Tile, DType)| match tile.inner {
            _ if dtype == F16 && !target.has_halves() => false,
            Inner::Matrices => has_matrices(dtype),
            // A software adapter is slow to compile the largest.
            _ if opened.tunings.is_software && tile.rows * tile.columns > 64 * 64 => false,
            _ => dtype == F32 || tile.rows * tile.columns <= 32 * 32 || !has_matrices(dtype),
        };
        Vec::from_iter(both.filter(may_win).map(|(tile, dtype)| Candidate::Product(tile, dtype)))
    };
    let registers = start.attention.iter().copied().chain(all_attention_tiles()).map(Candidate::Registers);
    let shares = start.attention_shares.concat().into_iter().chain(all_attention_shares()).map(Candidate::Matrices);
    let first = products(start.tiles.iter().map(|&(tile, _)| tile).collect());
    distinct(first.into_iter().chain(registers).chain(shares).chain(products(all_tiles())))
}

/// Measures `candidates` within `limit`, and stores the table.
pub(super) fn tune(
    opened: &Opened,
    candidates: &[Candidate],
    limit: Duration,
    progress: Progress<'_>,
) -> Result<Tuned> {
    let source = &opened.tunings;
    let _turn = source.store.take_turn(TABLE, PATIENCE, || progress(0.0))?;
    let (start, cores) = (Instant::now(), source.exact_cores(&opened.tester)?);
    // A software adapter would take minutes over the products of its cores.
    let scale = if source.is_software { 1 } else { cores };
    let types = if opened.target.has_halves() { &[F32, F16][..] } else { &[F32] };
    let row = source.probed.with_cores(cores);
    let session = Session {
        bench: Bench::new(opened, types, products::most_elements(scale))?,
        target: Target { tuning: row.keep(), ..opened.target.clone() },
        products: products::products(scale),
        scale,
    };
    let part = || start.elapsed().as_secs_f64() / limit.as_secs_f64();
    let mut progress = |done: f64| progress(done.max(part()).min(1.0));
    let (mut entries, tried) = session.prepare_all(candidates, &|| part() < COMPILE_UNTIL, &mut progress)?;
    let count = SWEEPS * entries.iter().flat_map(|entry| &entry.trials).map(Vec::len).sum::<usize>();
    let mut done = 0;
    for _ in 0..SWEEPS {
        let turns = entries.iter_mut().flat_map(|entry| &mut entry.trials).flat_map(|all| all.chunks_mut(AT_ONCE));
        for trials in turns.take_while(|_| part() < TIME_UNTIL) {
            session.bench.time(trials)?;
            done += trials.len();
            progress(COMPILE_UNTIL + (1.0 - COMPILE_UNTIL) * done as f64 / count as f64)?;
        }
    }
    opened.health.check()?;

    let measured = entries.iter().filter(|entry| entry.seconds().is_some()).count();
    let refused =
        Vec::from_iter(entries.iter().filter_map(|it| Some(format!("{} {}", it.candidate, it.trials.as_ref().err()?))));
    if measured == 0 {
        let why = refused
            .first()
            .map_or("there was no time to measure any tile".into(), |why| format!("no tile works: {why}"));
        return Err(Error::new(ErrorKind::Device, "tune", why));
    }
    let unmeasured = candidates.len() - tried + entries.len() - measured - refused.len();
    let tuning = source.write(&session.table(&entries, source.start, source.is_software));
    Ok(Tuned { stored: source.store.write(TABLE, &tuning), tuning, measured, unmeasured, refused })
}

struct Session {
    bench: Bench,
    target: Target,
    products: Vec<Product>,
    /// The cores for which the work is sized.
    scale: usize,
}

impl Session {
    /// Prepares several candidates at a time while `has_time`, and says how many it came to.
    fn prepare_all(
        &self,
        candidates: &[Candidate],
        has_time: &(dyn Fn() -> bool + Sync),
        progress: Progress<'_>,
    ) -> Result<(Vec<Entry>, usize)> {
        let (next, mut entries) = (&AtomicUsize::new(0), Vec::new());
        std::thread::scope(|scope| {
            let (sender, receiver) = channel();
            // Each compiles several shaders at once.
            for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2) {
                let sender = sender.clone();
                // It ends once nobody listens.
                let work = move || {
                    let numbers = std::iter::from_fn(|| has_time().then(|| next.fetch_add(1, Relaxed)));
                    let mut own = numbers.map_while(|at| Some((at, self.prepare(*candidates.get(at)?))));
                    _ = own.try_for_each(|entry| sender.send(entry).ok());
                };
                std::thread::Builder::new().name("tinsmith-tune".into()).spawn_scoped(scope, work)?;
            }
            drop(sender);
            loop {
                match receiver.recv_timeout(Duration::from_millis(100)) {
                    Ok((at, entry)) => entries.push((at, entry?)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok::<_, Error>(()),
                }
                progress(COMPILE_UNTIL * entries.len() as f64 / candidates.len() as f64)?;
            }
        })?;
        entries.sort_by_key(|&(at, _)| at);
        let tried = entries.len();
        Ok((entries.into_iter().filter_map(|(_, entry)| entry).collect(), tried))
    }

    /// `None` if lowering does not take the candidate, as when it does not fit in this GPU's limits.
    fn prepare(&self, candidate: Candidate) -> Result<Option<Entry>> {
        let (own, mut drafts, mut products) = (self.target.tuning, Vec::new(), Vec::new());
        let (tuning, dtype) = match candidate {
            Candidate::Product(_, dtype) => (own, dtype),
            Candidate::Registers(tile) => {
                (Tuning { attention: vec![tile].leak(), attention_shares: [&[]; 3], ..*own }.keep(), F32)
            }
            Candidate::Matrices(_) if !self.target.has_halves() => return Ok(None),
            Candidate::Matrices(share) => (Tuning { attention_shares: [&*vec![share].leak(); 3], ..*own }.keep(), F16),
        };
        let (target, name) = (Target { tuning, ..self.target.clone() }, format!(".{}", candidate.variant()));
        let has = |draft: &Draft| draft.launches.iter().any(|(source, _)| source.name.contains(&name));
        let subjects = if let Candidate::Product(tile, _) = candidate {
            for (number, product) in self.products.iter().enumerate() {
                for splits in product.splits(tile, dtype.bytes(1), self.scale) {
                    let forced = Target { forced_tile: Some((tile, splits)), ..target.clone() };
                    drafts.push(Draft::new(product.build(dtype), &forced));
                    products.push((number, splits));
                }
            }
            let tiling = Tiling { tile, is_split: false, in_vectors: [true; 2] };
            vec![Subject::Matmul { tiling, transposed: [false; 2] }]
        } else {
            for pass in PASSES {
                let mut draft = Draft::new(products::attention(dtype, self.scale, pass != PASSES[0]), &target);
                draft.launches.retain(|(source, _)| source.name.starts_with(&format!("attention.{pass}.")));
                drafts.push(draft);
            }
            let subject = |stage| Subject::Attention { stage, depth: HEAD, mask: None, dropout: false };
            vec![subject(Stage::Forward), subject(Stage::Backward)]
        };
        if drafts.is_empty() || !drafts.iter().all(has) {
            return Ok(None);
        }
        let cases = Vec::from_iter(subjects.into_iter().map(|subject| Case { subject, dtype, form: Form::Fastest }));
        let trials = match self.bench.test(&target, &cases)? {
            Some(why) => Err(why),
            None => self.bench.compile(drafts)?,
        };
        Ok(Some(Entry { candidate, products, trials }))
    }

    /// What was measured, and after it whatever else `start` has that was not refused.
    fn table(&self, entries: &[Entry], start: &Tuning, is_software: bool) -> Tuning {
        let mut samples = Vec::new();
        for entry in entries {
            let (Candidate::Product(tile, dtype), Some(seconds)) = (entry.candidate, entry.seconds()) else { continue };
            for (&(number, splits), seconds) in entry.products.iter().zip(seconds) {
                let (product, job) =
                    (2 * number + usize::from(dtype == F16), self.products[number].job(dtype.bytes(1)));
                samples.push(Sample { product, job, tile, splits, seconds });
            }
        }
        let (costs, combine) = fit(&samples, self.target.tuning, is_software);
        let is_refused = |candidate| entries.iter().any(|entry| entry.candidate == candidate && entry.trials.is_err());
        let [floats, halves] = [F32, F16].map(|dtype| {
            let measured = |dtype: DType| costs.iter().filter(move |it| it.0 == dtype.bytes(1)).map(|it| (it.1, it.2));
            // Halves on registers are multiplied as `f32`, so the times of those say more of them than the row does.
            let alike = measured(F32).filter(|(tile, _)| !tile.uses_matrices());
            let guessed = scaled(start.tiles_for(dtype.bytes(1)), &samples, self.target.tuning, is_software);
            let mut tiles = Vec::new();
            for (tile, cost) in measured(dtype).chain(alike).chain(guessed) {
                if !is_refused(Candidate::Product(tile, dtype)) && tiles.iter().all(|&(known, _)| known != tile) {
                    tiles.push((tile, cost));
                }
            }
            &*tiles.leak()
        });

        let ranked = |passes: std::ops::Range<usize>, rest: Vec<Candidate>| {
            let total = |entry: &Entry| Some((entry.seconds()?.get(passes.clone())?.iter().sum(), entry.candidate));
            let mut timed: Vec<(f64, _)> = entries.iter().filter_map(total).collect();
            timed.sort_by(|a, b| a.0.total_cmp(&b.0));
            let rest = rest.into_iter().filter(|&candidate| !is_refused(candidate));
            distinct(timed.into_iter().map(|(_, candidate)| candidate).chain(rest)).into_iter()
        };
        let registers = ranked(0..3, start.attention.iter().copied().map(Candidate::Registers).collect())
            .filter_map(|it| if let Candidate::Registers(tile) = it { Some(tile) } else { None });
        let shares = [0, 1, 2].map(|pass| {
            let shares =
                ranked(pass..pass + 1, start.attention_shares[pass].iter().copied().map(Candidate::Matrices).collect())
                    .filter_map(|it| if let Candidate::Matrices(share) = it { Some(share) } else { None });
            &*Vec::from_iter(shares).leak()
        });
        Tuning {
            name: MEASURED,
            combine,
            attention: Vec::from_iter(registers).leak(),
            attention_shares: shares,
            tiles: floats,
            half_tiles: Some(halves),
            ..*self.target.tuning
        }
    }
}

/// The `others`, with their costs scaled by how the `samples` compare with what those costs predict.
fn scaled(others: &[(Tile, Cost)], samples: &[Sample], tuning: &Tuning, is_software: bool) -> Vec<(Tile, Cost)> {
    let ratio = |sample: &Sample| {
        let &(tile, cost) = others.iter().find(|&&(tile, _)| tile == sample.tile)?;
        Some(sample.cycles() / tuning.cycles(&sample.job, tile, cost, sample.splits) as f64)
    };
    let mut ratios = Vec::from_iter(samples.iter().filter_map(ratio));
    ratios.sort_by(f64::total_cmp);
    let ratio = ratios.get(ratios.len() / 2).copied().unwrap_or(1.0);
    let scale = |&(tile, Cost { round, alone, ends, resident }): &(Tile, Cost)| {
        let (least, most) = Cost::possible(tile, is_software).into_inner();
        let [round, alone, ends] = [round, alone, ends].map(|it| ((it as f64 * ratio) as usize).clamp(least, most));
        (tile, Cost { round, alone, ends, resident })
    };
    others.iter().map(scale).collect()
}

impl Candidate {
    /// The part of a shader's name that tells it.
    fn variant(self) -> String {
        match self {
            Self::Product(tile, _) => tile.to_string(),
            Self::Registers(tile) => format!("registers.{tile}"),
            Self::Matrices(share) => format!("matrices.{share}"),
        }
    }
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Product(tile, dtype) => write!(f, "{tile} in {dtype}"),
            _ => write!(f, "attention.{}", self.variant()),
        }
    }
}
