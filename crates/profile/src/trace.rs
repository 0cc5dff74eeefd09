//! `trace.json`, in the Trace Event Format that Perfetto and Chrome open.

use std::io::{self, Write};
use std::ops::Range;

use serde_json::{Value, json};
use tinsmith_tensor::watch::Activity;

use crate::log::Log;
use crate::{Pass, steps};

/// A trace ends after this many kernels, at about 20 MB.
const MOST_KERNELS: usize = 100_000;
const STEPS: usize = 1;
const HOST: usize = 2;
const FIRST_DEVICE: usize = 3;

pub(crate) fn write(log: &Log, file: &mut dyn Write) -> io::Result<()> {
    let end = log.laps.get(MOST_KERNELS).map_or(u64::MAX, |lap| lap.time.start);
    let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
    let slice = |track: usize, name: &str, time: &Range<u64>, args: Value| {
        let (start, length) = (microseconds(time.start), microseconds(time.end - time.start));
        json!({"ph": "X", "pid": 1, "tid": track, "name": name, "ts": start, "dur": length, "args": args})
    };

    let names = ["steps", "host"].into_iter().chain(log.devices.iter().map(|device| device.name.as_str()));
    let tracks = (STEPS..)
        .zip(names)
        .map(|(track, name)| json!({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}));
    let steps = (1..).zip(steps::cut(log)).take_while(|(_, step)| step.time.start < end);
    let steps = steps.map(|(number, step)| slice(STEPS, "step", &step.time, json!({"number": number})));
    let spans = log.spans.iter().take_while(|(_, time)| time.start < end).map(|(activity, time)| {
        let name = match activity {
            Activity::Input => "input",
            Activity::Compile => "compile",
            Activity::Launch => "launch",
            Activity::Read => "read-back",
        };
        slice(HOST, name, time, json!({}))
    });
    // The slices of a track must not overlap, as they could by a little where a GPU's clock was set again.
    let mut free_from = vec![0; log.devices.len()];
    let kernels = log.laps.iter().take(MOST_KERNELS).map(|lap| {
        let row = &log.rows[lap.row as usize];
        let time = lap.time.start.max(free_from[row.device])..lap.time.end.max(free_from[row.device]);
        free_from[row.device] = time.end + 1;
        slice(FIRST_DEVICE + row.device, &row.name, &time, json!({"layer": &*row.layer, "pass": Pass::of(row.phase)}))
    });
    let memory = log.runs.iter().take_while(|run| run.start < end).map(|run| {
        let (name, bytes) = (
            format!("memory of {}", log.devices[run.device].name),
            json!({"active": run.active_bytes, "held": run.held_bytes}),
        );
        json!({"ph": "C", "pid": 1, "name": name, "ts": microseconds(run.start), "args": bytes})
    });

    write!(file, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    for (index, event) in tracks.chain(steps).chain(spans).chain(kernels).chain(memory).enumerate() {
        write!(file, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    writeln!(file, "]}}")
}
