// One turn backward. It first finishes the turn before, so that its own loads can wait during that product. So there is
// one turn more than there are steps. It leaves the sums' gradients in `row`.
let moment = {{moment}};
let line = sample * {{length}} + moment;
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
let parts = kept * {{product}};
state.x += (parts.x + parts.y) + (parts.z + parts.w) + gradient;
let next = cell_backward(gates, old, state);
row = select(vec4<f32>(), next.blocks, is_live);
state = select(state, next.state, is_live);
if (is_step) {
    let at = line * 4u * units + unit;
    {{store}}
}
