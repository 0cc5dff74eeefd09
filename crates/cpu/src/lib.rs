//! Tinsmith's CPU back end: fused kernels, SIMD chosen at run time, a packed matrix product, and threads where they pay.
//!
//! **Every item here is internal**, and may change in any release. Programs use `Device::cpu()` in `tinsmith-tensor`.
//!
//! Results have the same bits whatever the number of threads, though on macOS those of large products are
//! Accelerate's to decide. Denormal numbers count as zero while a kernel runs.
//!
//! ```
//! use tinsmith_cpu::{Cpu, CpuOptions};
//! use tinsmith_graph::backend::Backend;
//!
//! let cpu = Cpu::new(&CpuOptions::default().threads(2).simd(false));
//! assert_eq!(cpu.description().api, "portable, 2 threads");
//! ```

// Kernels use SIMD, and several threads write to different parts of one buffer.
#![allow(unsafe_code)]

mod backend;
mod bounds;
mod denormals;
mod executable;
mod fixed;
mod frame;
mod max_pool;
mod memory;
mod options;
mod product;
mod program;
mod simd;
mod sort;
mod sweep;
mod threads;
mod widened;

pub use backend::Cpu;
pub use options::CpuOptions;

#[cfg(test)]
mod tests;
