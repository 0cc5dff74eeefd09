//! What shaders are written for: a GPU's limits and features, and how many of those to use.

use std::sync::Arc;

use tinsmith_graph::plan::Options;
use tinsmith_graph::{DType, Encoding};

use crate::matrices::{Matrices, MatrixUnits};
use crate::rounding::{Halving, Rounding};
use crate::tuning::Tuning;
use crate::{Sabotage, Tile};

/// Internal: how much a kernel asks of the driver. Where one form is refused or wrong, the next takes its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// All that the GPU offers.
    Fastest,
    /// No cooperative matrices, no subgroups, no rounding by the hardware, no padded copies and no prologue.
    Plain,
    /// Also the smallest tiles, and one element to a thread in maps and reductions.
    Smallest,
}

impl Form {
    pub(crate) const ALL: [Self; 3] = [Self::Fastest, Self::Plain, Self::Smallest];

    pub(crate) fn plainer(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub tuning: &'static Tuning,
    pub planner: Options,
    /// The most bindings that a shader may have.
    pub max_bindings: usize,
    pub immediate_bytes: usize,
    pub workgroup_bytes: usize,
    /// The most threads in a workgroup.
    pub max_threads: usize,
    /// The most workgroups in a dispatch.
    pub max_groups: usize,
    /// The most times that a thread may go round its main loops, if the driver has a limit.
    pub max_iterations: Option<usize>,
    pub matrix_units: Arc<MatrixUnits>,
    /// Whether a subgroup's barrier orders its use of workgroup memory, and holds up no other subgroup.
    pub subgroup_barriers: bool,
    pub rounding: Arc<Rounding>,
    /// Whether shaders need only suit Vulkan.
    pub vulkan: bool,
    /// The threads in a subgroup, if that is fixed. Kernels ask [`Self::shuffle_width`].
    pub subgroup: Option<usize>,
    pub form: Form,
    /// With the number of splits.
    pub forced_tile: Option<(Tile, usize)>,
    /// The samples that a workgroup takes through a recurrence.
    pub forced_samples: Option<usize>,
    /// Whether to pad an odd operand however small it is, as a self-test must.
    pub always_pads: bool,
    pub sabotage: Option<Sabotage>,
    pub plant_fault: bool,
}

impl Target {
    /// Whether shaders can hold halves. If not, they are stored as `f32`s.
    pub fn has_halves(&self) -> bool {
        self.planner.half_bytes == 2
    }

    pub(super) fn encoding(&self, dtype: DType) -> Encoding {
        self.planner.stored(dtype).encoding()
    }

    /// The type in which a product keeps an operand in workgroup memory: its own if WGSL has that, or else `f32`.
    pub(super) fn staged(&self, dtype: DType) -> DType {
        if self.encoding(dtype) == Encoding::Half { dtype } else { DType::F32 }
    }

    /// How to round to halves. Metal's fast math may assume that nothing overflows, whatever a test shows.
    pub fn halving(&self) -> Halving {
        match (self.has_halves() && self.form == Form::Fastest, self.vulkan) {
            (false, _) => Halving::Bits,
            (true, false) => self.rounding.best().min(Halving::Guarded),
            (true, true) => self.rounding.best(),
        }
    }

    /// The cooperative matrices for operands of `dtype`, if any do. The first call for a type compiles and runs
    /// a test, so ask only for work that is large enough to gain. See `Shader::use_matrices`.
    pub fn matrices(&self, dtype: DType) -> Option<Matrices> {
        (self.form == Form::Fastest).then(|| self.matrix_units.get(self.staged(dtype)))?
    }

    /// The threads among which a shuffle reaches, if kernels may use shuffles.
    pub fn shuffle_width(&self) -> Option<usize> {
        self.subgroup.filter(|_| self.form == Form::Fastest)
    }

    /// How many copies of its body a loop needs so that `iterations` stay within what the driver runs.
    pub(super) fn unrolling(&self, iterations: usize) -> usize {
        self.max_iterations.map_or(1, |most| iterations.div_ceil(most).next_power_of_two())
    }
}
