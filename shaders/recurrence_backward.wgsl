// Each turn first finishes the one before, so that its own loads can wait during that product.
var slopes = vec4<f32>();
for (var turn = {{first}}; turn < {{end}} + 1u; turn++) {
    let moment = {{moment}};
    let line = sample * {{length}} + moment;
    let is_step = is_mine & (turn < {{end}});
    var gates = vec4<f32>();
    var old = 0.0;
    var gradient = 0.0;
    var is_live = false;
    if (is_step) {
        let at = line * {{saved}} * units + unit;
        gates = {{blocks}};
        old = {{old}};
        gradient = {{gradient}};
        is_live = {{is_live}};
    }
    let parts = kept * {{name}}_multiply(thread, job, place, slopes);
    state.x += (parts.x + parts.y) + (parts.z + parts.w) + gradient;
    let next = cell_backward(gates, old, state);
    slopes = select(vec4<f32>(), next.blocks, is_live);
    state = select(state, next.state, is_live);
    if (is_step) {
        let at = line * 4u * units + unit;
        {{store}}
    }
}
