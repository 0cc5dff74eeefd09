// Fills a buffer with a pattern that is NaN in every float type.
fn {{name}}(group: u32, thread: u32) {
    for (var word = group * THREADS + thread; word < {{words}}; word += {{groups}}u * THREADS) {
        {{buffer}}[word] = {{poison}};
    }
}
