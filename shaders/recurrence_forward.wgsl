for (var turn = {{first}}; turn < {{end}}; turn++) {
    let moment = {{moment}};
    let line = sample * {{length}} + moment;
    // Loaded before the product, which hides the wait.
    var sums = vec4<f32>();
    var is_live = false;
    if (is_mine) {
        let at = line * 4u * units + unit;
        sums = {{blocks}};
        is_live = {{is_live}};
    }
    let next = cell_forward(sums + {{name}}_multiply(thread, job, place, kept * state.x), state);
    let before = state;
    state = select(state, next.state, is_live);
    if (is_mine) {
        let at = line * {{saved}} * units + unit;
        {{store}}
    }
}
