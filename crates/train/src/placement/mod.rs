//! Which device a job runs on. One that the user named is kept. Otherwise the choice is by estimate where the case is
//! plain, and by timing real steps where it is not: the job starts on the CPU, and tries a GPU if the work left could
//! repay opening it.
//!
//! It is public only for the Python package.
#![allow(missing_docs)]

mod clock;
mod cost;
#[cfg(test)]
mod faulty_gpu;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use clock::Clock;
pub use cost::Cost;
use cost::{FAST_GPU, MODEST_GPU, Speed};
use tinsmith_layers::is_seeded;
use tinsmith_tensor::{Device, DeviceChoice, Error, FallbackPermit, Module, Param, Result};

/// Seconds to open a GPU, to compile a step's shaders, and to carry one weight with its state there and back.
const SECONDS_TO_OPEN: f64 = 0.5;
const SECONDS_TO_COMPILE: f64 = 0.3;
const SECONDS_TO_MOVE_A_WEIGHT: f64 = 10e-9;
/// A job whose steps take the CPU longer than this many seconds loses too much by timing them.
const LONG_STEP: f64 = 0.05;
/// The blocks of steps that are timed on a device. A GPU that is losing gets more, since its clocks rise under load.
const BLOCKS: usize = 3;
const MOST_BLOCKS: usize = 10;

static HAS_OPENED: AtomicBool = AtomicBool::new(false);

pub struct Job<'a> {
    pub model: &'a dyn Module,
    pub steps: usize,
    /// Whether the weights stay where the job leaves them. The work that follows then gains from a move as well, and is
    /// taken to be as long again.
    pub stays: bool,
    pub may_move: bool,
    /// Called only if there is a choice.
    pub cost: &'a dyn Fn() -> Cost,
}

pub struct Placement {
    device: Device,
    phase: Phase,
    clock: Clock,
    cost: Cost,
    steps_left: usize,
    report: Option<String>,
    /// For a GPU that was chosen here. With it the CPU does a step for which the GPU has no working kernel.
    permit: Option<FallbackPermit>,
    may_move: bool,
}

/// `cpu` is the CPU's seconds a step.
enum Phase {
    Settled,
    /// The GPU opens meanwhile if by the estimate it would be tried.
    Timing(Option<JoinHandle<Option<Device>>>),
    Opening {
        cpu: f64,
        gpu: JoinHandle<Option<Device>>,
    },
    Trying {
        cpu: f64,
        has_stepped: bool,
    },
}

impl Placement {
    pub fn choose(job: &Job<'_>) -> Result<Self> {
        Self::resume(job, None)
    }

    /// For a job that may have run before, on a GPU or not.
    pub fn resume(job: &Job<'_>, was_on_gpu: Option<bool>) -> Result<Self> {
        // Earlier work must not join the first step's plan.
        home(job.model).flush()?;
        if let Some(device) = named(job.model)? {
            return Ok(Self { report: Some(format!("device: {device}")), ..Self::on(device) });
        }
        let mut placement = Self::on(Device::cpu());
        match was_on_gpu.map(|was_on_gpu| was_on_gpu.then(real_gpu)) {
            None => placement.estimate(job),
            Some(None) => placement.settle(Device::cpu(), "as before"),
            Some(Some(Some(gpu))) => placement.settle(gpu, "as before"),
            Some(Some(None)) => placement.settle(Device::cpu(), "the run began on a GPU, but there is none now"),
        }
        (placement.permit, placement.may_move) = (placement.device.permit_cpu_fallback(), job.may_move);
        Ok(placement)
    }

    fn on(device: Device) -> Self {
        let (cost, steps_left, report, permit, may_move) = Default::default();
        Self { device, phase: Phase::Settled, clock: Clock::new(), cost, steps_left, report, permit, may_move }
    }

