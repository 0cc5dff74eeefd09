//! The running sums of one pass through the data.

use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::{Metric, Scores};

/// The sums move to the host after this many batches, before `f32` has lost digits that would be printed.
/// It is a count and not a time so that results do not depend on the clock.
const BATCHES_ON_DEVICE: usize = 1024;

pub(crate) struct Tally<'a> {
    metrics: &'a [Box<dyn Metric>],
    /// The loss's, and then each metric's.
    sums: Vec<Sum>,
    batches: usize,
    samples: usize,
}

#[derive(Default)]
struct Sum {
    on_host: Vec<f64>,
    on_device: Option<Tensor>,
}

impl<'a> Tally<'a> {
    pub fn new(metrics: &'a [Box<dyn Metric>]) -> Self {
        Self { metrics, sums: (0..=metrics.len()).map(|_| Sum::default()).collect(), batches: 0, samples: 0 }
    }

    /// Queues the additions for one batch.
    pub fn add(&mut self, loss: &Tensor, predictions: &Tensor, targets: &Tensor) -> Result<()> {
        let samples = targets.dim(0)?;
        self.sums[0].add(&(loss * samples as f32)?)?;
        for (sum, metric) in self.sums[1..].iter_mut().zip(self.metrics) {
            sum.add(&metric.sums(predictions, targets)?)?;
        }
        (self.batches, self.samples) = (self.batches + 1, self.samples + samples);
        Ok(())
    }

    /// To be called after each batch, once the queue has been flushed.
    pub fn settle(&mut self) -> Result<()> {
        if self.batches.is_multiple_of(BATCHES_ON_DEVICE) {
            for sum in &mut self.sums {
                *sum = Sum { on_host: sum.read()?, on_device: None };
            }
        }
        Ok(())
    }

    /// The scores so far. With the queue empty, this changes no result and no plan.
    pub fn scores(&self) -> Result<Scores> {
        let mut scores = vec![("loss".to_owned(), self.sums[0].read()?.iter().sum::<f64>() / self.samples as f64)];
        for (sum, metric) in self.sums[1..].iter().zip(self.metrics) {
            scores.push((metric.name().to_owned(), metric.score(&sum.read()?, self.samples)));
        }
        Ok(Scores(scores))
    }
}

impl Sum {
    fn add(&mut self, part: &Tensor) -> Result<()> {
        let earlier = match self.on_device.take() {
            Some(earlier) => earlier,
            // Stored zeros and not a constant, so that the first batch has the same plan as the rest.
            None => Tensor::from_vec(vec![0f32; part.size()], part.shape())?,
        };
        if self.on_host.is_empty() {
            self.on_host = vec![0.0; part.size()];
        }
        if earlier.shape() != part.shape() || self.on_host.len() != part.size() {
            let reason = format!("its sums must have one shape for every batch, but changed to {:?}", part.shape());
            return Err(Error::new(ErrorKind::Shape, "metric", reason));
        }
        self.on_device = Some((earlier + part)?);
        Ok(())
    }

    fn read(&self) -> Result<Vec<f64>> {
        let Some(on_device) = &self.on_device else { return Ok(self.on_host.clone()) };
        Ok(on_device.to_vec::<f64>()?.iter().zip(&self.on_host).map(|(new, old)| new + old).collect())
    }
}
