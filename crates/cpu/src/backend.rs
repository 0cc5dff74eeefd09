//! The device: moving data in and out, and compiling graphs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::budget::Budget;
use tinsmith_graph::graph::Graph;
use tinsmith_graph::plan::{self, Plan};
use tinsmith_graph::{Error, ErrorKind, Result};

use crate::CpuOptions;
use crate::executable::Compiled;
use crate::memory::{Memory, Pool, footprint, out_of_memory};
use crate::simd::Simd;
use crate::threads::Threads;

/// The processor as a device. It owns a pool of memory, and threads that start when they are first needed.
pub struct Cpu {
    pub(crate) engine: Arc<Engine>,
    description: Description,
}

/// What a device shares with the graphs that it has compiled.
pub(crate) struct Engine {
    pub options: CpuOptions,
    pub simd: Simd,
    pub threads: Threads,
    pub pool: Arc<Pool>,
    pub dispatches: AtomicU64,
}

impl Cpu {
    /// Opens the device.
    pub fn new(options: &CpuOptions) -> Self {
        Self::with_simd(options, if options.simd { Simd::detect() } else { Simd::Portable })
    }

    pub(crate) fn with_simd(options: &CpuOptions, simd: Simd) -> Self {
        let plural = if options.threads == 1 { "" } else { "s" };
        let description = Description {
            is_gpu: false,
            is_software: false,
            name: processor_name().unwrap_or_else(|| format!("{} processor", std::env::consts::ARCH)),
            api: format!("{}, {} thread{plural}", simd.name(), options.threads),
        };
        let engine = Engine {
            options: options.clone(),
            simd,
            threads: Threads::new(options.threads),
            pool: Arc::default(),
            dispatches: AtomicU64::new(0),
        };
        Self { engine: Arc::new(engine), description }
    }

    /// With no kernels side by side, each is a step of its own.
    fn plan_options(&self) -> plan::Options {
        plan::Options {
            fuse: self.engine.options.fuse,
            max_bindings: 64,
            max_side_by_side: 1,
            places_gradients: false,
            half_bytes: 2,
            binding_bytes: usize::MAX,
        }
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cpu({}; {})", self.description.name, self.description.api)
    }
}

impl Backend for Cpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        let bytes = data.bytes();
        let memory = self.engine.pool.take(bytes.len())?;
        // SAFETY: nobody else has the memory yet, and it holds `bytes.len()` bytes.
        unsafe {
            if self.engine.options.poison {
                memory.poison();
            }
            memory.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        Ok(Arc::new(memory))
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        let one = |part: &Download<'_>| match part.dtype.bytes(1) {
            _ if part.dtype.is_quantized() => {
                let bytes =
                    Download { buffer: part.buffer, dtype: part.dtype, range: 0..part.dtype.bytes(part.range.end) };
                copy_out(&bytes).map(|bytes| HostData::Blocks(part.dtype, part.range.end, bytes))
            }
            1 => copy_out(part).map(|bits| HostData::Bits8(part.dtype, bits)),
            2 => copy_out(part).map(|bits| HostData::Bits16(part.dtype, bits)),
            _ => copy_out(part).map(|words| HostData::from_memory(part.dtype, words)),
        };
        parts.iter().map(one).collect()
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        let compiled = Compiled::new(&Plan::new(graph, &self.plan_options()), &self.engine)?;
        self.engine.pool.admit(compiled.needs())?;
        Ok(Box::new(compiled))
    }

    fn wait(&self) -> Result<()> {
        // A run has ended by the time that it returns.
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters { dispatches: self.engine.dispatches.load(Ordering::Relaxed), ..self.engine.pool.counters() }
    }

    fn budget(&self) -> Option<&Budget> {
        Some(&self.engine.pool.budget)
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        self.engine.pool.admit(footprint(bytes))
    }

    fn free_cache(&self) {
        self.engine.pool.free_cache();
    }

    fn reset_peak(&self) {
        self.engine.pool.reset_peak();
    }

    fn planner(&self) -> Option<plan::Options> {
        Some(self.plan_options())
    }
}

fn copy_out<T: Pod>(part: &Download<'_>) -> Result<Vec<T>> {
    let memory = Memory::of(part.buffer)?;
    let (range, elements) = (&part.range, memory.bytes() / size_of::<T>());
    if range.start > range.end || range.end > elements {
        return Err(Error::new(ErrorKind::Index, "read", format!("{range:?} is outside a buffer of {elements}")));
    }
    let mut values = Vec::new();
    values.try_reserve_exact(range.len()).map_err(|_| out_of_memory(range.len() * size_of::<T>()))?;
    // SAFETY: the range lies in the buffer, which is aligned and initialized. A run writes only to buffers that no
    // tensor holds.
    let source = unsafe { std::slice::from_raw_parts(memory.start().cast::<T>().add(range.start), range.len()) };
    values.extend_from_slice(source);
    Ok(values)
}

#[cfg(target_arch = "x86_64")]
fn processor_name() -> Option<String> {
    use std::arch::x86_64::__cpuid;
    if __cpuid(0x8000_0000).eax < 0x8000_0004 {
        return None;
    }
    let words = (0x8000_0002..=0x8000_0004).map(__cpuid).flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
    let bytes: Vec<u8> = words.flat_map(u32::to_le_bytes).take_while(|&byte| byte != 0).collect();
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|name| !name.is_empty())
}

#[cfg(not(target_arch = "x86_64"))]
fn processor_name() -> Option<String> {
    cfg!(all(target_vendor = "apple", target_arch = "aarch64")).then(|| "Apple silicon".to_owned())
}
