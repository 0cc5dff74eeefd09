//! A packed operand as `f32`, for kernels that read each element several times.

use tinsmith_graph::kernel::View;

use crate::frame::Frame;
use crate::simd::lanes::LANES;
use crate::simd::{Simd, transfer};

/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 1 << 15;

/// It stays where it is, if it can. Otherwise it is copied to shared scratch memory.
#[derive(Clone)]
pub(crate) struct Widened {
    view: View,
    simd: Simd,
    repeats: usize,
    /// The copy's place in the shared scratch memory.
    copy: Option<usize>,
}

impl Widened {
    /// Each element appears `repeats` times running. Adds what it needs to `shared`, a count of scratch words.
    pub fn new(view: &View, repeats: usize, simd: Simd, shared: &mut usize) -> Self {
        let copy = (view.dtype.is_narrow() || repeats > 1).then_some(*shared);
        if copy.is_some() {
            *shared += (view.layout.elements() * repeats).next_multiple_of(LANES);
        }
        Self { view: view.clone(), simd, repeats, copy }
    }

    /// Makes the copy, if there is one.
    ///
    /// # Safety
    /// The frame is the kernel's, and no task is running.
    pub unsafe fn prepare(&self, frame: &Frame<'_>) {
        let Some(copy) = self.copy else { return };
        let (elements, repeats) = (self.view.layout.elements(), self.repeats);
        // SAFETY: each task reads a part of the view, and writes its own part of the copy.
        frame.each_task(elements.div_ceil(TASK_ELEMENTS), &|task, _| unsafe {
            let first = task * TASK_ELEMENTS;
            let (len, out) = (TASK_ELEMENTS.min(elements - first), frame.shared.add(copy + first * repeats));
            transfer::read(self.simd, frame.view(&self.view).offset(first as isize), 1, out, len);
            if repeats > 1 {
                let words = std::slice::from_raw_parts_mut(out, len * repeats);
                for at in (0..len).rev() {
                    let word = words[at];
                    words[at * repeats..][..repeats].fill(word);
                }
            }
        });
    }

    /// The first float. A whole vector can be read from any of them, since padding follows every buffer.
    pub fn start(&self, frame: &Frame<'_>) -> *const f32 {
        match self.copy {
            Some(copy) => frame.shared.wrapping_add(copy).cast(),
            None => frame.view(&self.view).start.cast(),
        }
    }
}
