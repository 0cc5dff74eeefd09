// A matrix of floats, whose pieces are eight neighbours. They stay as they are stored until they are used.
struct Eight{{matrix}} { low: vec4<{{scalar}}>, high: vec4<{{scalar}}> }

fn {{matrix}}_start(column: u32) -> u32 { return ({{origin}} + column * {{stride}}) / 8u; }

fn {{matrix}}_piece(start: u32, further: u32) -> Eight{{matrix}} {
    let piece = start + further;
    {{load}}
}

fn {{matrix}}_row(piece: u32) -> array<vec4<f32>, 2> { return array(row_quad(8u * piece), row_quad(8u * piece + 4u)); }

fn {{matrix}}_dot(loaded: Eight{{matrix}}, start: u32, row: array<vec4<f32>, 2>) -> f32 {
    return dot(vec4<f32>(loaded.low), row[0]) + dot(vec4<f32>(loaded.high), row[1]);
}
