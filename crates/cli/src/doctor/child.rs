//! The process that examines one device, and the watch that is kept on it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use serde_json::json;
use tinsmith::tensor::{Device, DeviceChoice, Result};
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::backend::Backend;
use tinsmith_wgpu::{Gpu, GpuOptions, adapters};

use super::{Arguments, Part, adapter, self_test, speed};
use crate::output::say;

/// A process that has taken this many times its limit, and at least a minute, is taken to hang.
const OVERRUN: u32 = 4;

/// Passes on each part as it arrives, so that what came before a crash is kept.
pub fn examine_apart(
    device: DeviceChoice,
    seconds: u32,
    arguments: &Arguments,
    hear: &mut impl FnMut(Part) -> Result<()>,
) -> Result<()> {
    let unknown = || std::io::Error::other("the command cannot find its own executable");
    let (program, first) = crate::LAUNCHER.get().and_then(|words| words.split_first()).ok_or_else(unknown)?;
    let mut command = Command::new(program);
    command.args(first);
    command.args(["doctor", "--here", &format!("--device={device}"), &format!("--time-limit={seconds}")]);
    command.arg(format!("--only={}", arguments.only)).args(arguments.plant_fault.then_some("--plant-fault"));
    command.args(arguments.plant_crash.iter().map(|device| format!("--plant-crash={device}")));
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;

    let (sender, lines) = channel();
    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    std::thread::spawn(move || output.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let (start, longest) = (Instant::now(), Duration::from_secs(seconds.max(15).into()) * OVERRUN);
    let why = loop {
        match lines.recv_timeout(longest.saturating_sub(start.elapsed())) {
            // A driver may print lines of its own.
            Ok(line) => serde_json::from_slice(&line).into_iter().try_for_each(&mut *hear)?,
            Err(RecvTimeoutError::Timeout) => {
                _ = child.kill();
                break format!("it had not finished after {} s, and was stopped", longest.as_secs());
            }
            Err(RecvTimeoutError::Disconnected) => match child.wait()? {
                status if status.success() => return Ok(()),
                status => break format!("the process that examined it ended with {status}"),
            },
        }
    };
    hear(Part::failure("failure", "process", &why))
}

/// For `auto`, it only loads the drivers, and says nothing unless that fails.
pub fn examine_here(device: DeviceChoice, arguments: &Arguments) -> Result<()> {
    if arguments.plant_crash == Some(device.to_string()) {
        std::process::exit(70);
    }
    // The rest of the time is for the checks that are under way by then, and for the measurements.
    let last_start = Instant::now() + Duration::from_secs(arguments.time_limit.unwrap_or(15).into()) * 3 / 5;
    let outcome = match device {
        DeviceChoice::Gpu(number) => gpu(number, arguments, last_start),
        DeviceChoice::Auto => adapters().map(drop),
        _ => cpu(arguments, last_start),
    };
    outcome.or_else(|error| send(Part::failure("failure", "device", error.message())))
}

fn send(part: Part) -> Result<()> {
    say(json!(part))
}

fn cpu(arguments: &Arguments, last_start: Instant) -> Result<()> {
    let checked = Cpu::new(&CpuOptions::default().poison(true).plant_fault(arguments.plant_fault));
    let (name, api) = (&checked.description().name, &checked.description().api);
    send(Part::new("processor", json!({ "name": name, "runs_with": api }), "processor", [format!("{name}; {api}")]))?;
    let plain = Device::from_backend(Cpu::new(&CpuOptions::default().simd(false)));
    let devices = [Device::from_backend(checked), plain];
    send(self_test::run(&devices, "the CPU without SIMD", &arguments.only, last_start))?;
    send(speed::run(&Device::cpu(), &arguments.only))
}

fn gpu(number: usize, arguments: &Arguments, last_start: Instant) -> Result<()> {
    // A plainer kernel in place of a faulty one would hide what is to be found.
    let (options, start) =
        (GpuOptions::default().allow_software(true).adapter(number).safeguards(false), Instant::now());
    let gpu = Arc::new(Gpu::open(&options)?);
    send(adapter::setup(&gpu, start.elapsed()))?;
    send(adapter::math(&gpu))?;
    send(adapter::rounding(&gpu))?;
    send(adapter::timestamps(&gpu))?;
    send(adapter::matrices(&gpu, &adapters()?[number]))?;

    // Poison shows a kernel that strays outside its buffers, but it takes time, so speed is measured on another.
    let checked = Arc::new(Gpu::open(&options.poison(true).plant_fault(arguments.plant_fault))?);
    let (devices, timed) = ([Device::from_backend(checked.clone()), Device::cpu()], Device::from_backend(gpu));
    std::thread::scope(|scope| {
        scope.spawn(|| speed::warm_up(&timed, &arguments.only));
        send(self_test::run(&devices, "the CPU", &arguments.only, last_start))
    })?;
    send(adapter::shaders(&checked))?;
    send(speed::run(&timed, &arguments.only))
}
