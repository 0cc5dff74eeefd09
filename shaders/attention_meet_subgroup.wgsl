// How a subgroup's threads pass values through workgroup memory, where the subgroup's own barrier is enough.
fn meet() { subgroupBarrier(); }

// Whether any of the threads that meet says yes.
fn vote(thread: u32, yes: bool) -> bool { return subgroupAny(yes); }
