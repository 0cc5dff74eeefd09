fn stage_round(thread: u32, head: Head, first: u32) {
    let at$t = thread + THREADS * $tu;
    let first$t = {{first}}_load(head, first + at$t / QUADS, at$t % QUADS * 4u);
    let second$t = {{second}}_load(head, first + at$t / QUADS, at$t % QUADS * 4u);
    let note = {{note}};
    workgroupBarrier();
    staged[at$t] = first$t;
    staged[OTHERS * QUADS + at$t] = second$t;
    if (thread < OTHERS) { notes[thread] = note; }
    workgroupBarrier();
}
