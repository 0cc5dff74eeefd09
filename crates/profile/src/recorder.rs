//! Listens to a thread's runs and to the devices' timers, and writes the log.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::plan::Outline;
use tinsmith_graph::timing::{Lap, Timer};
use tinsmith_tensor::watch::{Activity, Phase, Run, Watcher};
use tinsmith_tensor::{DType, Device, Result};

use crate::LargeTensor;
use crate::log::{DeviceLog, LapLog, Log, Mark, Row, RunLog};

/// The log is full at the end of the step that brings it to this many kernels and spans, which is about 50 MB.
const MOST_EVENTS: usize = 1_000_000;
const LARGEST_TENSORS: usize = 20;

pub(crate) struct Recorder {
    shared: Arc<Shared>,
    local: RefCell<Local>,
}

/// What the devices' threads also use.
struct Shared {
    start: Instant,
    log: Mutex<Log>,
}

type RowKey = (usize, Arc<str>, Arc<str>, Phase);

#[derive(Default)]
struct Local {
    devices: Vec<Device>,
    rows: FxHashMap<RowKey, u32>,
    /// By the address of an outline, which is kept alive: the rows of its steps when it last ran.
    last_rows: FxHashMap<usize, (Arc<Outline>, Arc<[u32]>)>,
    has_compiled: bool,
    events: usize,
    is_full: bool,
}

struct RunTimer {
    shared: Arc<Shared>,
    run: usize,
    rows: Arc<[u32]>,
}

impl Shared {
    fn since_start(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.start).as_nanos() as u64
    }

    fn now(&self) -> u64 {
        self.since_start(Instant::now())
    }
}

impl Recorder {
    pub fn new() -> Self {
        Self { shared: Arc::new(Shared { start: Instant::now(), log: Mutex::default() }), local: RefCell::default() }
    }

    /// Waits for the last laps.
    #[track_caller]
    pub fn finish(&self) -> Result<Log> {
        let (start, devices) = (Instant::now(), self.local.borrow().devices.clone());
        for device in &devices {
            device.wait()?;
        }
        self.span(Activity::Read, start);
        let mut log = std::mem::take(&mut *self.shared.log.lock());
        if !self.local.borrow().is_full {
            log.end = self.shared.now();
        }
        log.end = log.runs.iter().map(|run| run.end).fold(log.end, u64::max);
        Ok(log)
    }

    fn mark(&self, local: &mut Local, log: &mut Log, is_flush: bool) {
        let (time, runs) = (self.shared.now(), log.runs.len());
        let is_news = |last: &Mark| last.runs < runs || (is_flush && !last.is_flush);
        if log.marks.last().map_or(runs > 0, is_news) {
            log.marks.push(Mark { time, runs, is_flush });
        }
        (local.is_full, log.end) = (local.events >= MOST_EVENTS, time);
    }
}

impl Local {
    fn device(&mut self, log: &mut Log, device: &Device) -> usize {
        self.devices.iter().position(|known| known == device).unwrap_or_else(|| {
            self.devices.push(device.clone());
            log.devices.push(DeviceLog { name: device.to_string(), is_gpu: device.is_gpu(), ..DeviceLog::default() });
            self.devices.len() - 1
        })
    }

    /// One plan may serve several layers, so its rows are checked at each run.
    fn rows(&mut self, log: &mut Log, device: usize, run: &Run<'_>, outline: &Arc<Outline>) -> Arc<[u32]> {
        let (address, steps) = (Arc::as_ptr(outline).addr(), &outline.steps);
        let place = |node: usize| run.origin(node).map_or(("", Phase::Forward), |it| (&**it.layer(), it.phase));
        if let Some((_, rows)) = self.last_rows.get(&address)
            && rows
                .iter()
                .map(|&row| &log.rows[row as usize])
                .zip(steps)
                .all(|(row, it)| (&*row.layer, row.phase) == place(it.node))
        {
            return rows.clone();
        }
        let rows = steps.iter().map(|effort| {
            let (layer, phase) = place(effort.node);
            *self.rows.entry((device, effort.name.as_str().into(), layer.into(), phase)).or_insert_with_key(|key| {
                let (name, layer, line) = (key.1.clone(), key.2.clone(), run.origin(effort.node).map(|it| it.line));
                let (shaders, calls, operations, bytes) = Default::default();
                log.rows.push(Row { device, name, layer, phase, line, shaders, calls, operations, bytes });
                log.rows.len() as u32 - 1
            })
        });
        let rows: Arc<[u32]> = rows.collect();
        self.last_rows.insert(address, (outline.clone(), rows.clone()));
        rows
    }
}

