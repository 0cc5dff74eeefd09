//! A GPU proves itself before it is believed: the first use of a kind of kernel runs a small case of it, here and on
//! the CPU, and the verdict is stored.

mod case;
mod language;
mod store;

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::backend::{Backend, HostData};
use tinsmith_graph::budget::Home;
use tinsmith_graph::plan::Plan;
use tinsmith_graph::{Bytes, DType, ErrorKind, Result};

use crate::adapter::Opened;
use crate::engine::Compiled;
use crate::health::Health;
use crate::lower::{Form, Launch, Lowered, Source, Target};
use crate::pipelines::Ready;
use crate::tuning::SMALLEST_TILE;
use crate::warnings::Refusal;
use crate::{Gpu, GpuOptions};
pub use case::Family;
pub(crate) use case::{Case, Stage, Subject, Tiling};
use store::{Store, Verdict, fingerprint};

/// The tests take a few megabytes, apart from the user's limit, which may have no room left.
const MEMORY: Bytes = Bytes(256 << 20);

pub(crate) struct SelfTests {
    store: Store,
    known: Mutex<Known>,
    /// Held while tests run, so that two threads do not run the same ones.
    running: Mutex<()>,
    run: AtomicUsize,
}

#[derive(Default)]
struct Known {
    by_case: FxHashMap<Case, Verdict>,
    /// By the fingerprint of their shaders, which two forms may share. `None` until the store has been read.
    by_shaders: Option<FxHashMap<u64, Verdict>>,
}

/// A case as the device would run it.
pub(crate) struct Test {
    case: Case,
    plan: Plan,
    scratch: Vec<usize>,
    pub launches: Vec<(Source, Launch)>,
    shaders: u64,
}

impl Test {
    pub fn new(case: Case, device: &Target) -> Self {
        let target = case.target(device);
        let plan = Plan::new(&case.build(false).graph, &target.planner);
        let Lowered { scratch, launches, .. } = Lowered::new(&plan, |_| &target);
        let shaders = fingerprint(Vec::from_iter(launches.iter().map(|(source, launch)| (source, &launch.words))));
        Self { case, plan, scratch: scratch.sizes(), launches, shaders }
    }

    fn kernel(&self) -> &str {
        self.launches[0].0.name.split(" + ").next().unwrap_or_default()
    }
}

impl SelfTests {
    pub fn new(opened: &Opened, options: &GpuOptions) -> Self {
        let (known, running, run) = Default::default();
        Self { store: Store::new(options.cache_folder.as_deref(), &opened.identity), known, running, run }
    }

    pub fn count_run(&self) -> usize {
        self.run.load(Ordering::Relaxed)
    }

    /// For a new tuning, which may give a case other shaders.
    pub fn forget_cases(&self) {
        self.known.lock().by_case.clear();
    }

    /// Why the case failed, if it is known to have.
    pub fn failure(&self, case: &Case) -> Option<Refusal> {
        self.known.lock().by_case.get(case)?.clone()
    }

    /// The tests of those cases that have no verdict, in this process or in the store.
    pub fn untried<'c>(&self, device: &Target, cases: impl Iterator<Item = &'c Case>) -> Vec<Test> {
        let Known { by_case, by_shaders } = &mut *self.known.lock();
        let mut tests: Vec<Test> = Vec::new();
        for case in cases {
            if by_case.contains_key(case) || tests.iter().any(|test| test.case == *case) {
                continue;
            }
            let test = Test::new(*case, device);
            match by_shaders.get_or_insert_with(|| self.store.read()).get(&test.shaders) {
                Some(verdict) => _ = by_case.insert(*case, verdict.clone()),
                None => tests.push(test),
            }
        }
        tests
    }

    /// Gives each test a verdict. An error, such as a lack of memory, is no verdict.
    pub fn run(&self, opened: &Opened, tests: &[Test]) -> Result<()> {
        let _alone = self.running.lock();
        let tests: Vec<_> = tests.iter().filter(|test| !self.known.lock().by_case.contains_key(&test.case)).collect();
        if tests.is_empty() {
            return Ok(());
        }
        // With a pool and shaders of their own, the tests leave no trace in the device's memory or its counters.
        let apart = Opened { health: Health::new(opened.health.patience()), home: Home::Card(None), ..opened.clone() };
        let (gpu, cpu) = (Gpu::on(apart, &GpuOptions::default())?, Cpu::new(&CpuOptions::default().threads(1)));
        [gpu.budget(), cpu.budget()].into_iter().flatten().for_each(|budget| budget.set_limit(Some(MEMORY)));

        let sources = tests.iter().flat_map(|test| &test.launches).map(|(source, _)| source);
        let mut pipelines = gpu.engine.pipelines.compile(sources)?.into_iter();
        for test in tests {
            let (kernel, build) = (test.kernel(), test.case.build(true));
            let wanted = build.run(&cpu)?;
            let own: Vec<_> = test.launches.iter().zip(&mut pipelines).collect();
            let ready = own
                .into_iter()
                .map(|((_, launch), pipeline)| Ok(Ready { pipeline: pipeline?, launch: launch.clone() }));
            let outcome = ready.collect::<Result<_>>().map(|ready| {
                build.run_compiled(&gpu, &Compiled::new(&gpu.engine.shared, &test.plan, &test.scratch, ready))
            });
            // Only a comparison is stored: a driver that fails today may work tomorrow.
            let verdict = match outcome {
                Err(error) | Ok(Err(error)) if error.kind() == ErrorKind::Memory => return Err(error),
                Err(words) => Some(Refusal::not_compiled(kernel, &words)),
                Ok(Err(error)) => Some(Refusal::new(kernel, &format!("failed in its self-test: {}", error.message()))),
                Ok(Ok(got)) => {
                    let difference =
                        got.iter().zip(&wanted).find_map(|(got, wanted)| difference(got, wanted, test.case.dtype));
                    let verdict =
                        difference.map(|how| Refusal::new(kernel, &format!("was wrong in its self-test: {how}")));
                    self.store.add(test.shaders, kernel, &verdict);
                    verdict
                }
            };
            opened.health.check()?;
            self.run.fetch_add(1, Ordering::Relaxed);
            let mut known = self.known.lock();
            known.by_shaders.get_or_insert_default().insert(test.shaders, verdict.clone());
            known.by_case.insert(test.case, verdict);
        }
        Ok(())
    }
}

