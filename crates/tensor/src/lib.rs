//! Tensors for Tinsmith: eager code, planned execution.
