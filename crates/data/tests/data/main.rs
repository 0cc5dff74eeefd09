//! Data sets and their files.

mod batches;
mod files;
