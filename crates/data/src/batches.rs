//! One pass through a data set.

use std::ops::Range;
use std::panic::Location;

use tinsmith_tensor::{Device, Error, ErrorKind, Random, Result, Tensor};

use crate::{Array, Dataset};

/// Some samples, on a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The inputs.
    pub x: Tensor,
    /// The targets.
    pub y: Tensor,
    /// The weight of each sample's loss, if the data set has weights.
    pub sample_weight: Option<Tensor>,
}

/// The iterator from [`Dataset::batches`]. It ends after its first error.
#[derive(Debug)]
#[must_use]
pub struct Batches {
    data: Dataset,
    batch_size: usize,
    device: Device,
    /// The places in the order that are still to come.
    left: Range<usize>,
    /// `None` for the data's own order.
    order: Option<Vec<usize>>,
    /// The order on the device. Batches differ only in the offset of their slice of it, and so share a plan.
    uploaded_order: Option<Tensor>,
    made_at: &'static Location<'static>,
}

impl Batches {
    #[track_caller]
    pub(crate) fn new(data: Dataset, batch_size: usize) -> Self {
        let (left, device, made_at) = (0..data.len(), Device::current(), Location::caller());
        Self { data, batch_size, device, left, order: None, uploaded_order: None, made_at }
    }

    /// Takes the samples in the random order that this seed always gives. Use a new seed for each epoch.
    pub fn shuffle(mut self, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let order = self.order.get_or_insert_with(|| (0..self.data.len()).collect());
        let order = &mut order[self.left.clone()];
        // Written out because `rand` does not promise the same shuffle from one version to the next.
        for last in (1..order.len()).rev() {
            order.swap(last, (random.next_u64() % (last as u64 + 1)) as usize);
        }
        Self { uploaded_order: None, ..self }
    }

    fn batch(&mut self, places: Range<usize>) -> Result<Batch> {
        if self.batch_size == 0 {
            return Err(Error::new(ErrorKind::Argument, "batch_size", "must be at least 1"));
        }
        let mut pick = |array: &Array| {
            let Some(order) = &self.order else { return array.rows(places.clone()) };
            let Some(all) = array.resident()? else { return array.upload(order[places.clone()].iter().copied()) };
            let uploaded = match &self.uploaded_order {
                Some(uploaded) => uploaded,
                None => self.uploaded_order.insert(Tensor::from_vec(order.clone(), [order.len()])?),
            };
            all.gather(&uploaded.slice(0, places.clone())?, 0)
        };
        let (x, y) = (pick(self.data.x())?, pick(self.data.y())?);
        Ok(Batch { x, y, sample_weight: self.data.sample_weight.as_ref().map(pick).transpose()? })
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if self.left.is_empty() {
            return None;
        }
        let places = self.left.start..self.left.start + self.batch_size.min(self.left.len());
        let batch = self.device.clone().scope(|| self.batch(places.clone()));
        self.left.start = if batch.is_ok() { places.end } else { self.left.end };
        Some(batch.map_err(|error| error.at(self.made_at)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let batches =
            if self.batch_size == 0 { self.left.len().min(1) } else { self.left.len().div_ceil(self.batch_size) };
        (batches, Some(batches))
    }
}

impl ExactSizeIterator for Batches {}
