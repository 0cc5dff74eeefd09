//! One pass through a data set.

use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use tinsmith_tensor::watch::{self, Activity};
use tinsmith_tensor::{Device, Error, ErrorKind, Random, Result, Tensor};

use crate::prefetch::Prefetch;
use crate::ragged::shuffled_order;
use crate::values::Values;
use crate::{Array, Dataset};

/// Some samples, on a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The input, or the first of several.
    pub x: Tensor,
    /// The target, or the first of several.
    pub y: Tensor,
    /// Every input, in the order of [`Dataset::inputs`].
    pub inputs: Vec<Tensor>,
    /// Every target, in the order of [`Dataset::targets`].
    pub targets: Vec<Tensor>,
    /// The weight of each sample's loss, if the data set has weights.
    pub sample_weight: Option<Tensor>,
    /// Internal: the samples in the whole batch, of which this may be one rank's part.
    #[doc(hidden)]
    pub rows: usize,
}

/// The iterator from [`Dataset::batches`]. It ends after its first error.
#[derive(Debug)]
#[must_use]
pub struct Batches {
    /// It picks from the inputs, then the targets, then any weights.
    picker: Picker,
    inputs: usize,
    has_weights: bool,
}

impl Batches {
    #[track_caller]
    pub(crate) fn new(data: &Dataset, batch_size: usize) -> Self {
        let (inputs, weights) = (data.inputs().as_slice(), data.sample_weight());
        let arrays = inputs.iter().chain(data.targets().as_slice()).chain(weights).cloned().collect();
        Self { picker: Picker::new(arrays, batch_size), inputs: inputs.len(), has_weights: weights.is_some() }
    }