    fn estimate(&mut self, job: &Job<'_>) {
        (self.cost, self.steps_left) = ((job.cost)(), job.steps.saturating_mul(1 + usize::from(job.stays)));
        if self.cost.writes_state {
            return self.settle(Device::cpu(), "a model that keeps state between batches stays where it is");
        }
        let cpu = Speed::cpu().seconds(&self.cost);
        // What was opened earlier must not count here: a seeded run takes the same device each time.
        let repays = self.saving(cpu, &MODEST_GPU) > SECONDS_TO_OPEN;
        if job.may_move && !is_seeded() && !(repays && cpu > LONG_STEP) {
            let may_repay = self.saving(cpu, &FAST_GPU) > SECONDS_TO_OPEN;
            self.phase = Phase::Timing(may_repay.then(open_in_background).flatten());
            return;
        }
        let (gpu, work) = (repays.then(real_gpu), duration(cpu * job.steps as f64));
        self.device = gpu.clone().flatten().unwrap_or_else(Device::cpu);
        self.report = Some(match gpu {
            Some(Some(gpu)) => format!("device: {gpu}, by estimate: the CPU would take about {work}"),
            Some(None) => format!("device: {}, since {NO_GPU}", self.device),
            None => format!(
                "device: {}, by estimate: for about {work} of work a GPU would not repay its start",
                self.device
            ),
        });
    }

    /// The seconds that moving to an open GPU would save.
    fn saving(&self, cpu: f64, gpu: &Speed) -> f64 {
        self.steps_left as f64 * (cpu - gpu.seconds(&self.cost))
            - SECONDS_TO_COMPILE
            - SECONDS_TO_MOVE_A_WEIGHT * self.cost.weights
    }

    fn settle(&mut self, device: Device, why: &str) {
        self.report = Some(format!("device: {} ({why})", short_name(&device)));
        (self.device, self.phase) = (device, Phase::Settled);
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the job will stay where it is.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled)
    }

    /// The line that says which device and why, once, when that is known.
    pub fn take_report(&mut self) -> Option<String> {
        self.report.take()
    }

    /// That line at the end of the job, if it is still due.
    pub fn finish(&mut self) -> Option<String> {
        match self.phase {
            Phase::Settled => {}
            Phase::Timing(_) | Phase::Opening { .. } => self.settle(Device::cpu(), "too short a job to open a GPU for"),
            Phase::Trying { cpu, .. } => {
                self.settle(self.device.clone(), &format!("the job ended while it was timed; CPU {}", duration(cpu)));
            }
        }
        self.take_report()
    }

    /// To be called before the steps of a pass, so that the time between passes does not count.
    pub fn start_clock(&mut self, pass_steps: usize) {
        self.clock.start(pass_steps);
    }

    /// Takes a step's outcome. If a GPU on trial failed its first, that step is to be done again on the device returned.
    pub fn recover_from_step(&mut self, outcome: Result<()>) -> Result<Option<Device>> {
        let Phase::Trying { has_stepped: has_stepped @ false, .. } = &mut self.phase else {
            return outcome.map(|()| None);
        };
        *has_stepped = true;
        Ok(outcome.and_then(|()| self.device.wait()).err().map(|error| self.give_up(&error)))
    }

    /// Takes a move's outcome. If a GPU on trial had no room, everything is to go back to the device returned.
    pub fn recover_from_move(&mut self, outcome: Result<()>) -> Result<Option<Device>> {
        match outcome {
            Err(error) if matches!(self.phase, Phase::Trying { .. }) => Ok(Some(self.give_up(&error))),
            outcome => outcome.map(|()| None),
        }
    }

    fn give_up(&mut self, error: &Error) -> Device {
        self.settle(
            Device::cpu(),
            &format!("the {} could not run this: {}", short_name(&self.device), error.message()),
        );
        Device::cpu()
    }

    /// Counts a step, and returns the device to move to now, if any.
    pub fn after_step(&mut self, ends_pass: bool) -> Result<Option<Device>> {
        // Moving once is quicker than crossing to the CPU and back in every step.
        if self.may_move && self.permit.as_ref().is_some_and(FallbackPermit::was_used) && self.device != Device::cpu() {
            self.settle(Device::cpu(), &format!("the {} lacks a kernel that this needs", short_name(&self.device)));
            return Ok(Some(Device::cpu()));
        }
        if self.is_settled() {
            return Ok(None);
        }
        let before = self.device.clone();
        self.steps_left = self.steps_left.saturating_sub(1);
        if !matches!(self.phase, Phase::Opening { .. }) {
            self.clock.tick(&self.device, ends_pass)?;
        }
        self.advance();
        Ok((self.device != before).then(|| self.device.clone()))
    }

    fn advance(&mut self) {
        let (best, blocks) = (self.clock.best, self.clock.blocks);
        match std::mem::replace(&mut self.phase, Phase::Settled) {
            Phase::Timing(opener) if blocks >= BLOCKS || (blocks > 0 && best > LONG_STEP) => {
                let opening =
                    if opener.is_some() || HAS_OPENED.load(Ordering::Relaxed) { 0.0 } else { SECONDS_TO_OPEN };
                match (self.saving(best, &FAST_GPU) > opening).then(|| opener.or_else(open_in_background)) {
                    Some(Some(gpu)) => self.phase = Phase::Opening { cpu: best, gpu },
                    Some(None) => self.stay(best, "no thread could be started to open a GPU"),
                    None => self.stay(best, "a GPU would not repay its start"),
                }
            }
            Phase::Opening { cpu, gpu } if gpu.is_finished() => match gpu.join().ok().flatten() {
                Some(gpu) if self.saving(cpu, &FAST_GPU) > 0.0 => {
                    self.permit = gpu.permit_cpu_fallback();
                    (self.device, self.clock, self.phase) =
                        (gpu, Clock::new(), Phase::Trying { cpu, has_stepped: false });
                }
                Some(_) => self.stay(cpu, "too little was left once the GPU had opened"),
                None => self.stay(cpu, NO_GPU),
            },
            Phase::Trying { cpu, .. } if (blocks >= BLOCKS && best <= cpu) || best < cpu / 4.0 => {
                self.settle(self.device.clone(), &format!("{} a step; CPU {}", duration(best), duration(cpu)));
            }
            Phase::Trying { cpu, .. } if blocks >= MOST_BLOCKS || (blocks >= BLOCKS && best > 2.0 * cpu) => {
                self.stay(cpu, &format!("{} {}", short_name(&self.device), duration(best)));
            }
            phase => self.phase = phase,
        }
    }

    fn stay(&mut self, cpu: f64, why: &str) {
        self.settle(Device::cpu(), &format!("{} a step; {why}", duration(cpu)));
    }
}

