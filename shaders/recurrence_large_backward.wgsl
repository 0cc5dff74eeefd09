// Each dispatch first finishes the turn before, and the last does only that.
let turn = done;
let moment = {{moment}};
let line = sample * {{length}} + moment;
let is_step = is_mine & (turn < {{length}});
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
let parts = kept * multiply(thread, corner, done);
state.x += (parts.x + parts.y) + (parts.z + parts.w) + gradient;
let next = cell_backward(gates, old, state);
let slopes = select(vec4<f32>(), next.blocks, is_live);
state = select(state, next.state, is_live);
publish(thread, corner, done, slopes);
if (is_step) {
    let at = line * 4u * units + unit;
    {{store}}
}
