//! Automatic differentiation for Tinsmith's tensors.
