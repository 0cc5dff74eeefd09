//! Tests that span Tinsmith's crates.

/// Whether a missing GPU is a failure rather than a reason to skip, as `TINSMITH_REQUIRE_GPU=1` asks.
pub fn gpu_is_required() -> bool {
    std::env::var_os("TINSMITH_REQUIRE_GPU").is_some_and(|value| value == "1")
}
