//! A split sum ends with a *tail*: a kernel that adds up the parts, and takes less time than a dispatch of its own does.
//! Often nothing needs its result for a while, as with a weight's gradient. So it waits, and runs beside the next maps
//! and reductions.

use rustc_hash::FxHashSet;
use tinsmith_graph::kernel::Kernel;
use tinsmith_graph::plan::Step;

use super::shader::Shader;
use super::{Form, Lowered};

pub(super) struct Tail<'a> {
    shader: Shader<'a>,
    step: usize,
    /// Whether it ends a product. Two of those cannot share a shader, and its scratch buffer may be large.
    ends_product: bool,
    /// Whether the step that is being lowered has the bindings to spare for it.
    fits: bool,
}

impl<'a> Lowered<'a> {
    /// Runs the waiting tail now, if `step` and it must not change places.
    pub(super) fn weigh_tail(&mut self, step: &Step) {
        let Some(tail) = &self.tail else { return };
        let writes: FxHashSet<_> = step.kernels.iter().flat_map(Kernel::writes).collect();
        let mut slots: FxHashSet<_> = step.kernels.iter().flat_map(|it| it.reads().chain(it.updates())).collect();
        // What the tail writes has not been read yet, so another writer of that slot makes another part of a concatenation.
        if tail.shader.slots().any(|(slot, is_written)| if is_written { &slots } else { &writes }.contains(&slot)) {
            return self.run_tail();
        }
        slots.extend(writes.into_iter().chain(tail.shader.slots().map(|(slot, _)| slot)));
        let planner = &self.target.planner;
        // The step may also bind the fault record and a scratch buffer.
        let fits = self.target.form == Form::Fastest
            && slots.len() + 2 <= planner.max_bindings
            && slots.iter().all(|&slot| planner.bindings(self.bytes(slot)) == 1);
        self.tail.iter_mut().for_each(|tail| tail.fits = fits);
    }

    /// A shader for this step's maps and reductions, which takes the waiting tail along if it can.
    pub(super) fn shader_with_tail(&mut self) -> Shader<'a> {
        self.tail.take_if(|tail| tail.fits).map_or_else(|| self.shader(), |tail| tail.shader)
    }

    /// Adds a product's tail, which `write` puts into a shader.
    pub(super) fn end_product(&mut self, write: impl FnOnce(&mut Shader<'a>)) {
        self.run_tail_of_product();
        let mut shader = self.shader_with_tail();
        write(&mut shader);
        self.add_tail(shader, true);
    }

    pub(super) fn end_reductions(&mut self, shader: Shader<'a>) {
        self.add_tail(shader, false);
    }

    fn add_tail(&mut self, shader: Shader<'a>, ends_product: bool) {
        // Checks of indices and writes to parameters keep their order.
        let uses_fault = shader.slots().any(|(slot, _)| slot == self.fault);
        if uses_fault || shader.slots().next().is_none() || self.target.form != Form::Fastest {
            return self.push(shader);
        }
        self.run_tail();
        self.tail = Some(Tail { shader, step: self.cases.len() - 1, ends_product, fits: false });
    }

    pub(super) fn run_tail(&mut self) {
        let Some(Tail { shader, step, .. }) = self.tail.take() else { return };
        let slots = Vec::from_iter(shader.slots().map(|(slot, _)| slot));
        self.push_for(step, shader);
        self.scratch.release(|slot| slots.contains(&slot));
    }

    pub(super) fn run_tail_of_product(&mut self) {
        if self.tail.as_ref().is_some_and(|tail| tail.ends_product) {
            self.run_tail();
        }
    }

    /// Frees the scratch buffers of earlier steps, but for those that a tail has yet to read.
    pub(super) fn release_scratch(&mut self) {
        let is_held = |slot| self.tail.iter().flat_map(|tail| tail.shader.slots()).any(|(held, _)| held == slot);
        self.scratch.release(|slot| !is_held(slot));
    }
}
