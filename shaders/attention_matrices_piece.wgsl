// Eight neighbouring columns of one token, in one load if they are aligned. Past the edges they are zeros.
fn {{operand}}_piece(head: Head, first: u32, place: vec2<u32>) -> Eight {
    let token = first + place.x;
    if (!{{aligned}}) {
        return Eight({{operand}}_load(head, token, place.y), {{operand}}_load(head, token, place.y + 4u));
    }
    let address = {{operand}}_address(head, token, place.y);
    var words = vec4<u32>();
    if ({{operand}}_has(token, place.y)) { words = {{words}}; }
    return Eight(bitcast<vec4<f16>>(words.xy), bitcast<vec4<f16>>(words.zw));
}
