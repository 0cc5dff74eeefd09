//! Tinsmith's WGSL shaders.