impl Watcher for Recorder {
    fn before_run(&self, run: &Run<'_>) -> Option<Arc<dyn Timer>> {
        // Before the log is borrowed, since making the outline reports a span.
        let outline = (run.outline)()?;
        let (local, log) = (&mut *self.local.borrow_mut(), &mut *self.shared.log.lock());
        // Work that never reads or flushes has no step to stop at.
        if local.is_full || local.events >= 2 * MOST_EVENTS {
            (local.is_full, log.is_cut_short) = (true, true);
            return None;
        }
        let device = local.device(log, run.device);
        let rows = local.rows(log, device, run, &outline);
        for (&row, effort) in rows.iter().zip(&outline.steps) {
            let row = &mut log.rows[row as usize];
            (row.calls, row.operations, row.bytes) =
                (row.calls + 1, row.operations + effort.operations, row.bytes + effort.bytes);
        }
        local.events += rows.len() + 1;

        let (usage, start, is_new) = (run.device.usage(), self.shared.now(), std::mem::take(&mut local.has_compiled));
        let (active_bytes, known) = (usage.active_bytes + run.needs, &mut log.devices[device]);
        known.limit = run.device.memory_limit().0;
        if active_bytes > known.peak {
            (known.peak, known.largest) = (active_bytes, largest(run, &outline));
        }
        log.runs.push(RunLog {
            device,
            start,
            end: start,
            is_new,
            active_bytes,
            held_bytes: usage.held_bytes.max(active_bytes),
        });
        Some(Arc::new(RunTimer { shared: self.shared.clone(), run: log.runs.len() - 1, rows }))
    }

    fn span(&self, activity: Activity, start: Instant) {
        let (local, log) = (&mut *self.local.borrow_mut(), &mut *self.shared.log.lock());
        if local.is_full {
            return;
        }
        let time = self.shared.since_start(start)..self.shared.now();
        // Those within it came first, and their time is its own.
        while log.spans.pop_if(|(_, inner)| inner.start >= time.start).is_some() {}
        log.spans.push((activity, time));
        local.events += 1;
        local.has_compiled |= activity == Activity::Compile;
        if activity == Activity::Read {
            self.mark(local, log, false);
        }
    }

    fn step(&self, _: &Device) {
        let local = &mut *self.local.borrow_mut();
        if !local.is_full {
            self.mark(local, &mut self.shared.log.lock(), true);
        }
    }
}

impl Timer for RunTimer {
    fn lap(&self, lap: Lap<'_>) {
        let (log, row) = (&mut *self.shared.log.lock(), self.rows[lap.step]);
        // A profile that failed has taken the log away.
        let Some(run) = log.runs.get_mut(self.run) else { return };
        let start = self.shared.since_start(lap.start);
        let time = start..start.saturating_add(lap.length.as_nanos() as u64);
        run.end = run.end.max(time.end);
        let (clock, shaders) = (&mut log.devices[run.device].clock, &mut log.rows[row as usize].shaders);
        *clock = Some(lap.clock).max(*clock);
        if !lap.variant.is_empty() && !shaders.iter().any(|known| known == lap.variant) {
            shaders.push(lap.variant.to_owned());
        }
        log.laps.push(LapLog { row, run: self.run as u32, time });
    }
}

/// The run's inputs and the results that are in memory with them, with those that are alike counted together.
fn largest(run: &Run<'_>, outline: &Outline) -> Vec<LargeTensor> {
    let graph = run.graph;
    let mut shapes = vec![None; graph.values.len()];
    for operand in &graph.operands {
        let is_whole =
            |&id: &usize| operand.layout.is_packed() && operand.layout.elements() == graph.values[id].elements;
        operand.value().filter(is_whole).inspect(|&id| _ = shapes[id].get_or_insert(&operand.layout.shape));
    }
    let inputs = graph.inputs().map(|id| {
        let value = graph.values[id];
        let name = run.name_of(id).map_or_else(|| "data, or an earlier result".into(), |name| name.to_string());
        let shape = shapes[id].map_or_else(|| vec![value.elements], |shape| shape.to_vec());
        (name, shape, value.dtype, run.device.bytes_of(value.dtype, value.elements))
    });
    let results = outline.fullest.iter().map(|stored| {
        let (node, value) = (&graph.nodes[stored.node], graph.values[stored.value]);
        let name = match run.origin(stored.node) {
            Some(origin) if origin.layer().is_empty() => {
                format!("{} ({})", node.op.name(), crate::Pass::of(origin.phase))
            }
            Some(origin) => format!("{}: {} ({})", origin.layer(), node.op.name(), crate::Pass::of(origin.phase)),
            None => node.op.name().to_owned(),
        };
        let shape = if node.results.start == stored.value { node.shape.to_vec() } else { vec![value.elements] };
        (name, shape, value.dtype, stored.bytes)
    });
    let mut kinds = FxHashMap::<_, (usize, usize)>::default();
    for (name, shape, dtype, bytes) in inputs.chain(results) {
        let (count, total) = kinds.entry((crate::groups::without_numbers(&name), shape, dtype)).or_default();
        (*count, *total) = (*count + 1, *total + bytes);
    }
    let tensor = |((name, shape, dtype), (count, bytes)): ((_, _, DType), _)| LargeTensor {
        name,
        shape,
        dtype: dtype.to_string(),
        count,
        bytes,
    };
    let mut tensors: Vec<_> = kinds.into_iter().map(tensor).collect();
    tensors.sort_by(|a, b| (b.bytes, &a.name, &a.shape).cmp(&(a.bytes, &b.name, &b.shape)));
    tensors.truncate(LARGEST_TENSORS);
    tensors
}
