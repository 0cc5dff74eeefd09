//! `tinsmith doctor`: what this machine has, whether it computes right, and how fast.
//!
//! Each device is examined in a process of its own, so that a driver that crashes or hangs spoils only its own part.

mod adapter;
mod cases;
mod child;
mod self_test;
mod speed;

use serde_json::{Map, Value, json};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tinsmith::tensor::{DeviceChoice, Error, ErrorKind, Result};
use tinsmith_wgpu::{Adapter, WHAT_TO_INSTALL, adapters};

use crate::output::say;

/// Goes up when a field of the JSON is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Prints JSON in place of text.
    #[arg(long)]
    json: bool,
    /// Examines only this one: cpu, gpu or gpu:N.
    #[arg(long, default_value = "auto", hide_default_value = true)]
    device: String,
    /// The seconds to spend on each device. Without it: 15, or 90 on a software adapter.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: Option<u32>,
    /// Runs only the checks and measurements whose names contain this.
    #[arg(long, value_name = "WORD", default_value = "", hide_default_value = true)]
    only: String,
    /// Makes one kernel of each back end slightly wrong, to show that the checks can fail.
    #[arg(long, hide = true)]
    plant_fault: bool,
    /// Makes the examination of this device end abruptly, as a broken driver would.
    #[arg(long, hide = true)]
    plant_crash: Option<String>,
    /// Examines the device in this process, and prints a line of JSON for each part.
    #[arg(long, hide = true)]
    here: bool,
}

/// How a device did, from the best to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    NotTested,
    Incomplete,
    Failed,
    Wrong,
}

/// A part of a device's report, for programs and for people.
#[derive(serde::Serialize, serde::Deserialize)]
struct Part {
    key: String,
    value: Value,
    text: String,
    status: Status,
}

impl Part {
    /// `lines` are set beside `label`.
    fn new(key: &str, value: Value, label: &str, lines: impl IntoIterator<Item = String>) -> Self {
        let lines: Vec<_> = lines.into_iter().collect();
        let text = format!("  {label:<12}{}", lines.join(&format!("\n{:14}", "")));
        Self { key: key.to_owned(), value, text, status: Status::Ok }
    }

    fn failure(key: &str, label: &str, why: &str) -> Self {
        Self::new(key, json!({ "error": why }), label, [format!("FAILED: {why}")]).with(Status::Failed)
    }

    fn with(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let wanted: DeviceChoice = arguments.device.parse()?;
    let mut names = cases::ALL.iter().map(|case| case.name).chain(speed::names());
    if !names.any(|name| name.contains(&arguments.only)) {
        let reason = format!("no check or measurement has `{}` in its name", arguments.only);
        return Err(Error::new(ErrorKind::Argument, "--only", reason));
    }
    if arguments.here {
        return child::examine_here(wanted, arguments);
    }
    let tell = |text: &str| if arguments.json { Ok(()) } else { say(text) };
    let (mut report, text) = system();
    tell(&text)?;

    let is_wanted = |device| wanted == DeviceChoice::Auto || wanted == device;
    let (mut unwell, mut unfinished) = (Vec::new(), Vec::new());
    if wanted != DeviceChoice::Cpu {
        // Loading the drivers can crash too, so another process tries it first.
        child::examine_apart(DeviceChoice::Auto, 15, arguments, &mut |part| {
            unwell.push("the GPUs' drivers could not be loaded".to_owned());
            report["drivers"] = part.value;
            tell(&format!("\ndrivers\n{}", part.text))
        })?;
    }
    let has_drivers = wanted != DeviceChoice::Cpu && unwell.is_empty();
    let found = if has_drivers { adapters()? } else { &[] };
    if has_drivers && matches!(wanted, DeviceChoice::Gpu(number) if number >= found.len()) {
        return wanted.open().map(drop);
    }
    let has_real_gpu = found.iter().any(|adapter| !adapter.is_software());
    let mut examine = |device: DeviceChoice, adapter: Option<&Adapter>| {
        tell(&format!("\n{}", adapter.map_or(device.to_string(), Adapter::to_string)))?;
        let (mut fields, mut status) = (Map::new(), Status::Ok);
        let mut hear = |part: Part| {
            status = if part.status > status { part.status } else { status };
            fields.insert(part.key, part.value);
            tell(&part.text)
        };
        adapter.map(adapter::offer).into_iter().flatten().try_for_each(&mut hear)?;
        let is_software = adapter.is_some_and(Adapter::is_software);
        if is_software && has_real_gpu && wanted != device {
            let why = format!("not tested, as there is a real GPU. To test it: --device {device}");
            hear(Part::new("note", why.clone().into(), "note", [why]).with(Status::NotTested))?;
        } else {
            let seconds = arguments.time_limit.unwrap_or(if is_software { 90 } else { 15 });
            child::examine_apart(device, seconds, arguments, &mut hear)?;
        }
        match status {
            Status::Wrong => unwell.push(format!("{device} gave wrong results")),
            Status::Failed => unwell.push(format!("{device} failed")),
            Status::Incomplete => unfinished.push(device.to_string()),
            Status::Ok | Status::NotTested => {}
        }
        fields.extend([("device".to_owned(), device.to_string().into()), ("status".to_owned(), json!(status))]);
        Result::<Value>::Ok(fields.into())
    };
    if is_wanted(DeviceChoice::Cpu) {
        report["cpu"] = examine(DeviceChoice::Cpu, None)?;
    }
    let gpus = (0..).map(DeviceChoice::Gpu).zip(found).filter(|&(device, _)| is_wanted(device));
    report["adapters"] = gpus.map(|(device, adapter)| examine(device, Some(adapter))).collect::<Result<_>>()?;

    if !has_real_gpu && has_drivers {
        let advice = format!("No real GPU was found, so models run on the CPU. {WHAT_TO_INSTALL}.");
        tell(&format!("\n{advice}"))?;
        report["advice"] = advice.into();
    }
    report["ok"] = unwell.is_empty().into();
    report["complete"] = unfinished.is_empty().into();
    if arguments.json {
        say(format!("{report:#}"))?;
    }
    if unwell.is_empty() {
        return tell(&match unfinished.join(" and ") {
            none if none.is_empty() => "\nNo fault was found.".into(),
            some => format!("\nNo fault so far, but there was no time for some checks of {some}: raise --time-limit."),
        });
    }
    Err(Error::new(ErrorKind::Device, "doctor", unwell.join("; ")))
}

/// The start of the report, as JSON and as text.
fn system() -> (Value, String) {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let (version, architecture) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let os = System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.to_owned());
    let (kernel, memory) =
        (System::kernel_long_version().unwrap_or_default(), system.map_or(0, |system| system.total_memory()));
    let named = std::env::var_os("TINSMITH_DEVICE").map(|name| name.to_string_lossy().into_owned());
    let mut text = format!(
        "Tinsmith {version} for {architecture}, on {os} ({kernel}) with {:.1} GiB of memory",
        memory as f64 / f64::from(1 << 30)
    );
    text.extend(named.as_ref().map(|name| format!("\nTINSMITH_DEVICE={name}")));
    let system = json!({
        "os": os, "kernel": kernel, "architecture": architecture, "memory_bytes": memory, "TINSMITH_DEVICE": named,
    });
    (json!({ "format_version": FORMAT_VERSION, "version": version, "system": system }), text)
}
