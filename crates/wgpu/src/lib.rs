//! Tinsmith's GPU back end: Metal, Vulkan and DX12 through wgpu.
//!
//! **Every item here is internal**, and may change in any release. Programs use `Device::gpu()` in `tinsmith-tensor`.
//!
//! ```
//! use tinsmith_graph::backend::Backend;
//! use tinsmith_wgpu::{Gpu, GpuOptions};
//!
//! match Gpu::open(&GpuOptions::default().allow_software(true)) {
//!     Ok(gpu) => println!("{} through {}", gpu.description().name, gpu.description().api),
//!     Err(error) => assert!(error.message().contains("install")),
//! }
//! ```

mod adapter;
mod bind_groups;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod build;
mod compile;
mod engine;
mod exit;
mod gpu;
mod health;
mod home;
mod listing;
mod lower;
#[doc(hidden)]
pub mod m1;
mod matrices;
mod metal;
mod on_cpu;
mod options;
mod patience;
mod pipelines;
mod pool;
mod queue;
mod rounding;
mod sabotage;
mod self_test;
mod stopwatch;
mod stream;
#[doc(hidden)]
pub mod survey;
mod tester;
mod tile;
mod tuning;
mod warnings;
mod worker;

#[doc(hidden)]
pub use exit::{close_driver, leave_exit_to_host};
pub use gpu::Gpu;
#[doc(hidden)]
pub use health::Fault;
#[doc(hidden)]
pub use listing::{Adapter, WHAT_TO_INSTALL, adapters, no_such_adapter};
pub use options::{GpuOptions, Profile};
#[doc(hidden)]
pub use {lower::Form, sabotage::Sabotage, self_test::Family, tile::Tile, tuning::Start, tuning::all_tiles};
