//! Refusing targets for which a loss or a metric would give a number that means nothing.

use std::sync::{Mutex, PoisonError};

use tinsmith_data::Dataset;
use tinsmith_layers::Targets;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

pub(crate) const VALIDATION: &str = "validation data";

/// What one loss or metric asks of one of the data's targets.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Demand {
    /// The target's number among the data's.
    pub target: usize,
    pub range: Targets,
    /// A label that the output's loss leaves out, and so every metric too.
    pub ignored: Option<i32>,
}

impl Demand {
    fn test(self) -> impl FnMut(f64) -> bool {
        let mut is_wrong = self.range.test();
        move |value| self.ignored.map(f64::from) != Some(value) && is_wrong(value)
    }

    fn error(self, subject: &str, user: &str, value: f64) -> Error {
        let kind = if matches!(self.range, Targets::Classes { .. }) { ErrorKind::Index } else { ErrorKind::Data };
        let value = if f64::from(value as f32) == value { (value as f32).to_string() } else { value.to_string() };
        Error::new(kind, subject, format!("its target is {value}, but {user} takes {}", self.range))
    }
}

/// The first wrong target: its data set, its sample and its value.
type Fault = (usize, usize, f64);

/// What each demand has found, so that the data is read once for it.
#[derive(Default)]
pub(crate) struct Checks(Mutex<Vec<(Demand, Option<Fault>)>>);

impl Checks {
    /// Checks all of the data, on behalf of a `user` such as "the loss". If there are masks or weights, a wrong target
    /// may be one that does not count, such as -1 for padding, so then this batch's are looked at one by one.
    pub fn check(
        &self,
        (demand, user): (Demand, impl FnOnce() -> String),
        data: &[Dataset],
        targets: &Tensor,
        mask_and_weights: [Option<&Tensor>; 2],
    ) -> Result<()> {
        let Some((set, sample, value)) = self.first_fault(demand, data)? else { return Ok(()) };
        if mask_and_weights.iter().all(Option::is_none) {
            let error = demand.error(&format!("sample {sample}"), &user(), value);
            return Err(if set > 0 { error.within(VALIDATION) } else { error });
        }
        let read = |tensor: &Tensor| tensor.cast(DType::F32)?.to_vec::<f64>();
        let (values, mut is_wrong) = (targets.to_vec::<f64>()?, demand.test());
        let factors = mask_and_weights.into_iter().flatten().map(read).collect::<Result<Vec<_>>>()?;
        // Their shapes are the first axes of the targets'.
        let counts = |at: usize| factors.iter().all(|each| each.get(at * each.len() / values.len()) != Some(&0.0));
        match (0..values.len()).find(|&at| counts(at) && is_wrong(values[at])) {
            Some(at) => Err(demand.error("a sample", &user(), values[at])),
            None => Ok(()),
        }
    }

    fn first_fault(&self, demand: Demand, data: &[Dataset]) -> Result<Option<Fault>> {
        if demand.range == Targets::Any {
            return Ok(None);
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, fault)) = known.iter().find(|(other, _)| *other == demand) {
            return Ok(fault);
        }
        let mut fault = None;
        for (set, data) in data.iter().enumerate() {
            let (array, mut is_wrong) = (&data.targets().as_slice()[demand.target], demand.test());
            if let Some((at, value)) = array.find(|_, value| is_wrong(value))? {
                fault = Some((set, at / array.shape()[1..].iter().product::<usize>(), value));
                break;
            }
        }
        known.push((demand, fault));
        Ok(fault)
    }
}
