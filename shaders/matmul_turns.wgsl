// Finishes a few of the thread's rows in each turn, and moves the others up to take their place.
// The compiler cannot know that this is zero, and so keeps the loop and the loads.
let zero = params.infinity_bits & 1u;
var row = corner.x + 4u * down;
for (var done = {{at_once}}u; done <= {{own_rows}}u + zero; done += {{at_once}}u) {
    let next = corner.x + 4u * down + done / 4u * 4u * THREADS_DOWN + done % 4u;
    // Brings what the next turn reads into the cache.
    var warm = 0.0;
    {{warm}}
    {{calls}}
    {{shift}}
    sum0_0.x = with_sign(sum0_0.x, bitcast<u32>(warm) & zero);
    row = next;
}
