//! Says in plain words what holds a device's steps back.

use tinsmith_graph::timing::Clock;
use tinsmith_tensor::watch::Activity;

use crate::log::{Log, milliseconds, ratio};
use crate::steps::StepSpan;
use crate::table::{duration, percent};
use crate::{Bound, Kernel, StepTime, Verdict, groups};

/// Input decides from this part of a step on, unless the overhead is greater.
const INPUT_SHARE: f64 = 0.25;
/// A device that is busy for less than this is waiting for its work.
const BUSY_SHARE: f64 = 0.6;
/// On a GPU, a kernel that is shorter than this spends most of its time starting and ending, and being timed.
const SHORT_NANOSECONDS: u64 = 20_000;
/// Steady steps that take less of the profile than this may not be where its time went.
const MOST_OF_IT: f64 = 0.5;
/// A part of a step that is worth a piece of advice.
const NOTABLE_SHARE: f64 = 0.1;

pub(crate) fn judge(log: &Log, device: usize, steps: &[&StepSpan], time: &StepTime, kernels: &[Kernel]) -> Verdict {
    let is_gpu = log.devices[device].is_gpu;
    let mut time = *time;
    if log.devices[device].clock == Some(Clock::Waits) {
        // This clock's waits are not the program's.
        (time.wall_ms, time.launch_ms, time.read_back_ms) =
            (time.wall_ms - time.launch_ms - time.read_back_ms, 0.0, 0.0);
    }
    let mut is_steady = vec![false; log.runs.len()];
    steps.iter().for_each(|step| is_steady[step.runs.clone()].fill(true));
    let counts = |run: usize| is_steady[run] && log.runs[run].device == device;
    let lengths = || log.laps.iter().filter(|lap| counts(lap.run as usize)).map(|lap| lap.time.end - lap.time.start);
    let short = lengths().filter(|&length| is_gpu && length < SHORT_NANOSECONDS).sum::<u64>();
    let (count, total) = (lengths().count() as f64, lengths().sum::<u64>());
    let are_short = 2 * short > total;

    let share = |part: f64| ratio(part, time.wall_ms);
    let (input, busy) = (share(time.input_ms), share(time.device_ms));
    let step = duration(time.wall_ms);
    let mut advice = Vec::new();
    let (bound, reason) = if input >= INPUT_SHARE && input >= 1.0 - input - busy {
        advice.push(
            "Decode, resize or tokenize once, ahead of training, and keep the result in memory or in a .npy file."
                .into(),
        );
        advice.push(
            "In a loader of your own, prepare the next batches on other threads. A faster device would not help."
                .into(),
        );
        (Bound::Input, format!("{} of each {step} step is spent waiting for the next batch.", percent(input)))
    } else if busy < BUSY_SHARE || are_short {
        if share(time.compile_ms) >= NOTABLE_SHARE {
            advice.push(match steps.len() {
                1 | 2 => "Profile more steps: the first ones make plans and shaders, which the rest use again.".into(),
                _ => "Most steps make a new plan. Pad batches to a few shapes, so that plans are used again.".into(),
            });
        }
        if share(time.read_back_ms) >= NOTABLE_SHARE {
            advice.push(
                "Read values such as the loss less often: each read waits for the device and leaves it idle.".into(),
            );
        }
        advice.push("Use a larger batch: a step's fixed costs are then shared by more samples.".into());
        if is_gpu {
            advice.push("Try the CPU, which starts work at once and is often faster for a model this small.".into());
        }
        if share(time.host_ms) >= 2.0 * NOTABLE_SHARE {
            advice.push("Look at the loop's own code, and build with --release. If it loads data, wrap that in `waiting_for_input`.".into());
        }
        let (each, count) = (duration(ratio(milliseconds(total), count)), ratio(count, steps.len() as f64));
        (
            Bound::Overhead,
            format!("kernels run for {} of each {step} step, at {each} a kernel and {count:.0} a step.", percent(busy)),
        )
    } else {
        if let Some((layer, shares)) = groups::by_layer(kernels, device).iter().find(|(layer, _)| !layer.is_empty()) {
            advice.push(format!(
                "Start with layer `{layer}`, which takes {} of the kernels' time.",
                percent(shares.iter().sum())
            ));
        }
        advice.push(match is_gpu {
            true => "Try mixed precision if it is off, shorter or smaller inputs, or freezing the first layers.".into(),
            false => "Try a GPU, shorter or smaller inputs, or freezing the first layers.".into(),
        });
        (Bound::Compute, format!("kernels run for {} of each {step} step.", percent(busy)))
    };
    let covered = ratio(steps.iter().map(|step| step.time.end - step.time.start).sum::<u64>() as f64, log.end as f64);
    if covered < MOST_OF_IT {
        let waits = log.spans.iter().filter(|(activity, _)| *activity == Activity::Input);
        let waited = ratio(waits.map(|(_, span)| span.end - span.start).sum::<u64>() as f64, log.end as f64);
        advice.push(format!(
            "These steps are only {} of the whole profile, of which {} is waiting for input. The trace shows the rest.",
            percent(covered),
            percent(waited)
        ));
    }
    Verdict { bound, reason, advice }
}