    /// Takes the samples in the random order that this seed always gives. Use a new seed for each epoch.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.picker.order = Some(shuffled_order(&self.picker.arrays[0], self.picker.batch_size, seed).into());
        self.picker.feed = None;
        self
    }

    /// Internal: takes only the rows of each batch that `own_rows` picks from their number, as one of several ranks
    /// does. Where there are none, the batch's first sample stands in.
    #[doc(hidden)]
    pub fn part_for(mut self, own_rows: fn(usize) -> Range<usize>) -> Self {
        (self.picker.part.0, self.picker.feed) = (Some(own_rows), None);
        self
    }

    /// Goes on from this batch of the pass, counted from 0, without reading those before it. With the same seed and
    /// batch size, the batches are those that an unbroken pass would have given.
    pub fn start_at(self, batch: usize) -> Self {
        Self { picker: self.picker.start_at(batch), ..self }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let rows = self.picker.batch_size.min(self.picker.left.len());
        Some(self.picker.next()?.map(|mut inputs| {
            let sample_weight = inputs.pop_if(|_| self.has_weights);
            let targets = inputs.split_off(self.inputs);
            Batch { x: inputs[0].clone(), y: targets[0].clone(), inputs, targets, sample_weight, rows }
        }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.picker.size_hint()
    }
}

impl ExactSizeIterator for Batches {}

/// The numbers below `count`, in the order that this seed always gives.
pub(crate) fn permutation(count: usize, seed: u64) -> Vec<usize> {
    let (mut random, mut order) = (Random::new(seed), Vec::from_iter(0..count));
    let mut draws = random.on_host();
    // Written out because `rand` does not promise the same shuffle from one version to the next.
    for last in (1..count).rev() {
        order.swap(last, (draws.next_u64() % (last as u64 + 1)) as usize);
    }
    order
}

/// Takes the same samples from each of some arrays, a batch at a time.
#[derive(Debug)]
pub(crate) struct Picker {
    arrays: Vec<Array>,
    batch_size: usize,
    device: Device,
    /// The places in the order that are still to come.
    left: Range<usize>,
    /// `None` for the data's own order.
    order: Option<Arc<[usize]>>,
    part: Part,
    /// Set up by the first batch.
    feed: Option<Feed>,
    made_at: &'static Location<'static>,
}

/// Which part of each batch is taken, if not all of it.
#[derive(Clone, Copy, Debug)]
struct Part(Option<fn(usize) -> Range<usize>>);

impl Part {
    fn of(self, batch: Range<usize>) -> Range<usize> {
        match self.0.map(|own_rows| own_rows(batch.len())) {
            Some(own) if own.is_empty() => batch.start..batch.start + 1,
            Some(own) => batch.start + own.start..batch.start + own.end,
            None => batch,
        }
    }
}

/// Where the batches come from.
#[derive(Debug)]
struct Feed {
    /// Each array's copy on the device, if it has one.
    resident: Vec<Option<Tensor>>,
    /// The order on the device. Batches differ only in the offset of their slice of it, and so share a plan.
    order: Option<Tensor>,
    /// The other arrays.
    hosted: Vec<Array>,
    /// Their batches, if another thread reads them.
    prefetched: Option<Prefetch<Vec<Values>>>,
}

impl Picker {
    #[track_caller]
    pub fn new(arrays: Vec<Array>, batch_size: usize) -> Self {
        let (left, device, made_at) = (0..arrays.first().map_or(0, Array::len), Device::current(), Location::caller());
        Self { arrays, batch_size, device, left, order: None, part: Part(None), feed: None, made_at }
    }

    pub fn start_at(self, batch: usize) -> Self {
        let left = batch.saturating_mul(self.batch_size).min(self.left.end)..self.left.end;
        Self { left, feed: None, ..self }
    }

    fn start(&self) -> Result<Feed> {
        if self.batch_size == 0 {
            return Err(Error::new(ErrorKind::Argument, "batch_size", "must be at least 1"));
        }
        let resident = self.arrays.iter().map(Array::resident).collect::<Result<Vec<_>>>()?;
        let hosted = self.arrays.iter().zip(&resident).filter(|(_, copy)| copy.is_none());
        let hosted: Vec<_> = hosted.map(|(array, _)| array.clone()).collect();
        let order = self.order.as_ref().filter(|_| hosted.len() < resident.len());
        let order = order.map(|order| Tensor::from_vec(order.to_vec(), [order.len()])).transpose()?;
        // The CPU's kernels keep every core busy, so there a thread that only copied memory would get in their way.
        let prefetched =
            hosted.iter().any(|array| array.is_streamed() || self.device.is_gpu()).then(|| {
                let (order, batch_size, end, part) = (self.order.clone(), self.batch_size, self.left.end, self.part);
                let hosted = hosted.clone();
                Prefetch::start(self.left.clone().step_by(batch_size).map(move |start| {
                    read(&hosted, order.as_deref(), part.of(start..start + batch_size.min(end - start)))
                }))
            });
        Ok(Feed { resident, order, hosted, prefetched: prefetched.transpose()? })
    }

    fn batch(&mut self, places: Range<usize>) -> Result<Vec<Tensor>> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => self.feed.insert(self.start()?),
        };
        let mut hosted = match &mut feed.prefetched {
            Some(prefetched) => prefetched.next()?,
            None => read(&feed.hosted, self.order.as_deref(), places.clone())?,
        };
        let mut pick = |(array, copy): (&Array, &Option<Tensor>)| match (copy, &feed.order) {
            (Some(all), Some(order)) => all.gather(&order.slice(0, places.clone())?, 0),
            (Some(all), None) => all.slice(0, places.clone()),
            (None, _) => {
                let padded = hosted.remove(0).upload(&array.shape_of(places.len()))?;
                let samples = places.clone().map(|place| self.order.as_ref().map_or(place, |order| order[place]));
                if let Some(length) = array.longest(samples) { padded.slice(1, 0..length) } else { Ok(padded) }
            }
        };
        self.arrays.iter().zip(&feed.resident).map(|pair| pair.0.widen(pick(pair)?)).collect()
    }
}

/// Each array's samples at these places in the order.
fn read(arrays: &[Array], order: Option<&[usize]>, places: Range<usize>) -> Result<Vec<Values>> {
    let samples = places.map(|place| order.map_or(place, |order| order[place]));
    arrays.iter().map(|array| array.read_for_upload(samples.clone())).collect()
}

impl Iterator for Picker {
    type Item = Result<Vec<Tensor>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.left.is_empty() {
            return None;
        }
        let _marks = (watch::span(Activity::Input), watch::layer(watch::DATA, self.made_at));
        let places = self.left.start..self.left.start + self.batch_size.min(self.left.len());
        let batch = self.device.clone().scope(|| self.batch(self.part.of(places.clone())));
        self.left.start = if batch.is_ok() { places.end } else { self.left.end };
        Some(batch.map_err(|error| error.at(self.made_at)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let batches =
            if self.batch_size == 0 { self.left.len().min(1) } else { self.left.len().div_ceil(self.batch_size) };
        (batches, Some(batches))
    }
}

impl ExactSizeIterator for Picker {}
