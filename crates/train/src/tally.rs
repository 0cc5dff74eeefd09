//! The running sums of one pass through the data.

use std::fmt;
use std::sync::Arc;

use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use crate::{Metric, Scores};

/// The sums move to the host after this many batches, before `f32` has lost digits that would be printed.
/// It is a count and not a time so that results do not depend on the clock.
const BATCHES_ON_DEVICE: usize = 1024;

/// Where a [`TrainStep`](crate::TrainStep) reports its scores. They are summed on the device, and read rarely.
#[derive(Clone, Default)]
pub struct Tally {
    pub(crate) sums: Vec<Sum>,
    /// The samples in the batch that is being added.
    batch_size: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Sum {
    pub name: String,
    /// `None` for a mean.
    pub metric: Option<Arc<dyn Metric>>,
    pub samples: usize,
    pub on_host: Vec<f64>,
    pub on_device: Option<Tensor>,
}

impl Tally {
    /// Reports one number for this batch, such as a loss. An epoch's score is the mean over its samples.
    #[track_caller]
    pub fn mean(&mut self, name: &str, value: &Tensor) -> Result<()> {
        if value.size() != 1 {
            return Err(Error::new(ErrorKind::Shape, name, format!("a score is one number, not {:?}", value.shape())));
        }
        self.add(name, None, &(value.cast(DType::F32)? * self.batch_size as f32)?)
    }

    /// Reports a metric, such as an accuracy, for this batch. An epoch's score is over all of its samples.
    #[track_caller]
    pub fn metric(
        &mut self,
        metric: impl Metric + 'static,
        predictions: &Tensor,
        targets: &Tensor,
        sample_weight: Option<&Tensor>,
    ) -> Result<()> {
        let metric: Arc<dyn Metric> = Arc::new(metric);
        self.add(metric.name(), Some(&metric), &metric.sums(predictions, targets, sample_weight)?)
    }

    /// Queues the addition of a metric's sums for this batch.
    pub(crate) fn add(&mut self, name: &str, metric: Option<&Arc<dyn Metric>>, part: &Tensor) -> Result<()> {
        let at = self.sums.iter().position(|sum| sum.name == name).unwrap_or_else(|| {
            self.sums.push(Sum { name: name.into(), on_host: vec![0.0; part.size()], ..Sum::default() });
            self.sums.len() - 1
        });
        let sum = &mut self.sums[at];
        // A sum from a checkpoint has none yet.
        sum.metric = sum.metric.take().or_else(|| metric.cloned());
        let earlier = match sum.on_device.take() {
            Some(earlier) => earlier,
            // Stored zeros and not a constant, so that the first batch has the same plan as the rest.
            None => Tensor::from_vec(vec![0f32; part.size()], part.shape())?,
        };
        if earlier.shape() != part.shape() || sum.on_host.len() != part.size() {
            let reason = format!("its sums must have one shape for every batch, but changed to {:?}", part.shape());
            return Err(Error::new(ErrorKind::Shape, name, reason));
        }
        // A rank with no part of the batch has worked on a stand-in.
        sum.on_device = Some(if self.batch_size == 0 { earlier } else { (earlier + part)? });
        sum.samples += self.batch_size;
        Ok(())
    }

    pub(crate) fn begin_batch(&mut self, batch_size: usize) {
        self.batch_size = batch_size;
    }

    /// To be called once the queue has been flushed, with the number of batches so far.
    pub(crate) fn end_batch(&mut self, batches: usize) -> Result<()> {
        if batches.is_multiple_of(BATCHES_ON_DEVICE) { self.settle() } else { Ok(()) }
    }

    /// Moves the sums to the host.
    pub(crate) fn settle(&mut self) -> Result<()> {
        for sum in &mut self.sums {
            (sum.on_host, sum.on_device) = (sum.read()?, None);
        }
        Ok(())
    }

    /// The scores so far. With the queue empty, this changes no result and no plan.
    pub(crate) fn scores(&self) -> Result<Scores> {
        let score = |sum: &Sum| {
            let (sums, samples) = (sum.read()?, sum.samples);
            let mean = || sums.iter().sum::<f64>() / samples.max(1) as f64;
            Ok((sum.name.clone(), sum.metric.as_ref().map_or_else(mean, |metric| metric.score(&sums, samples))))
        };
        Ok(Scores(self.sums.iter().map(score).collect::<Result<_>>()?))
    }
}

impl Sum {
    fn read(&self) -> Result<Vec<f64>> {
        let Some(on_device) = &self.on_device else { return Ok(self.on_host.clone()) };
        Ok(on_device.to_vec::<f64>()?.iter().zip(&self.on_host).map(|(new, old)| new + old).collect())
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sums.iter().map(|sum| &sum.name)).finish()
    }
}
