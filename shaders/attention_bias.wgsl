fn bias(head: Head, query: u32, key: u32) -> f32 { return {{bias}}; }

// Four products, each plus its bias, or HIDDEN if that is as low. Fast math may assume that no bias is infinite, so
// the test is on bits, which rise as a negative number falls.
fn with_bias(head: Head, queries: vec4<u32>, keys: vec4<u32>, products: vec4<f32>) -> vec4<f32> {
    var biases: vec4<f32>;
    biases[$n] = bias(head, queries[$n], keys[$n]);
    let bits = bitcast<vec4<u32>>(biases);
    return select(products + biases, vec4(HIDDEN), (bits >= vec4(0xfe967699u)) & (bits <= vec4(0xff800000u)));
}
