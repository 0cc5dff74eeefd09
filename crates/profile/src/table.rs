//! A profile as text, and how figures are written.

use std::fmt::{self, Display, Formatter};

use tinsmith_tensor::Bytes;

use crate::log::ratio;
use crate::{DeviceProfile, LargeTensor, Profile, groups};

const KERNELS: usize = 20;
const TENSORS: usize = 5;
const LAYER_WIDTH: usize = 36;

pub(crate) const NOTHING_RAN: &str = "No tensor operation ran on the profiled thread.";

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.title())?;
        if self.devices.is_empty() {
            write!(f, "\n{NOTHING_RAN}")?;
        }
        for (index, device) in self.devices.iter().enumerate() {
            writeln!(f, "\n\n{}: {}", device.name, device.summary())?;
            if device.steps > 0 {
                let part =
                    |(name, ms)| format!("{name} {} ({})", duration(ms), percent(ratio(ms, device.step.wall_ms)));
                let parts = device.step.parts().into_iter().filter(|&(name, ms)| name != "compile" || ms > 0.0);
                writeln!(f, "  {}", Vec::from_iter(parts.map(part)).join(", "))?;
            }
            self.kernels(f, index)?;
            let memory = &device.memory;
            write!(
                f,
                "\nMemory: {} at the peak, of a limit of {}",
                Bytes(memory.peak_bytes),
                Bytes(memory.limit_bytes)
            )?;
            for tensor in memory.largest_at_peak.iter().take(TENSORS) {
                write!(f, "\n{:>10}  {}  {}", Bytes(tensor.bytes), tensor.kind(), printable(&tensor.name))?;
            }
            if let Some(verdict) = &device.verdict {
                write!(f, "\n\nVerdict: {}: {}", verdict.bound, verdict.reason)?;
                verdict.advice.iter().try_for_each(|advice| write!(f, "\n  - {}", printable(advice)))?;
            }
        }
        Ok(())
    }
}

impl Profile {
    pub(crate) fn title(&self) -> String {
        format!("Profile of {}{}", if self.cut_short { "the first " } else { "" }, duration(self.wall_ms))
    }

    fn kernels(&self, f: &mut Formatter<'_>, device: usize) -> fmt::Result {
        let kernels = groups::by_kind(&self.kernels, device);
        let (shown, rest) = kernels.split_at(kernels.len().min(KERNELS));
        let width = shown.iter().map(|kernel| kernel.layer.chars().count()).fold(5, usize::max).min(LAYER_WIDTH);
        writeln!(f, "\n share   total ms    calls  GFLOP/s     GB/s  pass      {:width$}  kernel", "layer")?;
        for kernel in shown {
            let crate::Kernel { name, pass, calls, total_ms, gflops, gb_per_s, .. } = kernel;
            let (share, layer) = (percent(kernel.share), ending(&printable(&kernel.layer), width));
            writeln!(
                f,
                "{share:>6} {total_ms:10.3} {calls:8} {gflops:8.1} {gb_per_s:8.1}  {pass:8}  {layer:width$}  {name}"
            )?;
        }
        if !rest.is_empty() {
            let (share, total) = rest.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.share, sum.1 + it.total_ms));
            writeln!(f, "{:>6} {total:10.3}  in {} others", percent(share), rest.len())?;
        }
        Ok(())
    }
}

impl DeviceProfile {
    pub(crate) fn summary(&self) -> String {
        let (steps, steady, clock) = (self.steps, self.steady_steps, self.clock);
        let (step, busy) = (duration(self.step.wall_ms), percent(self.busy_share));
        match steps {
            0 => format!("no step ended here. Timed by {clock}."),
            1 => format!("one step of {step}, busy for {busy} of it. Timed by {clock}."),
            _ => format!("{step} a step and busy for {busy} of it, over {steady} of {steps} steps. Timed by {clock}."),
        }
    }
}

impl LargeTensor {
    pub(crate) fn kind(&self) -> String {
        format!("{} × {:?} {}", self.count, self.shape, self.dtype)
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// To three figures.
pub(crate) fn duration(milliseconds: f64) -> String {
    let (number, unit) = match milliseconds {
        1000.0.. => (milliseconds / 1000.0, "s"),
        1.0.. => (milliseconds, "ms"),
        _ => (milliseconds * 1000.0, "µs"),
    };
    let decimals = if number == 0.0 { 0 } else { usize::from(number < 100.0) + usize::from(number < 10.0) };
    format!("{number:.decimals$} {unit}")
}

/// A layer's name may come from a file, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn ending(text: &str, width: usize) -> String {
    match text.chars().count().checked_sub(width) {
        Some(excess @ 1..) => ['…'].into_iter().chain(text.chars().skip(excess + 1)).collect(),
        _ => text.to_owned(),
    }
}
