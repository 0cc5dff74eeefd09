{
    let tap = flatten(taps, w.taps);
    let place = flatten(at, w.{{source}});
    let pixel = here.w * pixels + place;
    {{each}}
}
part += 1u;
if (part >= {{parts}}) {
    part = 0u;
    taps.z += tap_step.z;
    at.z += source_step.z;
    if (taps.z >= reach.end.z) {
        taps = vec3(taps.x, taps.y + tap_step.y, reach.first.z);
        at = vec3(at.x, at.y + source_step.y, reach.source.z);
        if (taps.y >= reach.end.y) {
            taps = vec3(taps.x + tap_step.x, reach.first.yz);
            at = vec3(at.x + source_step.x, reach.source.yz);
            if (taps.x >= reach.end.x) { break; }
        }
    }
}
