//! What a run does besides when it is one of several ranks. Alone, each of these does nothing.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;
use tinsmith_data::{Batch, Batches};
use tinsmith_formats::files::{Array, Values};
use tinsmith_layers::{Context, STATES};
use tinsmith_ranks::{self as ranks, member};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Random, Result, Tensor};

use super::checkpoint_file::from_bytes;
use super::{Run, fingerprint};
use crate::Tally;
use crate::saving::{to_array, to_tensor};

/// A checkpoint travels in pieces of this many bytes.
const PIECE: u64 = 1 << 24;

/// Gives every rank the first one's weights, optimizers' state and random streams.
pub(super) fn align(run: &mut Run<'_>) -> Result<()> {
    ranks::check_joined()?;
    let Some(member) = member() else { return Ok(()) };
    let rates = Vec::from_iter(run.optimizers().iter().map(|optimizer| optimizer.learning_rate()));
    let (params, fingerprint) = (run.all_params(), fingerprint::quick(run)?);
    let (settings, shapes) = (run.settings, Vec::from_iter(params.iter().map(|param| param.value().shape().to_vec())));
    let own = format!("{:?}", (fingerprint, run.validation.map(|data| data.len()), settings.epochs, rates, shapes))
        .into_bytes();
    let mut firsts = own.clone();
    member.group.broadcast(&mut firsts)?;
    if firsts != own {
        let reason = "this rank's model, data or settings differ from rank 0's. Every rank takes all the data";
        return Err(Error::new(ErrorKind::Argument, "MPI", reason));
    }
    for random in [run.streams.context.random(), &mut run.streams.shuffles] {
        let mut bytes = random.state().to_le_bytes().to_vec();
        member.group.broadcast(&mut bytes)?;
        random.set_state(bytes.try_into().map_or(random.state(), u64::from_le_bytes));
    }
    params.iter().try_for_each(|param| {
        let (old, Array { shape, values }) = (param.value(), to_array(&param.value())?);
        let mut bytes = values.to_le_bytes();
        member.group.broadcast(&mut bytes)?;
        let array = Array { shape, values: from_bytes(&bytes, old.dtype().is_float()) };
        param.assign(&old.device().scope(|| to_tensor(array))?.cast(old.dtype())?)
    })
}

/// This rank's part of each batch.
pub(super) fn own_part(batches: Batches) -> Batches {
    if member().is_some() { batches.part_for(ranks::own_rows) } else { batches }
}

/// Runs a step on this rank's part of a batch.
pub(super) fn share(
    batch: Batch,
    context: &mut Context,
    tally: &mut Tally,
    step: impl FnOnce(Batch, &mut Context, &mut Tally) -> Result<()>,
) -> Result<()> {
    let Some(member) = member() else {
        tally.begin_batch(batch.rows);
        return step(batch, context, tally);
    };
    let rows = ranks::own_rows(batch.rows).len();
    tally.begin_batch(rows);
    // The ranks keep one stream, so a checkpoint suits any number of them, and each step forks it.
    let own = Random::new(context.random().next_u64().wrapping_add(member.rank as u64));
    let common = std::mem::replace(context.random(), own);
    let outcome = ranks::sharing(rows as f32 / batch.rows as f32, || step(batch, context, tally));
    *context.random() = common;
    outcome
}

/// For each wish, whether any rank has it.
pub(super) fn any<const N: usize>(wishes: [bool; N]) -> Result<[bool; N]> {
    let mut counts = wishes.map(f32::from);
    member().iter().try_for_each(|member| member.group.sum(&mut counts))?;
    Ok(counts.map(|count| count > 0.0))
}

/// The sums of all ranks.
pub(super) fn total(tally: &Tally) -> Result<Tally> {
    tally.over_ranks()
}

/// The states of `stateful` layers, in which ranks differ, by their numbers among the weights. Alone, there are none.
pub(super) fn own_states(model: &dyn Module) -> Vec<(usize, Param)> {
    let params = model.named_params().into_iter().enumerate().filter(|_| member().is_some());
    params
        .filter(|(_, (path, _))| path.rsplit('/').nth(1) == Some(STATES))
        .map(|(at, (_, state))| (at, state))
        .collect()
}

/// Every rank's value of a tensor, along a new first axis.
pub(super) fn gather(own: &Tensor) -> Result<Array> {
    let (rank, ranks) = member().map_or((0, 1), |member| (member.rank, member.ranks));
    let mut all = vec![0.0; ranks * own.size()];
    all[rank * own.size()..][..own.size()].copy_from_slice(&own.to_vec::<f32>()?);
    member().iter().try_for_each(|member| member.group.sum(&mut all))?;
    Ok(Array { shape: [&[ranks], own.shape()].concat(), values: Values::F32(all) })
}

/// Every rank's text.
pub(super) fn gather_texts(own: &str) -> Result<Vec<String>> {
    let Some(member) = member() else { return Ok(vec![own.to_owned()]) };
    let mut lengths = vec![0.0; member.ranks];
    lengths[member.rank] = own.len() as f32;
    member.group.sum(&mut lengths)?;
    let place = |rank: usize| {
        let start: usize = lengths[..rank].iter().map(|&length| length as usize).sum();
        start..start + lengths[rank] as usize
    };
    let mut all = vec![0.0; place(member.ranks - 1).end];
    all[place(member.rank)].iter_mut().zip(own.bytes()).for_each(|(number, byte)| *number = byte.into());
    if !all.is_empty() {
        member.group.sum(&mut all)?;
    }
    let bytes = Vec::from_iter(all.into_iter().map(|number| number as u8));
    Ok((0..member.ranks).map(|rank| String::from_utf8_lossy(&bytes[place(rank)]).into_owned()).collect())
}

/// Sends the first rank's file to the others, whose machines need not share its disk. They get a temporary copy.
pub(super) fn distribute(path: &Path) -> Result<Option<NamedTempFile>> {
    let Some(member) = member() else { return Ok(None) };
    let mut source = ranks::is_first().then(|| File::open(path)).transpose()?;
    let mut copy = (!ranks::is_first()).then(NamedTempFile::new).transpose()?;
    loop {
        let mut piece = Vec::new();
        source.iter_mut().try_for_each(|file| file.take(PIECE).read_to_end(&mut piece).map(drop))?;
        member.group.broadcast(&mut piece)?;
        if piece.is_empty() {
            return Ok(copy);
        }
        copy.iter_mut().try_for_each(|file| file.write_all(&piece))?;
    }
}
