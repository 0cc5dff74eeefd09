//! Fills in `matmul_direct.wgsl`.

use std::fmt::Write;

use tinsmith_shaders::{MATMUL_DIRECT, MATMUL_SLICES_SUBGROUPS, fill};

use super::Loop;
use super::fetch::Fetcher;
use super::registers::Sums;

pub(super) fn write(
    Loop { shader, tile, operands: [mut a, mut b], unrolling, prologue, .. }: Loop<'_, '_>,
    share: [usize; 2],
) -> String {
    let sums = Sums::new(tile, share);
    // All of a round's loads come before any use, so that they are in flight together.
    let [mut loads, mut row_loads, mut products] = [const { String::new() }; 3];
    for depth in (0..tile.depth).step_by(4 * sums.slices) {
        // Four vectors that run along the depth, or else across it.
        let mut block = |operand: &mut Fetcher, along_depth: bool| {
            let lines = [0, 1, 2, 3].map(|line| {
                let name = format!("{}{depth}_{line}", operand.name);
                _ = writeln!(loads, "let {name} = {};", operand.load_four([0, depth], line));
                format!("vec4<f32>({name})")
            });
            let lines = format!("mat4x4({})", lines.join(", "));
            if operand.along_depth == along_depth { lines } else { format!("transpose({lines})") }
        };
        _ = writeln!(products, "let steps{depth} = {};", block(&mut b, false));
        if share[0] == 1 {
            let row = (depth..depth + 4).step_by(a.width).map(|depth| a.load([0, depth])).collect::<Vec<_>>();
            _ = writeln!(row_loads, "let a{depth} = vec4({});", row.join(", "));
            _ = writeln!(products, "sum0_0 += steps{depth} * vec4<f32>(a{depth});");
        } else {
            _ = writeln!(products, "let rows{depth} = {};", block(&mut a, true));
            products.extend((0..4).map(|row| format!("sum{row}_0 += steps{depth} * rows{depth}[{row}];\n")));
        }
    }
    if !prologue.is_empty() {
        // Here, so that it runs while the large operand is on its way.
        loads += &fill("if (depth == first) {\n    {{prologue}}\n}\n", &[("prologue", &prologue)]);
    }
    let advance = a.advance(false) + &b.advance(false);
    let round = fill(
        "{\n    {{body}}\n}\ndepth += TILE_DEPTH;\nif (depth >= end) { break; }\n{{advance}}\n",
        &[("body", &(loads + &row_loads + &products)), ("advance", &advance)],
    );
    let results = match shader.target.shuffle_width().filter(|_| tile.rows == 1) {
        Some(width) => fill(MATMUL_SLICES_SUBGROUPS, &[("subgroup", &width)]),
        None => sums.results(),
    };
    let a_at = format!("vec2({}u * down, 4u * slice)", share[0]);
    fill(
        MATMUL_DIRECT,
        &[
            ("threads_down", &sums.threads_down),
            ("threads_across", &sums.threads_across),
            ("slices_first", &if tile.rows > tile.columns { a.along_depth } else { b.along_depth }),
            ("staged", &sums.shared_vectors()),
            ("declare", &(a.declare(&a_at) + &b.declare("vec2(4u * across, 4u * slice)") + &sums.declare())),
            ("rounds", &round.repeat(unrolling)),
            ("results", &results),
        ],
    )
}
