// An index, or 0 if it is out of range. The first thread to claim the record's spare word reports its index.
fn check(index: i32, limit: i32, site: i32) -> i32 {
    if ((index >= 0) & (index < limit)) { return index; }
    if (atomicLoad(&{{record}}[0]) == 0) {
        if (atomicExchange(&{{record}}[3], 1) == 0) {
            atomicStore(&{{record}}[1], index);
            atomicStore(&{{record}}[2], limit);
            atomicStore(&{{record}}[0], site);
        }
    }
    return 0;
}
