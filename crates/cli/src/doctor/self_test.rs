//! Runs each case on a device and on one that is trusted more, and compares every element.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::json;
use tinsmith::autograd::value_and_grad_of;
use tinsmith::tensor::{DType, Device, Random, Result, Tensor};

use super::cases::{ALL, Case};
use super::{Part, Status};

/// With the most error that each allows: twice what the kernels' own checks allow against exact results, since here
/// both sides round.
const TYPES: [(DType, f64); 2] = [(DType::F32, 4e-5), (DType::F16, 8e-3)];

/// `devices` are the one to check and the `oracle`. No case starts after `last_start`.
pub fn run(devices: &[Device; 2], oracle: &str, only: &str, last_start: Instant) -> Part {
    let cases: Vec<_> = ALL.iter().filter(|case| case.name.contains(only)).collect();
    let checks: Vec<_> = cases.iter().flat_map(|&case| TYPES.map(|(dtype, limit)| (case, dtype, limit))).collect();
    let outcomes = in_parallel(&checks, |&(case, dtype, limit)| {
        if Instant::now() > last_start {
            return (Status::NotTested, None, None);
        }
        match worst_error(case, dtype, devices) {
            Ok((error, _)) if error <= limit => (Status::Ok, Some(error), None),
            Ok((error, place)) => (Status::Wrong, Some(error), Some(place)),
            Err(error) => (Status::Failed, None, Some(error.message().to_owned())),
        }
    });

    let mut lines = vec![format!("{:<24}{:>9}{:>9}  worst errors against {oracle}", "", "f32", "f16")];
    for (case, pair) in cases.iter().zip(outcomes.chunks(TYPES.len())) {
        let cells = pair.iter().map(|outcome| match outcome {
            (Status::Ok, Some(error), _) => format!("{error:>9.1e}"),
            (Status::Wrong, ..) => format!("{:>9}", "WRONG"),
            (Status::Failed, ..) => format!("{:>9}", "FAILED"),
            _ => format!("{:>9}", "-"),
        });
        lines.push(format!("{:<24}{}", case.name, String::from_iter(cells)));
    }
    let (mut values, mut worst) = (Vec::new(), Status::Ok);
    for ((case, dtype, limit), (status, error, detail)) in checks.into_iter().zip(outcomes) {
        lines.extend(detail.as_ref().map(|detail| format!("{} in {dtype}: {detail}", case.name)));
        values.push(json!({
            "name": case.name, "dtype": dtype.to_string(), "status": status, "error": error, "limit": limit,
            "detail": detail,
        }));
        worst = if status > worst { status } else { worst };
    }
    if worst == Status::NotTested {
        lines.push("There was no time for some. Run this again, with a longer --time-limit.".to_owned());
        worst = Status::Incomplete;
    }
    Part::new("self_test", values.into(), "self-test", lines).with(worst)
}

/// Compiling shaders is most of the time, so every core takes a share.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let share = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a check panicked")).collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The worst error of any element, against its own size plus its tensor's median size, and where it is.
fn worst_error(case: &Case, dtype: DType, devices: &[Device; 2]) -> Result<(f64, String)> {
    let [got, wanted] = devices.each_ref().map(|device| device.scope(|| results(case, dtype)));
    let mut worst = (0.0, String::new());
    for (result, (got, wanted)) in got?.iter().zip(&wanted?).enumerate() {
        let (typical, mut sizes) = (wanted.len().min(4096), Vec::new());
        sizes.extend(wanted.iter().filter(|x| x.is_normal()).take(typical).map(|x| x.abs()));
        sizes.sort_by(f32::total_cmp);
        let median = sizes.get(sizes.len() / 2).map_or(1.0, |&size| f64::from(size));
        for (at, (&got, &wanted)) in got.iter().zip(wanted).enumerate() {
            let error = match got == wanted || got.is_nan() && wanted.is_nan() {
                true => 0.0,
                false if !got.is_finite() || !wanted.is_finite() => f64::INFINITY,
                false => (f64::from(got) - f64::from(wanted)).abs() / (f64::from(wanted).abs() + median),
            };
            if error > worst.0 {
                worst = (error, format!("element {at} of result {result} is {got:?}, not {wanted:?}"));
            }
        }
    }
    Ok(worst)
}

/// On the current device: the case's results, and then any gradients.
fn results(case: &Case, dtype: DType) -> Result<Vec<Vec<f32>>> {
    let (device, mut random) = (Device::current(), Random::new(7));
    let mut normal = |shape: &[usize], dtype| {
        Device::cpu().scope(|| random.normal(shape, 0.0, 1.0)?.cast(dtype))?.to_device(&device)
    };
    let inputs = case.shapes.iter().map(|shape| normal(shape, dtype)).collect::<Result<Vec<_>>>()?;
    let mut results = Vec::new();
    if case.gradients {
        let unused = Tensor::scalar(0.0)?;
        let sources: [_; 3] = std::array::from_fn(|index| inputs.get(index).unwrap_or(&unused));
        let (_, gradients) = value_and_grad_of(sources, |sources| {
            results = (case.function)(&sources.map(Tensor::clone))?;
            (&results[0] * normal(results[0].shape(), results[0].dtype())?)?.sum(..)
        })?;
        results.extend(gradients.into_iter().take(inputs.len()));
    } else {
        results = (case.function)(&inputs)?;
    }
    results.iter().map(|result| result.to_device(&Device::cpu())?.cast(DType::F32)?.to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::cases::Function;
    use super::*;

    #[test]
    fn one_element_that_is_off_or_not_a_number_is_noticed() {
        let differing: [Function; 2] = [|x| off_by(x, 0.01), |x| off_by(x, f32::NAN)];
        fn off_by(x: &[Tensor], slip: f32) -> Result<Vec<Tensor>> {
            let slip = if Device::current() == Device::cpu() { 0.0 } else { slip };
            Ok(vec![Tensor::arange(999)?.equal(617)?.select((&x[0] + slip)?, &x[0])?])
        }
        let devices = [Device::from_backend(tinsmith_cpu::Cpu::new(&Default::default())), Device::cpu()];
        for function in differing {
            let case = Case { name: "", shapes: &[&[999]], function, gradients: false };
            let (error, place) = worst_error(&case, DType::F32, &devices).unwrap();
            assert!(error > TYPES[0].1 && place.starts_with("element 617 "), "{error}: {place}");
        }
    }
}
