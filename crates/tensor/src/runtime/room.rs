//! Work that does not fit under a memory limit: makes room for it if that can help, and otherwise says why not.

use std::fmt::Write;

use tinsmith_graph::backend::{Buffer, HostData};
use tinsmith_graph::budget::Shortage;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Graph;
use tinsmith_graph::op::Op;
use tinsmith_graph::plan::Outline;

use super::sketch::Sketch;
use crate::limit::open_devices;
use crate::{Bytes, Device, Error, ErrorKind, Result};

/// How many kinds of large tensor an error lists.
const LISTED: usize = 3;
/// A pool rounds a size up by at most one part in this many.
const MARGIN: usize = 8;

#[inline]
pub(super) fn run<T>(device: &Device, sketch: &Sketch, work: impl Fn() -> Result<T>) -> Result<T> {
    work().or_else(|error| {
        let (Some(shortage), kept) = (error.shortage(), device.0.kept.bytes()) else { return Err(error) };
        let again = if make_room(device, &shortage) { work() } else { Err(error) };
        again.map_err(|error| explain(device, error, kept, Some(&sketch.to_graph())))
    })
}

pub(super) fn upload(device: &Device, data: HostData) -> Result<Buffer> {
    let backend = &device.0.backend;
    let bytes = device.bytes_of(data.dtype(), data.elements());
    // An upload takes its data away, so it cannot be tried twice.
    if let Some(shortage) = backend.admit(bytes).err().and_then(|error| error.shortage()) {
        make_room(device, &shortage);
    }
    backend.upload(data).map_err(|error| explain(device, error, device.0.kept.bytes(), None))
}

/// Frees what else is cached, unless even that would not be enough. The device's own pool has been allowed for.
#[cold]
fn make_room(device: &Device, shortage: &Shortage) -> bool {
    let shares = |other: &Device| other != device && other.0.backend.budget().is_some_and(|it| it.is_in_host_memory());
    let others: Vec<_> = open_devices().into_iter().filter(|other| shortage.elsewhere > 0 && shares(other)).collect();
    let idle = |other: &Device| other.usage().held_bytes.saturating_sub(other.usage().active_bytes);
    let kept = |device: &Device| device.0.kept.bytes() + device.0.kept.bytes() / MARGIN;
    let (cached, copies): (usize, usize) =
        (others.iter().map(idle).sum(), others.iter().chain([device]).map(kept).sum());
    let missing = (shortage.needed.saturating_add(shortage.active + shortage.reserved + shortage.elsewhere))
        .saturating_sub(shortage.limit);
    if missing > cached + copies {
        return false;
    }
    if missing > cached {
        others.iter().chain([device]).for_each(|device| device.0.kept.clear());
    }
    others.iter().for_each(Device::free_cache);
    true
}

/// `kept` is what data sets' copies took before room was made.
#[cold]
fn explain(device: &Device, error: Error, kept: usize, graph: Option<&Graph>) -> Error {
    let Some(shortage) = error.shortage() else { return error };
    let Shortage { needed, limit, by_default, active, reserved, elsewhere } = shortage;
    let (what, which) =
        (if graph.is_some() { "the work" } else { "a new tensor" }, if by_default { "default " } else { "" });
    let [needed, free, limit] = [needed, shortage.free(), limit].map(Bytes);
    let mut text =
        format!("{what} needs {needed}, but only {free} of the {which}limit of {limit} is free. Nothing was run.");

    let updated = graph.map_or(0, |graph| updated_bytes(device, graph)).min(active);
    let kept = kept.min(active - updated);
    let holders = [
        (updated, "weights and optimizer state"),
        (kept, "copies of data sets"),
        (active - updated - kept, if updated + kept > 0 { "other tensors" } else { "tensors" }),
        (reserved, "room for transfers"),
        (elsewhere, "another device in the same memory"),
    ];
    let holders =
        holders.iter().filter(|(bytes, _)| *bytes > 0).map(|&(bytes, what)| format!("{what} {}", Bytes(bytes)));
    let largest = graph.map_or_else(Vec::new, |graph| largest(device, graph));
    for (title, items) in [("Already taken", holders.collect()), ("Its largest tensors", largest)] {
        if !items.is_empty() {
            _ = write!(text, "\n  {title}: {}.", items.join("; "));
        }
    }
    text += match graph.is_some() && needed.0 > active {
        true => {
            "\n  Try a smaller batch (with gradient accumulation, the same update), `recompute` around blocks, mixed precision"
        }
        false => "\n  Try a smaller model or batch, freezing layers, dropping tensors that you no longer need",
    };
    text += ", or a higher limit: `--memory-limit` or `set_memory_limit`";
    let subject = format!("out of memory on the {}", if device.is_gpu() { "GPU" } else { "CPU" });
    Error::new(ErrorKind::Memory, subject, text).with_shortage(shortage)
}

/// The bytes of the parameters that the graph writes.
fn updated_bytes(device: &Device, graph: &Graph) -> usize {
    let Some(options) = device.0.backend.planner() else { return 0 };
    let commits = graph.nodes.iter().filter(|node| matches!(node.op, Op::Map(Func::Commit)));
    let old = commits.filter_map(|node| Some(graph.values[graph.operands_of(node)[1].value()?]));
    old.filter(|value| value.is_input).map(|value| options.bytes(value.dtype, value.elements)).sum()
}

/// The kinds of tensor that take the most, such as `12 × [32, 128, 3072] f32, 576 MiB`.
fn largest(device: &Device, graph: &Graph) -> Vec<String> {
    let Some(options) = device.0.backend.planner() else { return Vec::new() };
    let mut kinds: Vec<(String, usize, usize)> = Vec::new();
    for stored in Outline::new(graph, &options).fullest {
        let kind = format!("{:?} {}", graph.nodes[stored.node].shape, graph.values[stored.value].dtype);
        match kinds.iter_mut().find(|(known, ..)| *known == kind) {
            Some((_, count, bytes)) => (*count, *bytes) = (*count + 1, *bytes + stored.bytes),
            None => kinds.push((kind, 1, stored.bytes)),
        }
    }
    kinds.sort_by_key(|&(_, _, bytes)| std::cmp::Reverse(bytes));
    kinds.iter().take(LISTED).map(|(kind, count, bytes)| format!("{count} × {kind}, {}", Bytes(*bytes))).collect()
}
