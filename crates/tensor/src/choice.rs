//! The names of devices, and opening what they name.

use std::fmt;
use std::io::{Write, stderr};
use std::sync::OnceLock;
use std::time::Duration;

use crate::{Device, Error, ErrorKind, Result};

const THREADS: &str = "TINSMITH_THREADS";
const VARIABLE: &str = "TINSMITH_DEVICE";

/// A device by name: `auto`, `cpu`, `gpu` or `gpu:N`. Reading a good name opens nothing.
///
/// ```
/// use tinsmith_tensor::DeviceChoice;
///
/// assert_eq!("gpu".parse::<DeviceChoice>()?, DeviceChoice::Gpu(0));
/// assert!(!"cpu".parse::<DeviceChoice>()?.open()?.is_gpu());
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// Leaves the choice to `TINSMITH_DEVICE`, and failing that to Tinsmith.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// An adapter, as `tinsmith doctor` numbers them. 0 is the best.
    Gpu(usize),
}

impl DeviceChoice {
    /// What `TINSMITH_DEVICE` names: `Auto` if it is unset or empty.
    #[track_caller]
    pub fn from_env() -> Result<Self> {
        match std::env::var_os(VARIABLE) {
            Some(name) if !name.is_empty() => Self::read(VARIABLE, &name.to_string_lossy()),
            _ => Ok(Self::Auto),
        }
    }

    /// Opens the device. For `Auto`, see [`Device::auto`].
    #[track_caller]
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::cpu()),
            Self::Gpu(number) => Device::gpu_at(number),
            Self::Auto => match Self::from_env()? {
                Self::Auto => Ok(real_gpu().unwrap_or_else(Device::cpu)),
                named => named.open().map_err(|error| error.within(VARIABLE)),
            },
        }
    }

    #[track_caller]
    fn read(subject: &str, name: &str) -> Result<Self> {
        let digits = name.strip_prefix("gpu:").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
        match (name, digits.and_then(|digits| digits.parse().ok())) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("gpu", _) => Ok(Self::Gpu(own_gpu())),
            (_, Some(number)) => Ok(Self::Gpu(number)),
            _ => {
                let gpus = gpu_names();
                let gpus = if gpus.is_empty() { "no GPU".to_owned() } else { gpus.join(", ") };
                let reason = format!("`{name}` is not one of auto, cpu, gpu and gpu:N. There is {gpus}");
                Err(Error::new(ErrorKind::Argument, subject, reason))
            }
        }
    }
}

impl std::str::FromStr for DeviceChoice {
    type Err = Error;

    #[track_caller]
    fn from_str(name: &str) -> Result<Self> {
        Self::read("device", name)
    }
}

/// A name that reads back as the same choice.
impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(number) => write!(f, "gpu:{number}"),
        }
    }
}

/// Keeps Tinsmith from installing an exit handler, for a program that embeds it, such as an interpreter.
///
/// On Linux, a process that exits while another thread is in a GPU's driver may crash. By default a handler of ours
/// then ends it at once, with its status. After this call that is the host's job: see [`close_gpus`].
pub fn leave_exit_to_host() {
    #[cfg(feature = "wgpu")]
    tinsmith_wgpu::leave_exit_to_host();
}

/// Waits until the GPUs have finished their work, and then keeps every thread out of their drivers for good, so that
/// the process can exit. A thread that uses or drops a GPU after this never returns from that call.
///
/// It gives `false`, and closes nothing, if a driver is still at work after `patience`.
pub fn close_gpus(patience: Duration) -> bool {
    let gpus = crate::limit::open_devices().into_iter().filter(Device::is_gpu);
    // One that has failed has no work left.
    gpus.for_each(|gpu| _ = gpu.check_process().and_then(|()| gpu.0.backend.wait()));
    close_driver(patience)
}

/// This process's part of a machine that it shares with others.
struct Share {
    process: usize,
    threads: usize,
}

static SHARE: OnceLock<Share> = OnceLock::new();

/// Internal: says, before any device is opened, which of a machine's processes this is, and how many threads it may use.
pub fn share_machine(process: usize, threads: usize) {
    SHARE.get_or_init(|| Share { process, threads });
}

/// The CPU's threads, where 0 is one for each core.
pub(crate) fn threads() -> usize {
    let given = std::env::var(THREADS).ok().filter(|text| !text.is_empty()).and_then(|text| {
        text.parse()
            .inspect_err(|_| _ = writeln!(stderr(), "warning: {THREADS}: `{text}` is not a number, so it is not used"))
            .ok()
    });
    given.or(SHARE.get().map(|share| share.threads)).unwrap_or(0)
}

/// The adapter that `gpu` means: the best, or the next for each process that shares the machine.
pub(crate) fn own_gpu() -> usize {
    SHARE.get().map_or(0, |share| share.process % count_real_gpus().max(1))
}

fn real_gpu() -> Option<Device> {
    let count = count_real_gpus();
    (0..count).find_map(|after| chosen_gpu((own_gpu() + after) % count))
}

pub(crate) use gpus::named_gpu;
use gpus::{chosen_gpu, close_driver, count_real_gpus, gpu_names};

#[cfg(feature = "wgpu")]
mod gpus {
    use std::sync::OnceLock;

    use parking_lot::Mutex;
    use tinsmith_graph::fallback::FallbackPermit;
    pub use tinsmith_wgpu::close_driver;
    use tinsmith_wgpu::{Gpu, GpuOptions, adapters};

    use crate::{Device, Result};

    struct Opened {
        device: Device,
        /// Given up when the program names the device.
        permit: Mutex<Option<FallbackPermit>>,
    }

    fn open(number: usize) -> Result<&'static Opened> {
        static OPENED: OnceLock<Vec<OnceLock<Result<Opened>>>> = OnceLock::new();
        let all = adapters()?;
        let once = OPENED.get_or_init(|| all.iter().map(|_| OnceLock::new()).collect()).get(number);
        let opened = once.ok_or_else(|| tinsmith_wgpu::no_such_adapter(number, all))?.get_or_init(|| {
            let device = Device::from_backend(Gpu::open(&GpuOptions::default().allow_software(true).adapter(number))?);
            Ok(Opened { permit: Mutex::new(device.permit_cpu_fallback()), device })
        });
        opened.as_ref().map_err(Clone::clone)
    }

    pub fn chosen_gpu(number: usize) -> Option<Device> {
        Some(open(number).ok()?.device.clone())
    }

    pub fn named_gpu(number: usize) -> Result<Device> {
        let opened = open(number)?;
        *opened.permit.lock() = None;
        Ok(opened.device.clone())
    }

    /// They come first.
    pub fn count_real_gpus() -> usize {
        adapters().unwrap_or_default().iter().take_while(|adapter| !adapter.is_software()).count()
    }

    pub fn gpu_names() -> Vec<String> {
        adapters().unwrap_or_default().iter().map(ToString::to_string).collect()
    }
}

#[cfg(not(feature = "wgpu"))]
mod gpus {
    use crate::{Device, Error, ErrorKind, Result};

    pub fn close_driver(_: std::time::Duration) -> bool {
        true
    }

    pub fn chosen_gpu(_: usize) -> Option<Device> {
        None
    }

    pub fn named_gpu(_: usize) -> Result<Device> {
        Err(Error::new(ErrorKind::Device, "gpu", "this build has no GPU support: turn on the `wgpu` feature"))
    }

    pub fn count_real_gpus() -> usize {
        0
    }

    pub fn gpu_names() -> Vec<String> {
        Vec::new()
    }
}
