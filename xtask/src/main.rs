//! Verification and benchmarks.

fn main() {}
