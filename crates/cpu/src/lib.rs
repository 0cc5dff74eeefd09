//! Tinsmith's CPU back end.
