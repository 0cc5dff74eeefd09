//! Compiles shaders, several at once, and keeps the recent ones.

use std::fmt::Display;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::{Error, ErrorKind, Result};

use crate::GpuOptions;
use crate::adapter::device_error;
use crate::exit::InDriver;
use crate::health::{Fault, Health, hang};
use crate::lower::{Launch, Source};
use crate::patience::in_driver;

const MOST_PIPELINES: usize = 2048;
/// Compilers recurse, and expect as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// The most bytes of parameters that a dispatch can have.
pub(crate) const PARAMS_WINDOW: u64 = 16 << 10;

pub(crate) struct Pipeline {
    pub id: u64,
    pub name: String,
    pub raw: wgpu::ComputePipeline,
    pub buffers: wgpu::BindGroupLayout,
    pub uses_immediates: bool,
}

/// A launch and the pipeline that it runs.
#[derive(Clone)]
pub(crate) struct Ready {
    pub pipeline: Arc<Pipeline>,
    pub launch: Launch,
}

/// Threads that want the same shader wait for one of them to compile it.
type Entry = Arc<OnceLock<Result<Arc<Pipeline>>>>;

#[derive(Default)]
struct Cache {
    /// With the time of the last use.
    entries: FxHashMap<Source, (Entry, u64)>,
    clock: u64,
    evicted: Vec<Source>,
}

pub(crate) struct Pipelines {
    compiler: Arc<Compiler>,
    cache: Mutex<Cache>,
    keep_evicted: bool,
    keep_refusals: bool,
}

struct Compiler {
    device: wgpu::Device,
    health: Health,
    params: wgpu::BindGroupLayout,
    rewrite: Option<fn(&str) -> String>,
    compiled: AtomicU64,
    /// The time that all shaders took, and the slowest.
    times: Mutex<[Duration; 2]>,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device, health: &Health, options: &GpuOptions) -> Self {
        let params = layout(device, [wgpu::BufferBindingType::Uniform].into_iter());
        let (compiled, times) = Default::default();
        let (device, health, rewrite) = (device.clone(), health.clone(), options.rewrite);
        let compiler = Arc::new(Compiler { device, health, params, rewrite, compiled, times });
        Self {
            compiler,
            cache: Mutex::default(),
            keep_evicted: options.keep_shaders,
            keep_refusals: options.safeguards,
        }
    }

    /// The layout of group 1, for parameters that do not fit in immediates.
    pub fn params(&self) -> &wgpu::BindGroupLayout {
        &self.compiler.params
    }

    pub fn compiled(&self) -> u64 {
        self.compiler.compiled.load(Ordering::Relaxed)
    }

    /// The time that all shaders took, and the slowest.
    pub fn times(&self) -> [Duration; 2] {
        *self.compiler.times.lock()
    }

    /// The name and the WGSL of each shader.
    pub fn sources(&self) -> Vec<(String, String)> {
        let cache = self.cache.lock();
        let all = cache.entries.keys().chain(&cache.evicted);
        let mut sources: Vec<_> = all.map(|source| (source.name.clone(), source.wgsl.clone())).collect();
        sources.sort();
        sources
    }

    /// Each shader's pipeline, or the driver's words about it.
    pub fn compile<'s>(&self, sources: impl Iterator<Item = &'s Source>) -> Result<Vec<Result<Arc<Pipeline>>>> {
        let entries: Vec<_> = sources.map(|source| (source, self.entry(source))).collect();
        let mut missing: Vec<_> = entries.iter().filter(|(_, entry)| entry.get().is_none()).collect();
        missing.sort_by_key(|(source, entry)| (source.wgsl.len(), Arc::as_ptr(entry)));
        missing.dedup_by_key(|(_, entry)| Arc::as_ptr(entry));
        if !missing.is_empty() {
            self.compile_all(missing.into_iter().map(|(source, entry)| ((*source).clone(), entry.clone())).collect())?;
        }
        let outcome = |(source, entry): (&Source, Entry)| {
            let late = || Err(self.compiler.health.patience().lost("the compiler"));
            let outcome = entry.get().map_or_else(late, Clone::clone);
            if let Err(error) = &outcome {
                let entries = &mut self.cache.lock().entries;
                // With safeguards, no later plan need wait to hear the same refusal. Memory may be there next time.
                match entries.get_mut(source).filter(|_| self.keep_refusals && error.kind() != ErrorKind::Memory) {
                    Some((entry, _)) => *entry = Arc::new(outcome.clone().into()),
                    None => _ = entries.remove(source),
                }
            }
            outcome
        };
        Ok(entries.into_iter().map(outcome).collect())
    }

    /// Fills the entries, from the last, on threads that can be left behind if the compiler hangs.
    fn compile_all(&self, missing: Vec<(Source, Entry)>) -> Result<()> {
        let (count, patience) = (missing.len(), self.compiler.health.patience());
        let (compiler, missing) = (self.compiler.clone(), Arc::new(Mutex::new(missing)));
        let (done, finished) = mpsc::channel();
        let work = move || {
            // These may be the last handles to the device, so they too are dropped while the process cannot exit.
            let _in_driver = InDriver::enter();
            let (compiler, missing) = (compiler, missing);
            for (source, entry) in std::iter::from_fn(|| missing.lock().pop()) {
                entry.get_or_init(|| in_driver(|| compiler.compile(&source)));
                _ = done.send(());
            }
        };
        let spawn = || std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work.clone());
        spawn().map_err(|error| device_error(format!("no thread could be started to compile shaders: {error}")))?;
        // If another thread cannot be started, the rest take its share.
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(count);
        (1..threads).for_each(|_| _ = spawn());
        // When patience runs out, the entries that are still empty count as refused.
        _ = (0..count).try_for_each(|_| patience.wait(|slice| finished.recv_timeout(slice).ok()));
        return_free_pages();
        Ok(())
    }

    fn entry(&self, source: &Source) -> Entry {
        let cache = &mut *self.cache.lock();
        cache.clock += 1;
        if let Some((entry, used)) = cache.entries.get_mut(source) {
            *used = cache.clock;
            return entry.clone();
        }
        if cache.entries.len() >= MOST_PIPELINES {
            let oldest = cache.entries.values().map(|&(_, used)| used).min();
            let evicted = cache.entries.extract_if(|_, (_, used)| Some(*used) == oldest);
            cache.evicted.extend(evicted.map(|(source, _)| source).filter(|_| self.keep_evicted));
        }
        cache.entries.entry(source.clone()).or_insert((Entry::default(), cache.clock)).0.clone()
    }
}

