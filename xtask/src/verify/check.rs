//! Runs one case: each device against the reference, and the reference's gradients against finite differences.

use std::hash::{DefaultHasher, Hash, Hasher};

use tinsmith_autograd::value_and_grad_of;
use tinsmith_reference::Reference;
use tinsmith_tensor::{Device, Error, ErrorKind, Result, Tensor};

use super::case::{Case, coarsest_float};
use super::compare::{Measure, compare};
use super::input::{Sample, normal, uniform};
use super::report::Finding;
use super::targets::Target;

const ORDERS: [&str; 3] = ["values", "gradients", "second gradients"];
/// The most inputs of a case that checks gradients.
const MOST_INPUTS: usize = 16;

/// The elements in 256 MiB.
const SURE_TO_FIT: usize = 1 << 26;

/// Small enough that an input rarely crosses a kink, and large enough to leave eight of an `f64`'s digits.
const STEP: f32 = 1.0 / (1 << 24) as f32;
/// Rules have `f32` constants, good to 6e-8. One wrong element among a million gives an error of 1e-3.
const DIFFERENCES_LIMIT: f64 = 2e-6;

pub fn case(case: &Case, targets: &[Target]) -> Vec<Finding> {
    let mut hasher = DefaultHasher::new();
    case.name().hash(&mut hasher);
    let seed = hasher.finish();
    let samples = case.inputs.iter().zip(0..).map(|(input, index)| input.sample(seed ^ index)).collect();
    let run = Run { case, samples, seed };
    let reference = Device::from_backend(Reference::default());
    let coarsest = coarsest_float(&case.inputs);

    let mut findings = Vec::new();
    for (order, what) in ORDERS.iter().enumerate().take(case.order + 1) {
        let mut note = |column, outcome| {
            findings.push(Finding::new(&case.kernel, column, format!("{what} of {}", case.name()), outcome));
        };
        let wanted = match reference.scope(|| run.results(order)) {
            Ok(wanted) if wanted.is_empty() && order > 0 => break,
            Ok(wanted) => wanted,
            Err(error) => {
                note("reference", Err(error.to_string()));
                break;
            }
        };
        if order > 0 && case.differences {
            note("reference", reference.scope(|| run.differences(order)).unwrap_or_else(|e| Err(e.to_string())));
        }
        let measure = match case.measure {
            Measure::Exact | Measure::Relative if order > 0 => Measure::Typical(0.0),
            measure => measure,
        };
        for target in targets.iter().filter(|target| target.runs(case, order)) {
            let got = target.device.scope(|| run.results(order));
            // Past the buffer that every adapter has, a refusal is a right answer too.
            if case.elements() > SURE_TO_FIT && got.as_ref().is_err_and(|error| error.kind() == ErrorKind::Memory) {
                println!("too large for {}: {}", target.name, case.name());
                continue;
            }
            let worst = got.map_err(|error| error.to_string()).and_then(|got| {
                got.iter().zip(&wanted).enumerate().try_fold(0f64, |worst, (index, (got, want))| {
                    let error =
                        compare(got, want, measure, coarsest).map_err(|why| format!("result {index}: {why}"))?;
                    Ok(worst.max(error))
                })
            });
            note(target.name, worst);
        }
    }
    findings
}

/// Queues and flushes the case's work, at each order, on the current device. Its results are not read.
pub fn rehearse(case: &Case) -> Result<()> {
    let run = Run { case, samples: Vec::new(), seed: 0 };
    for order in 0..=case.order {
        let inputs = case.inputs.iter().map(|input| input.zeros().upload()).collect::<Result<Vec<_>>>()?;
        let results = run.evaluate(&inputs, order)?;
        let kept = inputs.into_iter().zip(&case.inputs).filter(|(_, input)| order == 0 && !input.dropped);
        let _held = (results, Vec::from_iter(kept));
        Device::current().flush()?;
    }
    Ok(())
}

struct Run<'a> {
    case: &'a Case,
    samples: Vec<Sample>,
    seed: u64,
}

