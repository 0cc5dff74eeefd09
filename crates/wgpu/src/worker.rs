//! The thread that talks to the device, and the bounded queue of jobs that feeds it.
//!
//! It takes all the jobs that are waiting and submits them together. So a caller that is ahead pays for one
//! submission in many runs, and one that is not sees its work start almost at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tinsmith_graph::Result;
use tinsmith_graph::backend::HostData;
use tinsmith_graph::timing::Timer;

use crate::adapter::device_error;
use crate::health::Health;
use crate::metal::autorelease;
use crate::patience::in_driver;
use crate::pipelines::Ready;
use crate::pool::{Block, Region};
use crate::stream::Stream;

const MOST_JOBS: usize = 32;
const MOST_UPLOAD_BYTES: usize = 64 << 20;
/// After some work the thread looks for more by itself this much later, which saves a busy caller from waking it.
const NAP: Duration = Duration::from_micros(100);

/// Words of a block.
pub(crate) type Part = (Arc<Block>, Range<usize>);

pub(crate) enum Job {
    /// `regions` holds a buffer for each slot, and those from `inputs` on, but for `fault`, have no contents yet.
    Run {
        launches: Arc<[Ready]>,
        regions: Vec<Region>,
        inputs: usize,
        fault: usize,
        args: Vec<u32>,
        timer: Option<Arc<dyn Timer>>,
        /// Whether the timer hears of one lap for all the launches.
        is_one_lap: bool,
    },
    Upload(Region, HostData),
    /// Waits for earlier jobs, and sends back the parts.
    Read(Vec<Part>, SyncSender<Result<Vec<Vec<u32>>>>),
    /// Frees blocks once earlier jobs are done with them.
    Free(Vec<Arc<Block>>),
}

#[derive(Default)]
struct Backlog {
    jobs: Vec<Job>,
    upload_bytes: usize,
    napping: bool,
    closed: bool,
    /// The thread has let go of the device.
    ended: bool,
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.jobs.len() >= MOST_JOBS || self.upload_bytes >= MOST_UPLOAD_BYTES
    }
}

#[derive(Default)]
struct Channel {
    backlog: Mutex<Backlog>,
    has_jobs: Condvar,
    has_room: Condvar,
}

pub(crate) struct Worker {
    channel: Arc<Channel>,
    health: Health,
}

impl Worker {
    pub fn start(mut stream: Stream, health: Health) -> Result<Self> {
        let channel = Arc::<Channel>::default();
        let worker = Self { channel: channel.clone(), health: health.clone() };
        let work = move || {
            serve(&channel, &mut stream, &health);
            // This is the last handle to the queue, and dropping that waits for the GPU with no time limit.
            _ = in_driver(|| {
                drop(stream);
                Ok(())
            });
            channel.backlog.lock().ended = true;
            channel.has_room.notify_all();
        };
        std::thread::Builder::new()
            .name("tinsmith-gpu".into())
            .spawn(work)
            .map_err(|error| worker.health.fail(device_error(format!("its thread could not be started: {error}"))))?;
        Ok(worker)
    }

    /// Queues a job, first waiting for room. If the device fails meanwhile, the job is dropped and the next call tells.
    pub fn send(&self, job: Job) {
        let mut backlog = self.channel.backlog.lock();
        if backlog.is_full() && self.wait_until(&mut backlog, |backlog| !backlog.is_full()).is_err() {
            return;
        }
        if let Job::Upload(region, _) = &job {
            backlog.upload_bytes += region.bytes;
        }
        let can_wait = backlog.napping && !matches!(job, Job::Read(..));
        backlog.jobs.push(job);
        if !can_wait || backlog.is_full() {
            drop(backlog);
            self.channel.has_jobs.notify_one();
        }
    }

    fn wait_until(&self, backlog: &mut MutexGuard<'_, Backlog>, is_met: fn(&Backlog) -> bool) -> Result<()> {
        self.health.wait_for_thread(|slice| {
            self.channel.has_room.wait_while_for(backlog, |backlog| !is_met(backlog), slice);
            is_met(backlog).then_some(())
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let mut backlog = self.channel.backlog.lock();
        backlog.closed = true;
        self.channel.has_jobs.notify_one();
        _ = self.wait_until(&mut backlog, |backlog| backlog.ended);
    }
}

fn serve(channel: &Channel, stream: &mut Stream, health: &Health) {
    let mut jobs = Vec::new();
    loop {
        let mut backlog = channel.backlog.lock();
        if backlog.jobs.is_empty() && !backlog.closed {
            backlog.napping = true;
            channel.has_jobs.wait_for(&mut backlog, NAP);
            backlog.napping = false;
        }
        while backlog.jobs.is_empty() && !backlog.closed {
            channel.has_jobs.wait(&mut backlog);
        }
        if backlog.closed {
            return;
        }
        std::mem::swap(&mut jobs, &mut backlog.jobs);
        backlog.upload_bytes = 0;
        drop(backlog);
        channel.has_room.notify_all();

        // A job may hold the last handle to a buffer.
        autorelease(|| {
            for job in jobs.drain(..) {
                match job {
                    Job::Run { launches, regions, args, timer: Some(timer), is_one_lap: true, .. } => {
                        _ = guarded(health, || stream.run_as_one_lap(&launches, &regions, &args, timer));
                    }
                    Job::Run { launches, regions, inputs, fault, args, timer, .. } => {
                        _ = guarded(health, || stream.run(&launches, &regions, inputs, fault, &args, timer.as_ref()));
                    }
                    Job::Upload(region, data) => _ = guarded(health, || stream.upload(&region, &data)),
                    Job::Read(parts, reply) => _ = reply.send(guarded(health, || stream.read(&parts))),
                    Job::Free(blocks) => stream.free(blocks),
                }
            }
            _ = guarded(health, || stream.start_pending());
        });
    }
}

/// Does `work` if the device is sound, and remembers a failure.
fn guarded<T>(health: &Health, work: impl FnOnce() -> Result<T>) -> Result<T> {
    health.check()?;
    health.beat();
    let value = in_driver(work).map_err(|error| health.fail(error))?;
    health.check().map(|()| value)
}
