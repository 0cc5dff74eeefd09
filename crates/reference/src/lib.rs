//! Tinsmith's reference back end: every operation, naively, in f64.
