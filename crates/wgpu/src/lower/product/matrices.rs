//! Fills in `matmul_matrices.wgsl`.

use std::fmt::Write;

use tinsmith_graph::DType;
use tinsmith_shaders::{MATMUL_MATRICES, MATMUL_ROUND, fill};

use super::Loop;
use super::fetch::Fetcher;
use super::finish::Finish;
use crate::lower::binding::four_halves;
use crate::lower::expr::LANES;
use crate::tile::LINE_PADDING;

/// The halves in the least that a cache fetches.
const SECTOR: usize = 16;

/// One operand's tile in workgroup memory.
struct Staged {
    name: char,
    /// The elements from one line to the next, and in a whole round.
    pitch: usize,
    elements: usize,
    /// What a step along the side and along the depth adds to an address.
    strides: [usize; 2],
    /// The elements in each entry of the array. Metal loads matrices only from scalars; NVIDIA's compiler
    /// does not join scalar stores, which costs a third of the speed.
    group: usize,
}

impl Staged {
    fn new(operand: &Fetcher, size: [usize; 2], padding: usize, vectors: bool) -> Self {
        let [length, lines] = operand.oriented(size);
        let pitch = length + padding;
        let group = if vectors && operand.width > 1 { 4 } else { 1 };
        Self { name: operand.name, pitch, elements: lines * pitch, strides: operand.oriented([1, pitch]), group }
    }

    fn offset(&self, [side, depth]: [usize; 2]) -> usize {
        side * self.strides[0] + depth * self.strides[1]
    }

    /// The entry that lies `offset` elements past the variable `a_{from}` or `b_{from}`.
    fn entry(&self, from: &str, offset: usize) -> String {
        let Self { name, group, .. } = self;
        format!("{name}_staged[{name}_{from} + {}u]", offset / group)
    }

    /// Stores the load that `next` holds.
    fn put(&self, offset: usize, next: &str, width: usize) -> String {
        let fours = match width {
            1 => return format!("{} = {next};\n", self.entry("put", offset)),
            4 => vec![next.to_owned()],
            _ => ["xy", "zw"].map(|half| four_halves(&format!("{next}.{half}"))).into(),
        };
        let lanes =
            |four: String| if self.group == 4 { vec![four] } else { LANES.map(|lane| format!("{four}.{lane}")).into() };
        let values = fours.into_iter().flat_map(lanes).zip((offset..).step_by(self.group));
        values.map(|(value, offset)| format!("{} = {value};\n", self.entry("put", offset))).collect()
    }
}

