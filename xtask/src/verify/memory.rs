//! Measures that attention's memory grows linearly with the number of tokens.

use tinsmith_autograd::value_and_grad_of;
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_tensor::{AttentionOptions, Device, Random, Result, Tensor};
use tinsmith_wgpu::{Gpu, GpuOptions};

use super::report::Finding;
use super::targets::Target;

pub const NAME: &str = "attention memory";

const TOKENS: [usize; 4] = [1024, 2048, 4096, 8192];
/// Pools round sizes up, so a token may cost this much more at one length than at another. Stored scores would
/// make it several times as much.
const SLACK: f64 = 1.25;

/// Prints the peaks. Only a device's own configuration is measured.
pub fn check(target: &Target) -> Option<Finding> {
    // A new device, whose peak nothing else has raised.
    let device = match target.name {
        "cpu" => Ok(Device::from_backend(Cpu::new(&CpuOptions::default()))),
        "gpu" => Gpu::open(&GpuOptions::default().allow_software(true)).map(Device::from_backend),
        _ => return None,
    };
    let peaks = device.and_then(|device| device.scope(|| peaks(&device, target.name)));
    let outcome = peaks.map_err(|error| error.to_string()).and_then(|peaks| {
        let cost = |index: usize| peaks[index] as f64 / TOKENS[index] as f64;
        match (1..TOKENS.len()).find(|&index| cost(index) > SLACK * cost(0)) {
            Some(index) => Err(format!("a token costs {:.0} bytes, up from {:.0}", cost(index), cost(0))),
            None => Ok(0.0),
        }
    });
    Some(Finding::new(NAME, target.name, NAME.into(), outcome))
}

/// Forward and backward, causal, with a padding mask and dropout. The operands and their gradients count too.
fn peaks(device: &Device, name: &str) -> Result<Vec<usize>> {
    let (heads, depth) = if device.is_software() { (1, 16) } else { (12, 64) };
    let mut random = Random::new(0);
    let peak = |tokens: usize| {
        let mut normal = || random.normal([1, tokens, heads, depth], 0.0, 1.0);
        let operands = [normal()?, normal()?, normal()?];
        let padding = Tensor::arange(tokens)?.less(tokens as i32 - 10)?;
        let options = AttentionOptions::new().causal(true).mask(&padding).dropout(0.1, &mut random);
        let _held = value_and_grad_of(operands.each_ref(), |[q, k, v]| q.attention(k, v, &options)?.square()?.sum(..))?;
        device.wait()?;
        let bytes = device.usage().peak_bytes;
        println!(
            "{NAME}, {name}: [1, {tokens}, {heads}, {depth}] peaks at {:.1} MiB",
            bytes as f64 / f64::from(1 << 20)
        );
        Ok(bytes)
    };
    TOKENS.into_iter().map(peak).collect()
}
