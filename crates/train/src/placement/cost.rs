//! What a step is likely to take on each device, without running it.

use std::cell::Cell;
use std::num::NonZero;
use std::rc::Rc;

use tinsmith_data::Arrays;
use tinsmith_layers::{Context, Layer};
use tinsmith_tensor::record::{Call, Conv, Direction, paused};
use tinsmith_tensor::watch::{Level, Line, Watcher, watching};
use tinsmith_tensor::{Device, Error, ErrorKind, Module, Result, Tensor};

/// Enough samples to learn the cost of one from.
const TRIAL_SAMPLES: usize = 2;
/// A kernel does about this many of the recorded operations.
const OPERATIONS_PER_KERNEL: f64 = 4.0;

/// The work of one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub operations: f64,
    /// Of products and convolutions.
    pub flops: f64,
    /// Those that pass through memory.
    pub elements: f64,
    /// The numbers that a move must carry.
    pub weights: f64,
    /// Whether it writes to the model even in inference, which it could not do to a copy of the weights.
    pub writes_state: bool,
}

/// A device, in seconds for each of a [`Cost`]'s units.
pub(super) struct Speed {
    step: f64,
    kernel: f64,
    flop: f64,
    element: f64,
}

/// A strong card. A GPU is tried if this one would repay it.
pub(super) const FAST_GPU: Speed = Speed { step: 50e-6, kernel: 2e-6, flop: 1.0 / 10e12, element: 1.0 / 100e9 };
/// A laptop's GPU. Where nothing is timed, a GPU is taken if this one would repay it.
pub(super) const MODEST_GPU: Speed = Speed { step: 150e-6, kernel: 10e-6, flop: 1.0 / 1.5e12, element: 1.0 / 10e9 };

impl Speed {
    /// Cores beyond the first few add less and less.
    pub fn cpu() -> Self {
        let cores = (std::thread::available_parallelism().map_or(1, NonZero::get) as f64).powf(0.7);
        Self { step: 20e-6, kernel: 3e-6, flop: 1.0 / (50e9 * cores), element: 1.0 / (2e9 * cores) }
    }

    pub fn seconds(&self, cost: &Cost) -> f64 {
        self.step + self.kernel * cost.kernels() + self.flop * cost.flops + self.element * cost.elements
    }
}

impl Cost {
    /// A forward pass, counted from one that is recorded and never run.
    pub(crate) fn of_model(model: &dyn Layer, inputs: &Arrays, batch_size: usize) -> Self {
        let batch_size = batch_size.min(inputs.samples());
        // A stateful layer takes batches of one size alone. If neither will do, the first real step says why.
        let counted = [TRIAL_SAMPLES.min(batch_size), batch_size].into_iter().find_map(|samples| {
            let Self { operations, flops, elements, writes_state, .. } = Self::count(model, inputs, samples)?;
            let (scale, weights) = (batch_size as f64 / samples.max(1) as f64, count_weights(model));
            let (flops, elements) = (flops * scale, elements * scale / OPERATIONS_PER_KERNEL);
            Some(Self { operations, flops, elements, weights, writes_state })
        });
        counted.unwrap_or_else(|| Self::of_weights(model, inputs, batch_size))
    }

    fn count(model: &dyn Layer, inputs: &Arrays, samples: usize) -> Option<Self> {
        let (counter, mut cost) = (Rc::new(Counter::default()), None);
        _ = Context::inference().atomically(|context| {
            let few = inputs.as_slice().iter().map(|array| array.first(samples)).collect::<Result<Vec<_>>>()?;
            paused(|| watching(Level::Calls, counter.clone(), || model.forward_all(&few, context)))?;
            cost = Some(Self { writes_state: context.is_holding_writes(), ..counter.0.get() });
            Err::<(), _>(Error::new(ErrorKind::Argument, "trial", "its writes are not wanted"))
        });
        Device::current().flush().ok().and(cost)
    }

    /// A forward pass of code that cannot be run for nothing, guessed from the shapes of its weights and inputs.
    pub(crate) fn of_weights(model: &dyn Module, inputs: &Arrays, batch_size: usize) -> Self {
        let sample = inputs.as_slice().first().map_or(&[][..], |array| &array.shape()[1..]);
        let (samples, params) = (batch_size.min(inputs.samples()) as f64, model.params());
        // A convolution's kernel meets about a quarter of an image's positions, after strides and pooling.
        let positions = (sample.iter().take(2).product::<usize>() as f64 / 4.0).max(1.0);
        let uses = |weight: Tensor| weight.size() as f64 * if weight.rank() > 2 { positions } else { 1.0 };
        let flops = 2.0 * samples * params.iter().map(|param| uses(param.value())).sum::<f64>();
        Self {
            operations: 3.0 * params.len() as f64,
            flops,
            elements: 0.0,
            weights: count_weights(model),
            writes_state: false,
        }
    }

    /// With the backward pass and the update.
    pub fn of_training(self) -> Self {
        let Self { operations, flops, elements, weights, .. } = self;
        Self {
            operations: 3.0 * operations,
            flops: 3.0 * flops,
            elements: 3.0 * (elements + weights),
            weights,
            writes_state: false,
        }
    }

    pub fn kernels(&self) -> f64 {
        self.operations / OPERATIONS_PER_KERNEL
    }
}

fn count_weights(model: &dyn Module) -> f64 {
    model.params().iter().map(|param| param.value().size() as f64).sum()
}

#[derive(Default)]
struct Counter(Cell<Cost>);

impl Watcher for Counter {
    fn call(&self, call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor], _: Line) {
        let size = outputs.first().map_or(0, Tensor::size) as f64;
        let axis = |input: usize, axis: isize| inputs.get(input).and_then(|x| x.dim(axis).ok()).unwrap_or(1) as f64;
        let products = match call {
            Call::Identity | Call::Detach | Call::Reshape | Call::Permute(_) | Call::Slice { .. } | Call::Split(_) => {
                return;
            }
            Call::Matmul => size * axis(0, -1),
            Call::Conv(_, conv) => conv.matrix(Direction::Response)[0] as f64 * filter_size(conv),
            Call::Attention(_) => 2.0 * size * axis(1, 1),
            Call::Recurrence(_) => size * axis(1, 1),
            // A recomputed block shows only its inputs. Each of its weights meets each row of its result.
            Call::Recomputed(_) => {
                let rows = size / outputs.first().and_then(|y| y.dim(-1).ok()).unwrap_or(1).max(1) as f64;
                rows * inputs.iter().map(|x| x.size() as f64).filter(|&other| other != size).sum::<f64>()
            }
            _ => 0.0,
        };
        self.0.update(|cost| Cost {
            operations: cost.operations + 1.0,
            flops: cost.flops + 2.0 * products,
            elements: cost.elements + size,
            ..cost
        });
    }
}

fn filter_size(conv: &Conv) -> f64 {
    conv.matrix(Direction::Filter).iter().product::<usize>() as f64
}