/// wgpu keeps what naga says of a module apart, and wraps what the driver says of a pipeline in errors of its own.
fn complaint(module: &wgpu::ShaderModule, error: &wgpu::Error) -> String {
    let of_naga = pollster::block_on(module.get_compilation_info()).messages.into_iter().next();
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    of_naga.map_or_else(|| causes.last().map(ToString::to_string).unwrap_or_default(), |said| said.message)
}

fn driver_says(kind: ErrorKind, words: impl Display) -> Error {
    Error::new(kind, "the driver says", words)
}

/// glibc would keep the megabytes that the compiler has freed, for each thread that it ran on.
fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes the allocator's locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Compiler {
    fn compile(&self, source: &Source) -> Result<Arc<Pipeline>> {
        let (device, start) = (&self.device, Instant::now());
        let rewritten = self.rewrite.map(|rewrite| rewrite(&source.wgsl));
        let wgsl = match self.health.injected() {
            Some(Fault::HungCompiler) => hang(),
            Some(Fault::BadShader) => "an injected mistake",
            _ => rewritten.as_ref().unwrap_or(&source.wgsl),
        };
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| device.push_error_scope(filter));
        let label = Some(source.name.as_str());
        let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(wgsl.into()) };
        // SAFETY: the shader is one of our templates. Each bounds its addresses by the sizes of a checked plan, uses
        // only indices that are known to be in range, divides by nothing that can be zero, and ends all its loops.
        #[allow(unsafe_code)]
        let module = unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) };
        let buffers =
            layout(device, source.writes.iter().map(|&writes| wgpu::BufferBindingType::Storage { read_only: !writes }));
        let uses_immediates = source.immediate_bytes > 0;
        let groups = [Some(&buffers), Some(&self.params)];
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &groups[..if uses_immediates { 1 } else { 2 }],
            immediate_size: source.immediate_bytes as u32,
        });
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: Some("main"),
            // On Metal one thread would clear it all while the others wait.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(error) = errors.first() {
            let is_memory = matches!(error, wgpu::Error::OutOfMemory { .. });
            return Err(driver_says(
                if is_memory { ErrorKind::Memory } else { ErrorKind::Device },
                complaint(&module, error),
            ));
        }
        let [total, slowest] = &mut *self.times.lock();
        (*total, *slowest) = (*total + start.elapsed(), start.elapsed().max(*slowest));
        let id = self.compiled.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Pipeline { id, name: source.name.clone(), raw, buffers, uses_immediates }))
    }
}

fn layout(device: &wgpu::Device, types: impl Iterator<Item = wgpu::BufferBindingType>) -> wgpu::BindGroupLayout {
    let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == wgpu::BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = types.zip(0..).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
