// The first dispatch only publishes the first state.
let turn = done - 1u;
let moment = {{moment}};
let line = sample * {{length}} + moment;
let is_step = is_mine & (done > 0u);
var sums = vec4<f32>();
var is_live = false;
if (is_step) {
    let at = line * 4u * units + unit;
    sums = {{blocks}};
    is_live = {{is_live}};
}
let next = cell_forward(sums + multiply(thread, corner, done), state);
let before = state;
state = select(state, next.state, is_live);
publish(thread, corner, done, kept * state.x);
if (is_step) {
    let at = line * {{saved}} * units + unit;
    {{store}}
}
