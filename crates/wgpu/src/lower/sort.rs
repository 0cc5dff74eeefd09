//! The order of each row: runs are sorted in workgroup memory, and a long row's runs are then merged two by two.

use tinsmith_graph::kernel::{SlotId, View};
use tinsmith_graph::{Class, DType};
use tinsmith_shaders::{SORT_MERGE, SORT_TILES};

use super::address::address;
use super::shader::{ACCESS_WORK, Shader, scalar_type};
use super::{Lowered, THREADS};

/// The elements that a workgroup sorts, in 8 KiB.
const TILE: usize = 1024;

/// Where sorted runs lie. Once a run is a whole row, its keys may not be needed.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub keys: Option<SlotId>,
    pub indices: SlotId,
}

/// Gives the `u32` by which to sort the element at `here`, its row and index, or at `at`, its place among all.
type Key<'a> = &'a dyn Fn(&mut Shader<'_>) -> String;

impl Runs {
    fn store(self, shader: &mut Shader<'_>) -> String {
        let key = self.keys.map(|keys| shader.store(keys, DType::I32, "to", "bitcast<i32>(key)"));
        key.unwrap_or_default() + &shader.store(self.indices, DType::I32, "to", "index")
    }
}

pub(super) fn lower(lowered: &mut Lowered<'_>, input: &View, output: &View, descending: bool) {
    let key = |shader: &mut Shader<'_>| {
        let start = address(shader, input.layout.offset, input.shift, &[]);
        let (value, class) = (shader.load(input.slot, input.dtype, &format!("{start} + at")), input.dtype.class());
        let kind = if class == Class::Uint { "u32" } else { scalar_type(class) };
        format!("key_of_{kind}({value}) ^ {}", shader.param(if descending { u32::MAX as usize } else { 0 }))
    };
    let shape = [0, 1].map(|axis| input.layout.shape[axis]);
    sort(lowered, "argsort", shape, &key, Runs { keys: None, indices: output.slot });
}

/// A stable sort of each row, whose kernels are called `name`.
pub(super) fn sort(lowered: &mut Lowered<'_>, name: &str, [rows, extent]: [usize; 2], key: Key<'_>, result: Runs) {
    let count = rows * extent;
    let merges = extent.div_ceil(TILE).next_power_of_two().ilog2() as usize;
    // Merges go back and forth between two pairs of buffers. The result serves as one, and is the last written.
    let odd = (merges > 0).then(|| Runs { keys: Some(lowered.scratch(count)), indices: lowered.scratch(count) });
    let even = Runs { keys: result.keys.or_else(|| (merges > 1).then(|| lowered.scratch(count))), ..result };
    let with_left = |merges: usize| match odd {
        Some(odd) if merges % 2 == 1 => odd,
        _ if merges == 0 => result,
        _ => even,
    };
    sort_tiles(lowered, name, [rows, extent], key, with_left(merges));
    for done in 0..merges {
        let (from, to) = (with_left(merges - done), with_left(merges - done - 1));
        let mut shader = lowered.shader();
        let key = from.keys.map(|keys| shader.load(keys, DType::I32, "at")).unwrap_or_default();
        let (index, store) = (shader.load(from.indices, DType::I32, "at"), to.store(&mut shader));
        let sizes = [count, extent, TILE << done].map(|size| shader.param(size));
        shader.kernel(
            &format!("{name}.merge"),
            count.div_ceil(THREADS),
            8 * ACCESS_WORK * count,
            SORT_MERGE,
            &[
                ("count", &sizes[0]),
                ("extent", &sizes[1]),
                ("run", &sizes[2]),
                ("key", &key),
                ("index", &index),
                ("store", &store),
            ],
        );
        lowered.push(shader);
    }
}

fn sort_tiles(lowered: &mut Lowered<'_>, name: &str, [rows, extent]: [usize; 2], key: Key<'_>, to: Runs) {
    let run = extent.next_power_of_two().min(TILE);
    let groups = (rows * extent.div_ceil(run)).div_ceil(TILE / run);
    let mut shader = lowered.shader();
    let (key, store) = (key(&mut shader), to.store(&mut shader));
    let sizes = [rows, extent, run, extent.div_ceil(run)].map(|size| shader.param(size));
    shader.kernel(
        name,
        groups,
        16 * ACCESS_WORK * groups * TILE,
        SORT_TILES,
        &[
            ("tile", &TILE),
            ("rows", &sizes[0]),
            ("extent", &sizes[1]),
            ("run", &sizes[2]),
            ("runs", &sizes[3]),
            ("key", &key),
            ("store", &store),
        ],
    );
    lowered.push(shader);
}
