// One turn forward. It leaves in `row` what the next turn's product multiplies.
let moment = {{moment}};
let line = sample * {{length}} + moment;
// Loaded before the product, which hides the wait.
var sums = vec4<f32>();
var is_live = false;
if (is_step) {
    let at = line * 4u * units + unit;
    sums = {{blocks}};
    is_live = {{is_live}};
}
let next = cell_forward(sums + {{product}}, state);
let before = state;
state = select(state, next.state, is_live);
row = kept * state.x;
if (is_step) {
    let at = line * {{saved}} * units + unit;
    {{store}}
}