pub(super) fn write(
    Loop { shader, tile, mut operands, unrolling, .. }: Loop<'_, '_>,
    dtype: DType,
    finish: &Finish,
) -> String {
    let target = shader.target;
    let (matrices, share) = (target.matrices(dtype))
        .and_then(|matrices| Some((matrices, tile.subgroup_share(matrices)?)))
        .expect("a tile is chosen only if it fits");
    shader.use_matrices();
    let (size, subgroups, scalar) = (matrices.size, tile.threads / matrices.subgroup, operands[0].scalar);
    let element_bytes = target.staged(dtype).bytes(1);
    let sizes = [[tile.rows, tile.depth], [tile.columns, tile.depth]];
    let staged = [0, 1].map(|at| Staged::new(&operands[at], sizes[at], LINE_PADDING / element_bytes, target.vulkan));

    let [mut declare, mut first_fetch, mut fetch, mut stage] = [const { String::new() }; 4];
    for (index, (operand, staged)) in operands.iter_mut().zip(&staged).enumerate() {
        let deal = operand.deal(sizes[index], [operand.width, 1], tile.threads);
        let Staged { name, strides: [side_stride, depth_stride], group, .. } = staged;
        let (mut loads, mut puts) = (String::new(), String::new());
        for (line, &offset) in deal.offsets.iter().enumerate() {
            let next = format!("{name}_next{line}");
            _ = writeln!(declare, "var {next} = {}();", operand.loaded);
            _ = writeln!(loads, "{next} = {};", operand.load(offset));
            puts += &staged.put(staged.offset(offset), &next, operand.width);
        }
        declare += &operand.declare(&deal.at);
        let put = format!("({name}_at.x * {side_stride}u + {name}_at.y * {depth_stride}u) / {group}u");
        _ = writeln!(
            declare,
            "let {name}_put = {put};\nlet {name}_first = share[{index}] * {side_stride}u / {group}u;"
        );
        first_fetch += &deal.guard(&loads);
        fetch += &deal.guard(&(operand.advance(false) + &loads));
        stage += &deal.guard(&puts);
    }
    let [down, across] = share.map(|side| side / size);
    let sums = || (0..down).flat_map(|row| (0..across).map(move |column| (row, column)));
    declare += &first_fetch;
    declare.extend(sums().map(|(row, column)| format!("var sum{row}_{column} = Sums();\n")));

    let mut multiply = String::new();
    for depth in (0..tile.depth).step_by(size) {
        multiply += "{\n";
        for (index, (role, count)) in [("Left", down), ("Right", across)].into_iter().enumerate() {
            let staged = &staged[index];
            let load = if operands[index].along_depth == (index == 0) { "coopLoadT" } else { "coopLoad" };
            for at in 0..count {
                let (name, entry) = (staged.name, staged.entry("first", staged.offset([at * size, depth])));
                _ = writeln!(
                    multiply,
                    "    let {name}{at} = {load}<{role}>(&{entry}, {}u);",
                    staged.pitch / staged.group
                );
            }
        }
        for (row, column) in sums() {
            _ = writeln!(multiply, "    sum{row}_{column} = coopMultiplyAdd(a{row}, b{column}, sum{row}_{column});");
        }
        multiply += "}\n";
    }
    let round = fill(MATMUL_ROUND, &[("stage", &stage), ("fetch", &fetch), ("multiply", &multiply)]);

    // The widest span, up to a cache line of halves and padded if it can be, that leaves room for as many workgroups.
    let staged_bytes = element_bytes * (staged[0].elements + staged[1].elements);
    let resident = target.workgroup_bytes / (staged_bytes + 4 * subgroups * size * size);
    let room = target.workgroup_bytes / resident.min(target.tuning.matrix_groups) - staged_bytes;
    let spans = [64, 32, 16, 8].into_iter().filter(|&span| size <= span && share[1].is_multiple_of(span));
    let (span, drain_pitch) = (spans.flat_map(|span| [(span, span + 8), (span, span)]))
        .find(|&(_, pitch)| 4 * subgroups * size * pitch <= room)
        .unwrap_or((size, size));
    let mut parts = String::new();
    for (part, sums) in sums().collect::<Vec<_>>().chunks(span / size).enumerate() {
        _ = writeln!(parts, "case {part}u: {{");
        for (at, (row, column)) in sums.iter().enumerate() {
            _ = writeln!(parts, "    coopStoreT(sum{row}_{column}, &drained[mine + {}u], DRAIN_PITCH);", at * size);
        }
        parts += "}\n";
    }
    let arrays = staged.each_ref().map(|Staged { elements, group, .. }| {
        let entry = if *group == 4 { format!("vec4<{scalar}>") } else { scalar.to_owned() };
        format!("array<{entry}, {}>", elements / group)
    });
    let touches = (0..tile.rows * tile.columns / SECTOR)
        .step_by(tile.threads)
        .map(|first| format!("touch(layer, corner, thread + {first}u)"));
    let warm = match finish.loads_matrices {
        true => format!("drained[thread] = {};\nworkgroupBarrier();", touches.collect::<Vec<_>>().join("\n    + ")),
        false => String::new(),
    };
    let four = "vec4(drained[at], drained[at + 1u], drained[at + 2u], drained[at + 3u])";
    fill(
        MATMUL_MATRICES,
        &[
            ("size", &size),
            ("subgroups", &subgroups),
            ("share_rows", &share[0]),
            ("share_columns", &share[1]),
            ("span", &span),
            ("sector", &SECTOR),
            ("drain_pitch", &drain_pitch),
            ("scalar", &scalar),
            ("a_staged", &arrays[0]),
            ("b_staged", &arrays[1]),
            ("declare", &declare),
            ("rounds", &round.repeat(unrolling)),
            ("parts", &parts),
            ("warm", &warm),
            ("barrier", &if target.subgroup_barriers { "subgroupBarrier();" } else { "workgroupBarrier();" }),
            ("drained", &if finish.wide { four } else { "drained[at]" }),
        ],
    )
}
