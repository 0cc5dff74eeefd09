// As `attention_meet_subgroup.wgsl`, where the whole workgroup must meet, and so must take every branch together.

// Only the first is used: a shorter variable could leave the matrices' arrays unaligned.
var<workgroup> votes: array<atomic<u32>, 4>;

fn meet() { workgroupBarrier(); }

// A barrier must lie between two votes.
fn vote(thread: u32, yes: bool) -> bool {
    if (thread == 0u) { atomicStore(&votes[0], 0u); }
    meet();
    if (yes) { atomicStore(&votes[0], 1u); }
    meet();
    return atomicLoad(&votes[0]) != 0u;
}
