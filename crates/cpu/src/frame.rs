//! What a kernel is, and what it is given to run.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tinsmith_graph::backend::FAULT_WORDS;
use tinsmith_graph::kernel::{SlotId, View};
use tinsmith_graph::{DType, Encoding};

use crate::threads::Threads;

/// A kernel that is ready to run.
pub(crate) trait Runnable: Send + Sync {
    fn scratch(&self) -> Scratch;

    /// What a profile calls the code, where that is not our own.
    fn variant(&self) -> &'static str {
        ""
    }

    /// # Safety
    /// The frame's slots and arguments cover every address of the kernel, nothing else uses what it writes, and the
    /// frame has the scratch memory that it asked for.
    unsafe fn run(&self, frame: &Frame<'_>);
}

/// Working memory, in 32-bit words. It starts on a cache line and has any contents.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scratch {
    pub shared: usize,
    pub per_thread: usize,
}

/// The memory and the threads for one run of one kernel.
pub(crate) struct Frame<'a> {
    pub slots: &'a [*mut u8],
    pub args: &'a [u32],
    pub fault: Fault<'a>,
    pub threads: &'a Threads,
    pub shared: *mut u32,
    /// The first thread's scratch memory, and the words from one thread's to the next's.
    pub per_thread: (*mut u32, usize),
}

// SAFETY: the tasks of a kernel write to different elements, and each thread has scratch memory of its own.
unsafe impl Sync for Frame<'_> {}

impl Frame<'_> {
    /// Runs tasks, perhaps at the same time. Each gets its number and its thread's scratch memory.
    pub fn each_task(&self, tasks: usize, work: &(dyn Fn(usize, *mut u32) + Sync)) {
        self.threads.run(tasks, &|thread, task| work(task, self.scratch_of(thread)));
    }

    fn scratch_of(&self, thread: usize) -> *mut u32 {
        self.per_thread.0.wrapping_add(thread * self.per_thread.1)
    }

    pub fn elements(&self, slot: SlotId, dtype: DType) -> Elements {
        Elements { start: self.slots[slot], encoding: dtype.encoding(), index: 0 }
    }

    /// A view's first element.
    pub fn view(&self, view: &View) -> Elements {
        let offset = view.layout.offset + view.shift.map_or(0, |arg| self.args[arg] as usize);
        self.elements(view.slot, view.dtype).offset(offset as isize)
    }
}

/// A pointer to elements of any type.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub start: *mut u8,
    pub encoding: Encoding,
    /// A quantized element has no address, so there `start` is the buffer's, and this counts elements from it.
    pub index: i32,
}

impl Elements {
    #[inline]
    pub fn is_narrow(self) -> bool {
        self.encoding != Encoding::Word
    }

    #[inline]
    pub fn offset(self, elements: isize) -> Self {
        match self.encoding {
            Encoding::Blocks(_) => Self { index: self.index.wrapping_add(elements as i32), ..self },
            encoding => Self { start: self.start.wrapping_offset(elements * encoding.size() as isize), ..self },
        }
    }
}

/// A run's fault record, as one kernel sees it.
pub(crate) struct Fault<'a> {
    record: &'a [AtomicU32; FAULT_WORDS],
    /// Where this kernel met the bad index that is in the record. The earliest place wins, not the fastest thread.
    place: Mutex<Option<[usize; 3]>>,
}

impl<'a> Fault<'a> {
    pub fn new(record: &'a [AtomicU32; FAULT_WORDS]) -> Self {
        Self { record, place: Mutex::new(None) }
    }

    pub fn is_set(&self) -> bool {
        self.record[0].load(Relaxed) != 0
    }

    #[cold]
    pub fn report(&self, place: [usize; 3], site: u32, index: u32, limit: u32) {
        let mut earliest = self.place.lock();
        let wins = match *earliest {
            Some(earliest) => place < earliest,
            None => self.record[0].compare_exchange(0, site, Relaxed, Relaxed).is_ok(),
        };
        if wins {
            *earliest = Some(place);
            self.record.iter().zip([site, index, limit]).for_each(|(word, value)| word.store(value, Relaxed));
        }
    }
}
