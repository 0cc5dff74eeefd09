//! Convolution: a matrix product whose left factor is gathered from the image as it is needed, or a direct sum where
//! channels do not mix.

mod depthwise;
mod direct;
mod factors;
mod implicit;

use std::ops::Range;

use tinsmith_graph::kernel::View;
use tinsmith_graph::window::{Conv, Direction};

use super::partials::Partials;
use crate::backend::Engine;
use crate::frame::{Frame, Runnable};
use crate::program::{Epilogue, Started, Tile};
use crate::sweep::Sweep;

/// With this many filters to a channel, a group fills the vectors of a matrix product.
const WIDE_MULTIPLIER: usize = 16;
/// With fewer channels, a single pixel is not worth a run of the epilogue.
const WIDE_PIXEL: usize = 32;

pub(super) fn prepare(
    direction: Direction,
    conv: &Conv,
    [a, b]: [&View; 2],
    epilogue: Epilogue,
    engine: &Engine,
) -> Box<dyn Runnable> {
    let is_depthwise = conv.groups == conv.in_channels;
    // An image's gradient has one column to a group, however many filters there are.
    let is_direct =
        is_depthwise && (direction == Direction::Image || conv.out_channels < WIDE_MULTIPLIER * conv.groups);
    match (direction, is_direct) {
        (Direction::Filter, true) => Box::new(depthwise::Filter::new(conv, a, b, epilogue, engine)),
        (Direction::Filter, false) => Box::new(implicit::Filter::new(conv, a, b, epilogue, engine)),
        (_, true) => Box::new(depthwise::Pixels::new(direction, conv, a, b, epilogue, engine)),
        (_, false) => Box::new(implicit::Pixels::new(direction, conv, a, b, epilogue, engine)),
    }
}

/// Takes the sums of sweeps to the epilogue.
struct Results {
    epilogue: Epilogue,
    /// Where a stride leaves each sweep with lone, narrow pixels, they are put in order here first.
    staged: Option<Partials>,
}

impl Results {
    fn new(direction: Direction, conv: &Conv, epilogue: Epilogue, shared: &mut usize) -> Self {
        let is_scattered = direction == Direction::Image && conv.window.stride[2] > 1 && conv.in_channels < WIDE_PIXEL;
        Self { epilogue, staged: is_scattered.then(|| Partials::new(1, 0, conv.matrix(direction), shared)) }
    }

    /// Takes some rows and columns of a sweep, whose sums lie `stride` apart.
    ///
    /// # Safety
    /// As for [`Started::finish`].
    unsafe fn take(
        &self,
        frame: &Frame<'_>,
        epilogue: &Started<'_>,
        sweep: &Sweep,
        [rows, columns]: [Range<usize>; 2],
        (sums, stride): (*const f32, usize),
    ) {
        // SAFETY: each part lies among the rows.
        sweep.each_place(rows, |part, row| unsafe {
            let tile = Tile { batch: 0, row, rows: part.len(), column: columns.start, columns: columns.len() };
            match &self.staged {
                Some(staged) => staged.keep(frame, &tile, sums.add(part.start * stride), stride),
                None => epilogue.finish(&tile, sums.add(part.start * stride), stride),
            }
        });
    }

    /// # Safety
    /// The frame is the kernel's, and every result has been taken.
    unsafe fn end(&self, frame: &Frame<'_>) {
        if let Some(staged) = &self.staged {
            // SAFETY: as the caller promises.
            unsafe { staged.finish(frame, &self.epilogue) };
        }
    }
}

/// The tasks of several jobs, numbered as one list.
struct Jobs<T> {
    /// Each job, with the number of its first task.
    jobs: Vec<(usize, T)>,
    tasks: usize,
}

impl<T> Jobs<T> {
    /// From each job and its number of tasks, which is not 0.
    fn new(jobs: impl IntoIterator<Item = (T, usize)>) -> Self {
        let mut all = Self { jobs: Vec::new(), tasks: 0 };
        for (job, tasks) in jobs {
            all.jobs.push((all.tasks, job));
            all.tasks += tasks;
        }
        all
    }

    /// A task's job, and its number there.
    fn find(&self, task: usize) -> (&T, usize) {
        let (first, job) = &self.jobs[self.jobs.partition_point(|&(first, _)| first <= task) - 1];
        (job, task - first)
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.jobs.iter().map(|(_, job)| job)
    }
}
