// Counts the workgroups that the GPU runs at once. Each signs in, and stays until no more arrive. The first to leave
// has seen all that fit, since the rest need the room that it frees.
//
// Waits are counted in polls, so a slow clock or a pause for another process changes nothing. No workgroup needs
// another to run: if they run one after another, the count is 1.

const GROUPS = {{groups}}u;
const THREADS = {{threads}}u;
const QUIET_POLLS = 1024u;
const MOST_POLLS = 8192u;

// The arrivals of all dispatches, and then for each dispatch the workgroups that had not arrived when the first left,
// plus one.
@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>>;

var<workgroup> slot: u32;
var<workgroup> late: u32;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u {
        let ticket = atomicAdd(&counts[0], 1u);
        let dispatch = ticket / GROUPS;
        var arrived = ticket + 1u;
        var quiet = 0u;
        if atomicLoad(&counts[1u + dispatch]) == 0u {
            for (var poll = 0u; poll < MOST_POLLS && quiet < QUIET_POLLS; poll++) {
                let now = atomicLoad(&counts[0]);
                quiet = select(0u, quiet + 1u, now == arrived);
                arrived = now;
            }
        }
        slot = 1u + dispatch;
        late = (1u + dispatch) * GROUPS + 1u - arrived;
    }
    // The other threads keep their places meanwhile.
    workgroupBarrier();
    if thread == THREADS - 1u {
        atomicMax(&counts[slot], late);
    }
}
