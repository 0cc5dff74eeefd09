// Reports a buffer whose padding no longer holds the poison. The padding may start in the middle of a word.
fn {{name}}(group: u32, thread: u32) {
    let used_bytes = {{used_bytes}};
    for (var word = used_bytes / 4u + group * THREADS + thread; word < {{words}}; word += {{groups}}u * THREADS) {
        let changed = bitcast<u32>({{buffer}}[word] ^ {{poison}});
        if (select(changed, changed >> (8u * (used_bytes % 4u)), word * 4u < used_bytes) != 0u) {
            {{status}}[1] = bitcast<i32>(used_bytes);
        }
    }
}
