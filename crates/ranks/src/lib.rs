//! Internal: what the other crates need to know of a job that runs as several processes. Nothing here knows of MPI:
//! `tinsmith-distributed` supplies the [`Group`].
//!
//! Within a step, each rank's loss is a mean over its own rows of the batch, and the job's loss is the mean of those,
//! weighted by the ranks' shares of the rows. So one operation, that weighted mean, serves for gradients, for a batch
//! norm's statistics and for a masked loss's divisor, and it is its own gradient rule.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use tinsmith_autograd::custom_gradient;
use tinsmith_tensor::record::Finally;
use tinsmith_tensor::{DType, Error, ErrorKind, Gradients, Param, Result, Tensor};

/// Gradients travel in pieces of about this many numbers: few messages, and little memory on the host.
const BUCKET: usize = 1 << 22;

/// The processes of a job. Each must make the same calls in the same order, and gets an error if another does not.
pub trait Group: Debug + Send + Sync {
    /// Replaces each number with its sum over the ranks.
    fn sum(&self, numbers: &mut [f32]) -> Result<()>;
    /// As [`sum`](Self::sum), for `f64`s.
    fn sum_wide(&self, numbers: &mut [f64]) -> Result<()>;
    /// Replaces the bytes with the first rank's.
    fn broadcast(&self, bytes: &mut Vec<u8>) -> Result<()>;
}

/// This process's place in a job.
#[derive(Debug)]
pub struct Member {
    /// The way to the other ranks.
    pub group: Box<dyn Group>,
    /// Its number, from 0.
    pub rank: usize,
    /// The number of processes.
    pub ranks: usize,
}

struct Job {
    member: Member,
    /// The thread that is in a shared step, and this rank's share of its batch. There is at most one, since the ranks
    /// must exchange their numbers in one order.
    step: Mutex<Option<(ThreadId, f32)>>,
}

static JOB: OnceLock<Job> = OnceLock::new();

/// Makes this process one of several, for good.
pub fn join(member: Member) -> Result<()> {
    JOB.set(Job { member, step: Mutex::new(None) })
        .map_err(|_| Error::new(ErrorKind::Argument, "MPI", "it has been started already"))
}

/// `None` for a process that is alone.
pub fn member() -> Option<&'static Member> {
    JOB.get().map(|job| &job.member)
}

/// Whether this is the process that prints and writes.
pub fn is_first() -> bool {
    member().is_none_or(|member| member.rank == 0)
}

/// How many copies of this process `mpirun` or Slurm says that it started, if one of them did.
pub fn launched() -> Option<usize> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let of_slurm = || number("PMIX_RANK").and(number("SLURM_STEP_NUM_TASKS"));
    number("OMPI_COMM_WORLD_SIZE").or_else(|| number("PMI_SIZE")).or_else(of_slurm)
}

/// Refuses to be one of several copies that know nothing of each other.
pub fn check_joined() -> Result<()> {
    match launched() {
        Some(copies @ 2..) if member().is_none() => {
            let reason = format!(
                "{copies} copies of this program were started, which would each train alone and write the same files. \
                 Build it with the Cargo feature `mpi`; a program of your own must also call `distributed::init`"
            );
            Err(Error::new(ErrorKind::Argument, "mpirun", reason))
        }
        _ => Ok(()),
    }
}

/// This rank's part of a batch of so many rows, which may be empty.
pub fn own_rows(rows: usize) -> Range<usize> {
    let (own, ranks) = member().map_or((0, 1), |member| (member.rank, member.ranks));
    let start = |rank: usize| (rows * rank).div_ceil(ranks);
    start(own)..start(own + 1)
}

/// Runs a step in which this rank has a share of the batch's rows.
pub fn sharing<T>(share: f32, work: impl FnOnce() -> T) -> T {
    let Some(job) = JOB.get() else { return work() };
    let before = job.step.lock().replace((thread::current().id(), share));
    let _restore = Finally(|| *job.step.lock() = before);
    work()
}

/// This rank's share of the batch, within a step that is shared.
pub fn share() -> Option<f32> {
    JOB.get()?.step.lock().filter(|&(id, _)| id == thread::current().id()).map(|(_, share)| share)
}

/// The mean of every rank's tensor, weighted by their shares. Within a shared step this waits for the device.
#[track_caller]
pub fn mean(own: &Tensor) -> Result<Tensor> {
    let Some((member, share)) = member().zip(share()) else { return Ok(own.clone()) };
    let forward = |[own]: [&Tensor; 1]| sum(member, share, (own.cast(DType::F32)? * share)?)?.cast(own.dtype());
    custom_gradient([own], forward, |gradient, _, _| Ok([mean(gradient)?]))
}

fn sum(member: &Member, share: f32, weighted: Tensor) -> Result<Tensor> {
    let (mut numbers, shape, device) = (weighted.to_vec()?, weighted.shape().to_vec(), weighted.device().clone());
    drop(weighted);
    // A rank with no rows has worked on a stand-in, which must not pass on a NaN.
    if share == 0.0 {
        numbers.fill(0.0);
    }
    member.group.sum(&mut numbers)?;
    device.scope(|| Tensor::from_vec(numbers, shape))
}

/// A rank's gradients, packed to be sent. The gradients themselves can be dropped, and are then never stored.
pub struct Buckets {
    member: &'static Member,
    share: f32,
    buckets: Vec<(Vec<Param>, Tensor)>,
}

impl Buckets {
    /// `None` outside a shared step.
    pub fn pack(gradients: &Gradients) -> Result<Option<Self>> {
        let Some((member, share)) = member().zip(share()) else { return Ok(None) };
        let (mut buckets, mut pairs) = (Vec::new(), gradients.iter().peekable());
        while pairs.peek().is_some() {
            let (mut params, mut parts, mut size) = (Vec::new(), Vec::new(), 0);
            while let Some((param, gradient)) = pairs.next_if(|(_, next)| size == 0 || size + next.size() <= BUCKET) {
                params.push(param.clone());
                parts.push((gradient.cast(DType::F32)? * share)?.flatten()?);
                size += gradient.size();
            }
            buckets.push((params, Tensor::concat(parts, 0)?));
        }
        Ok(Some(Self { member, share, buckets }))
    }

    /// The gradients of the whole batch.
    pub fn mean(self) -> Result<Gradients> {
        let mut gradients = Vec::new();
        for (params, bucket) in self.buckets {
            let (all, mut start) = (sum(self.member, self.share, bucket)?, 0);
            for param in params {
                let weight = param.value();
                gradients.push((param, all.slice(0, start..start + weight.size())?.reshape(weight.shape())?));
                start += weight.size();
            }
        }
        Ok(gradients.into_iter().collect())
    }
}