const NO_GPU: &str = "no GPU was found: `tinsmith doctor` says why";

/// Where the model's weights are, or the current device if it has none.
pub(crate) fn home(model: &dyn Module) -> Device {
    model.params().first().map_or_else(Device::current, |param| param.value().device().clone())
}

/// The device that the program chose, or else the one that the environment names.
fn named(model: &dyn Module) -> Result<Option<Device>> {
    let home = home(model);
    if Device::is_named() || home != Device::cpu() || model.params().iter().any(Param::is_placed) {
        return Ok(Some(home));
    }
    (DeviceChoice::from_env()? != DeviceChoice::Auto).then(Device::auto).transpose()
}

fn real_gpu() -> Option<Device> {
    #[cfg(test)]
    if let Some(fake) = tests::FAKE_GPU.with_borrow(Clone::clone) {
        return Some(fake.gpu);
    }
    let gpu = Device::auto().ok().filter(Device::is_gpu);
    HAS_OPENED.store(gpu.is_some(), Ordering::Relaxed);
    gpu
}

fn open_in_background() -> Option<JoinHandle<Option<Device>>> {
    #[cfg(test)]
    if let Some(fake) = tests::FAKE_GPU.with_borrow(Clone::clone) {
        let opener = thread::spawn(|| Some(fake.gpu));
        while !opener.is_finished() {
            thread::yield_now();
        }
        return Some(opener);
    }
    thread::Builder::new().name("tinsmith-open".into()).spawn(real_gpu).ok()
}

fn short_name(device: &Device) -> String {
    if device.is_gpu() { format!("{} GPU", device.name()) } else { "CPU".into() }
}

/// To two or three digits.
fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    let decimals = [10.0, 1.0, 0.1].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$} {unit}")
}
