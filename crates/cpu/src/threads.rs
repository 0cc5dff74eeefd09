//! Threads that help a caller through a list of tasks.
//!
//! A kernel may last ten microseconds, so helpers spin for a while before they sleep. The caller works too, and never
//! waits for a helper that has not joined: on a crowded machine it simply does every task itself.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{hint, thread};

use parking_lot::{Condvar, Mutex};

use crate::denormals::FlushDenormals;

/// How long an idle helper stays awake: enough for the caller to record a training step, or a language model's token.
const SPIN: Duration = Duration::from_millis(2);
/// How long the caller spins for a helper to finish.
const WAIT: Duration = Duration::from_micros(300);
/// How long a spinning thread keeps its core before it offers it to others, who may hold it for milliseconds.
const PATIENCE: Duration = Duration::from_micros(40);
const SPINS_PER_CLOCK_READ: usize = 32;

// The state word holds the job's number, whether helpers may still join it, and how many are in it.
const OPEN: u64 = 1 << 15;
const JOINED: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

/// Called with the number of the thread that runs it, which is 0 for the caller, and the number of the task.
type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(crate) struct Threads {
    shared: Arc<Shared>,
    started: Once,
    /// Held by the caller whose job the helpers have.
    owner: Mutex<()>,
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Shared {
    state: Padded<AtomicU64>,
    job: UnsafeCell<Option<(*const Work<'static>, usize)>>,
    /// The next task in each thread's share. A thread takes its own share first, so that the same data meets the same
    /// cache in kernel after kernel, and then helps with the others'.
    cursors: Vec<Padded<AtomicUsize>>,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `job` is written by the one owner while nobody has joined, and read only by those who have. It points to
// something `Sync`.
unsafe impl Sync for Shared {}
// SAFETY: as above.
unsafe impl Send for Shared {}

impl Threads {
    pub fn new(count: usize) -> Self {
        let shared = Shared { cursors: (0..count).map(|_| Padded::default()).collect(), ..Shared::default() };
        Self { shared: Arc::new(shared), started: Once::new(), owner: Mutex::new(()) }
    }

    /// The number of threads, with the caller's.
    pub fn count(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Runs each task once, and returns when all have ended.
    pub fn run(&self, tasks: usize, work: &Work<'_>) {
        let owner = if tasks > 1 && self.count() > 1 { self.owner.try_lock() } else { None };
        if owner.is_none() {
            return (0..tasks).for_each(|task| work(0, task));
        }
        self.started.call_once(|| self.start());
        let shared = &*self.shared;
        for (share, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(shared.share_start(share, tasks), Relaxed);
        }
        // SAFETY: the last job is closed and empty. This one will be too before `work` goes out of scope, since a
        // panic is held back until then.
        unsafe { *shared.job.get() = Some((std::mem::transmute::<&Work<'_>, *const Work<'static>>(work), tasks)) };
        shared.state.0.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            let _bed = shared.bed.lock();
            for _ in 1..tasks.min(self.count()) {
                shared.alarm.notify_one();
            }
        }
        shared.work(0, work, tasks);
        shared.state.0.fetch_and(!OPEN, SeqCst);
        while !spin_until(WAIT, || shared.state.0.load(Acquire) & JOINED == 0) {
            // A helper has a long task or has lost its core. Leave it ours.
            thread::sleep(Duration::from_micros(20));
        }
        assert!(!shared.panicked.swap(false, Relaxed), "a CPU kernel panicked");
    }

    fn start(&self) {
        for number in 1..self.count() {
            let shared = self.shared.clone();
            // If the system refuses a thread, the others take its share.
            let _ = thread::Builder::new().name(format!("tinsmith-cpu-{number}")).spawn(move || shared.help(number));
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        let _bed = self.shared.bed.lock();
        self.shared.alarm.notify_all();
    }
}

impl Shared {
    fn share_start(&self, share: usize, tasks: usize) -> usize {
        (share * tasks).div_ceil(self.cursors.len())
    }

    fn work(&self, thread: usize, work: &Work<'_>, tasks: usize) {
        let all = AssertUnwindSafe(|| {
            for share in (thread..self.cursors.len()).chain(0..thread) {
                let (cursor, end) = (&self.cursors[share].0, self.share_start(share + 1, tasks));
                while let Ok(task) = cursor.fetch_update(Relaxed, Relaxed, |next| (next < end).then_some(next + 1)) {
                    work(thread, task);
                }
            }
        });
        if panic::catch_unwind(all).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    fn help(&self, thread: usize) {
        let _flush = FlushDenormals::new();
        let mut seen = 0;
        while !self.closing.load(SeqCst) {
            let is_new = || self.state.0.load(SeqCst) / NEXT_JOB != seen;
            if !spin_until(SPIN, is_new) {
                let mut bed = self.bed.lock();
                self.sleepers.fetch_add(1, SeqCst);
                if !is_new() && !self.closing.load(SeqCst) {
                    self.alarm.wait(&mut bed);
                }
                self.sleepers.fetch_sub(1, SeqCst);
                continue;
            }
            let joined = self.state.0.fetch_update(SeqCst, SeqCst, |state| (state & OPEN != 0).then_some(state + 1));
            seen = joined.unwrap_or_else(|state| state) / NEXT_JOB;
            if joined.is_ok() {
                // SAFETY: the owner keeps the job alive and unchanged until this thread has left it.
                if let Some((work, tasks)) = unsafe { (*self.job.get()).map(|(work, tasks)| (&*work, tasks)) } {
                    self.work(thread, work, tasks);
                }
                self.state.0.fetch_sub(1, Release);
            }
        }
    }
}

/// Whether the condition came true in time.
fn spin_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        for _ in 0..SPINS_PER_CLOCK_READ {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        match since.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > PATIENCE => thread::yield_now(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_when_callers_compete() {
        let threads = Threads::new(5);
        let call = |tasks: usize| {
            let runs: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let busy: [AtomicBool; 5] = Default::default();
            threads.run(tasks, &|thread, task| {
                assert!(!busy[thread].swap(true, SeqCst), "two tasks share a thread's scratch memory");
                runs[task].fetch_add(1, Relaxed);
                busy[thread].store(false, SeqCst);
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..2000).for_each(|round| call(round % 70)));
            }
        });
    }

    #[test]
    fn a_sleeping_helper_wakes_and_flushes_denormals() {
        let threads = Threads::new(2);
        for _ in 0..3 {
            let (both, halved) = (std::sync::Barrier::new(2), Mutex::new(None));
            threads.run(2, &|thread, _| {
                both.wait();
                if thread == 1 {
                    *halved.lock() = Some(hint::black_box(f32::MIN_POSITIVE) * 0.5);
                }
            });
            assert_eq!(*halved.lock(), Some(0.0));
            thread::sleep(10 * SPIN);
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_survives() {
        let threads = Threads::new(3);
        assert!(panic::catch_unwind(AssertUnwindSafe(|| threads.run(9, &|_, task| assert_ne!(task, 7)))).is_err());
        let sum = AtomicUsize::new(0);
        threads.run(9, &|_, task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 36);
    }
}
