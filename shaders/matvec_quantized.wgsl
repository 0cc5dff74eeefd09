// A quantized matrix, in the pieces of `quantized.wgsl`. Scales multiply a piece's sums, and not each of its elements.
fn {{matrix}}_start(column: u32) -> u32 { return ({{origin}} + column * {{stride}}) / 16u; }

// A thread moves on by whole groups, so all that depends on its place within one is worked out once.
fn {{matrix}}_piece(start: u32, further: u32) -> Piece{{index}} {
    return piece{{index}}(start / 16u + further / 16u, start % 16u);
}

fn {{matrix}}_row(piece: u32) -> mat4x4<f32> {
    let at = piece / 2u * 32u + piece % 2u * 8u;
    return mat4x4(row_quad(at), row_quad(at + 4u), row_quad(at + 16u), row_quad(at + 20u));
}

fn {{matrix}}_dot(loaded: Piece{{index}}, start: u32, row: mat4x4<f32>) -> f32 {
    let piece = start % 16u;
    let sum$n = dot(codes{{index}}(loaded, piece, $nu), row[$n]);
    let scales = scales{{index}}(loaded, piece, 0u);
    var total = scales.x * (sum0 + sum1) + scales{{index}}(loaded, piece, 2u).x * (sum2 + sum3);
    if ({{has_least}}) { total += scales.y * dot(row[0] + row[1] + row[2] + row[3], vec4(1.0)); }
    return total;
}