/// One that failed on a sound GPU would cost its users their speed, so `verify` runs them all.
pub(crate) fn run_all(opened: &Opened) -> Result<Vec<(String, Option<String>)>> {
    let self_tests = SelfTests::new(opened, &GpuOptions::default().cache_folder(None));
    let tiles: Vec<_> = opened.target.tuning.tiles.iter().map(|&(tile, _)| tile).collect();
    let mut outcomes = Vec::new();
    for form in Form::ALL {
        let subjects = Subject::assortment(if form == Form::Fastest { &tiles } else { &[SMALLEST_TILE] });
        let of = |subject: Subject| subject.types().map(move |dtype| Case { subject, dtype, form });
        let cases: Vec<_> = subjects.into_iter().flat_map(of).collect();
        self_tests.run(opened, &self_tests.untried(&opened.target, cases.iter()))?;
        outcomes.extend(cases.iter().map(|case| (format!("{case:?}"), self_tests.failure(case).map(|it| it.reason))));
    }
    Ok(outcomes)
}

/// The first element that is further from the CPU's than rounding explains. The limits are wide, since these tests
/// look for broken kernels, and to refuse a sound one would cost the user their GPU.
fn difference(got: &HostData, wanted: &HostData, dtype: DType) -> Option<String> {
    let limit = match (wanted.dtype().is_float(), dtype.is_narrow_float() && !dtype.is_quantized()) {
        (false, _) => 0.0,
        (true, true) => 20.0 * dtype.epsilon(),
        (true, false) => 5e-4,
    };
    let [got, wanted] = [got, wanted].map(|data| Vec::from_iter(data.numbers()));
    let typical =
        wanted.iter().filter(|value| value.is_finite()).map(|value| value.abs()).sum::<f64>() / wanted.len() as f64;
    let agree = |(got, wanted): (&f64, &f64)| match wanted.is_finite() {
        true => (got - wanted).abs() <= limit * (wanted.abs() + typical),
        false => got == wanted || got.is_nan() && wanted.is_nan(),
    };
    let at = got.iter().zip(&wanted).position(|pair| !agree(pair))?;
    Some(format!("element {at} is {}, where the CPU has {}", got[at] as f32, wanted[at] as f32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_case_is_lowered_to_the_kernel_that_it_speaks_for() {
        let m1 = crate::m1::target();
        let tiles: Vec<_> = m1.tuning.tiles.iter().map(|&(tile, _)| tile).collect();
        for subject in Subject::assortment(&tiles) {
            let dtype = subject.types().find(|it| it.is_narrow()).unwrap_or(DType::F32);
            let case = Case { subject, dtype, form: Form::Fastest };
            let target = case.target(&m1);
            let plan = Plan::new(&case.build(false).graph, &target.planner);
            let found: Vec<_> = Lowered::new(&plan, |_| &target).cases.concat().iter().map(|it| it.subject).collect();
            let is_it = |found: &Subject| match (*found, subject) {
                (Subject::Matmul { tiling: a, .. }, Subject::Matmul { tiling: b, .. }) if a.tile.rows == 1 => {
                    a.tile == b.tile
                }
                (Subject::Conv { tiling: a, direction: to, .. }, Subject::Conv { tiling: b, direction, .. }) => {
                    (a.tile, a.in_vectors, to) == (b.tile, b.in_vectors, direction)
                }
                (found, _) => found == subject,
            };
            assert!(found.iter().any(is_it), "{subject:?} became {found:?}");
        }
    }

    #[test]
    fn one_element_that_is_off_or_not_a_number_is_noticed() {
        let wanted = HostData::F32(vec![1.0, 0.0, f32::INFINITY, f32::NAN]);
        let differs = |got: [f32; 4]| difference(&HostData::F32(got.into()), &wanted, DType::F32).is_some();
        assert!(!differs([1.0001, 1e-6, f32::INFINITY, f32::NAN]));
        assert!(differs([1.01, 0.0, f32::INFINITY, f32::NAN]) && differs([1.0, f32::NAN, f32::INFINITY, f32::NAN]));
        assert!(differs([1.0, 0.0, f32::MAX, f32::NAN]) && differs([1.0, 0.0, f32::INFINITY, 0.0]));
        assert!(difference(&HostData::I32(vec![5000]), &HostData::I32(vec![5001]), DType::F32).is_some());
    }
}