impl Run<'_> {
    fn upload(&self) -> Result<Vec<Tensor>> {
        self.samples.iter().map(Sample::upload).collect()
    }

    /// The results on the current device, followed by the inputs that were kept, which no kernel may have changed.
    fn results(&self, order: usize) -> Result<Vec<Sample>> {
        let inputs = self.upload()?;
        let mut results = self.evaluate(&inputs, order)?;
        let kept = inputs.into_iter().zip(&self.case.inputs).filter(|(_, input)| order == 0 && !input.dropped);
        results.extend(kept.map(|(tensor, _)| tensor));
        Device::current().flush()?;
        results.iter().map(Sample::read).collect()
    }

    /// Order 0 is the case's function. Each further order is the gradient, for each input of floats, of a weighted
    /// sum of the order before.
    fn evaluate(&self, inputs: &[Tensor], order: usize) -> Result<Vec<Tensor>> {
        if order == 0 {
            let views = inputs.iter().zip(&self.case.inputs).map(|(stored, input)| input.view_of(stored));
            return (self.case.function)(&views.collect::<Result<Vec<_>>>()?);
        }
        let places = float_places(inputs);
        if places.len() > MOST_INPUTS {
            return Err(Error::new(ErrorKind::Argument, "verify", "too many inputs to check gradients"));
        }
        let unused = Tensor::scalar(0.0)?;
        let sources: [_; MOST_INPUTS] = std::array::from_fn(|n| places.get(n).map_or(&unused, |&place| &inputs[place]));
        let mut has_floats = false;
        let (_, gradients) = value_and_grad_of(sources, |sources| {
            let mut inputs = inputs.to_vec();
            places.iter().zip(sources).for_each(|(&place, source)| inputs[place] = source.clone());
            let terms = self.weighted(&inputs, order)?;
            has_floats = !terms.is_empty();
            terms.iter().try_fold(Tensor::scalar(0.0)?, |total, term| total + term.sum(..))
        })?;
        Ok(gradients.into_iter().take(if has_floats { places.len() } else { 0 }).collect())
    }

    /// The floats of the order before, each element with a weight of its own so that a misplaced gradient shows.
    fn weighted(&self, inputs: &[Tensor], order: usize) -> Result<Vec<Tensor>> {
        let results = self.evaluate(inputs, order - 1)?;
        let weigh = |place: usize| {
            let (result, seed) = (&results[place], self.seed ^ ((order << 32) + place) as u64);
            result * normal(result.shape()).of(result.dtype()).sample(seed).upload()
        };
        float_places(&results).into_iter().map(weigh).collect()
    }

    /// Compares each input's gradient with a central difference along a random direction. All the arithmetic is on
    /// the reference device, where it stays in `f64`.
    fn differences(&self, order: usize) -> Result<Result<f64, String>> {
        let inputs = self.upload()?;
        let mut worst = 0f64;
        for (place, gradient) in float_places(&inputs).into_iter().zip(self.evaluate(&inputs, order)?) {
            let direction = uniform(gradient.shape(), 0.5, 1.5).sample(!self.seed ^ place as u64).upload()?;
            let moved = |step: f32| {
                let mut moved = inputs.clone();
                moved[place] = (&inputs[place] + &direction * step)?;
                self.weighted(&moved, order)
            };
            let terms = (gradient * &direction)?;
            let (mut gap, mut squares) = (terms.sum(..)?, terms.square()?.sum(..)?);
            for (after, before) in moved(STEP)?.iter().zip(moved(-STEP)?) {
                let slopes = ((after - before)? / (2.0 * STEP))?;
                gap = (gap - slopes.sum(..))?;
                // Subtracting two values leaves their rounding errors, even where the true slope is zero.
                squares = (squares + slopes.square()?.sum(..) + (after * 0.01)?.square()?.sum(..)?)?;
            }
            let (gap, size) = (gap.item::<f64>()?, squares.sqrt()?.item::<f64>()?);
            let error = if gap == 0.0 { 0.0 } else { gap.abs() / size };
            if error.is_nan() || error > DIFFERENCES_LIMIT {
                let why = format!("input {place} differs from finite differences by {error:.1e} of {size:.1e}");
                return Ok(Err(format!("{why} (limit {DIFFERENCES_LIMIT:e})")));
            }
            worst = worst.max(error);
        }
        Ok(Ok(worst))
    }
}

fn float_places(tensors: &[Tensor]) -> Vec<usize> {
    (0..tensors.len()).filter(|&place| tensors[place].dtype().is_float()).collect()
}

#[cfg(test)]
mod tests {
    use tinsmith_autograd::custom_gradient;

    use super::super::case::Cases;
    use super::*;

    #[test]
    fn finite_differences_catch_one_wrong_element_of_a_gradient() {
        for (slip, passes) in [(0.0, true), (0.05, false)] {
            let mut cases = Cases::default();
            cases.add("doubling", [normal([1000])], move |[x]| {
                let slope = (Tensor::arange(1000)?.equal(617)? * slip)? + 2.0;
                custom_gradient([x], |[x]| x * 2.0, move |gradient, _, _| Ok([(gradient * &slope)?]))
            });
            let findings = case(&cases.0[0], &[]);
            assert_eq!(findings.iter().map(|finding| finding.outcome.is_ok()).collect::<Vec<_>>(), [passes]);
        }
    }
}
