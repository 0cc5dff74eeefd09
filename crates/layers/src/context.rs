//! What a forward pass needs besides its input.

use std::io::{Write, stderr};
use std::sync::Once;

use tinsmith_tensor::record::paused;
use tinsmith_tensor::{DType, Param, Random, Result, Tensor, if_branch_is_taken};

use crate::Precision;
use crate::layer::built;
use crate::seed::inference_stream;

/// The mode of a forward pass, its random stream, the type that it computes in, and where its state writes go.
#[derive(Debug)]
pub struct Context {
    training: bool,
    random: Random,
    compute_dtype: DType,
    writes: Writes,
    /// The sum of the losses that have been added and not taken. As a sum it cannot grow if nobody takes it.
    pub(crate) loss: Option<Tensor>,
    /// Whether the pass only finds the shapes for which to build a model.
    pub(crate) is_trial: bool,
    /// What [`weight`](Self::weight) gives in place of a parameter's value.
    substitute: Option<(Param, Tensor)>,
    /// Where each `Normalization` that is being adapted reports its input.
    pub(crate) adapting: Option<crate::norm::Adapting>,
}

#[derive(Debug)]
enum Writes {
    Immediate,
    Held(Vec<(Param, Tensor)>),
    Discarded,
}

impl Context {
    /// For training: dropout is on. Keep one context for a whole loop, so that each step draws new masks.
    pub fn training(seed: u64) -> Self {
        Self {
            training: true,
            random: Random::new(seed),
            compute_dtype: DType::F32,
            writes: Writes::Immediate,
            loss: None,
            is_trial: false,
            substitute: None,
            adapting: None,
        }
    }

    /// For evaluating and predicting: dropout is off. A layer that draws all the same gets new numbers from each
    /// such context, which follow from [`set_seed`](crate::set_seed).
    pub fn inference() -> Self {
        Self { training: false, random: inference_stream(), ..Self::training(0) }
    }

    /// Sets the type that layers compute in. By default, `f32`.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { compute_dtype: precision.compute_dtype(), ..self }
    }

    /// The type that layers compute in.
    pub fn compute_dtype(&self) -> DType {
        self.compute_dtype
    }

    /// Whether this is a training pass.
    pub fn is_training(&self) -> bool {
        self.training
    }

    /// The stream from which layers draw.
    pub fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    /// A weight's value, in the type that layers compute in. It takes a `&Param`, or the `&Option<Param>` that
    /// [`Layer::set_up`](crate::Layer::set_up) fills; `None` is the error for a layer that has not been built.
    #[track_caller]
    pub fn weight<'a>(&self, weight: impl Into<Option<&'a Param>>) -> Result<Tensor> {
        let weight = built(weight, "weight")?;
        match &self.substitute {
            Some((param, value)) if param == weight => self.cast(value),
            _ => self.cast(&weight.value()),
        }
    }

    /// Internal: as [`weight`](Self::weight), for the right side of a product, which reads some types as they are stored.
    #[doc(hidden)]
    #[track_caller]
    pub fn kernel(&self, weight: &Param) -> Result<Tensor> {
        let value = match &self.substitute {
            Some((param, value)) if param == weight => value.clone(),
            _ => weight.value(),
        };
        if value.dtype().is_quantized() || self.compute_dtype == DType::F32 { Ok(value) } else { self.cast(&value) }
    }

    /// An input, in the type that layers compute in.
    #[track_caller]
    pub fn cast(&self, input: &Tensor) -> Result<Tensor> {
        static SAID: Once = Once::new();
        if self.compute_dtype.is_narrow() && input.device().bytes_of(self.compute_dtype, 1) == 4 {
            SAID.call_once(|| {
                _ = writeln!(
                    stderr(),
                    "note: the {} has no {dtype}, so mixed precision rounds as {dtype} does but saves no memory or time",
                    input.device(),
                    dtype = self.compute_dtype
                );
            });
        }
        input.cast(self.compute_dtype)
    }

    /// Changes a layer's state, such as a moving mean, to what `update` makes of its latest value.
    /// No gradient flows through it.
    ///
    /// The write happens at once, or at the end of [`atomically`](Self::atomically), so no loop can forget it.
    /// In a [`replay`](Self::replay) it does not happen.
    #[track_caller]
    pub fn update_state(&mut self, state: &Param, update: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
        // A write that is held back would otherwise escape a branch of `cond`.
        let next = |latest: &Tensor| paused(|| if_branch_is_taken(update(latest)?, latest));
        match &mut self.writes {
            Writes::Immediate => state.assign(&next(&state.value())?)?,
            Writes::Held(held) => match held.iter_mut().find(|(other, _)| other == state) {
                Some((_, latest)) => *latest = next(latest)?,
                None => held.push((state.clone(), next(&state.value())?)),
            },
            Writes::Discarded => {}
        }
        Ok(())
    }

    /// Adds the sum of a tensor, such as a VAE's KL term, to what [`Layer::penalty`](crate::Layer::penalty) gives next.
    /// `fit` and `evaluate` add that to the loss.
    #[track_caller]
    pub fn add_loss(&mut self, loss: &Tensor) -> Result<()> {
        let loss = loss.cast(DType::F32)?.sum(..)?;
        let loss = if_branch_is_taken(loss.clone(), &loss.zeros_like())?;
        self.loss = Some(self.loss.iter().try_fold(loss, |loss, earlier| earlier + loss)?);
        Ok(())
    }

    /// Holds back state writes until `work`, a forward and backward pass, has succeeded.
    /// A step that fails, or that has a bad label, then leaves the state as it was, and adds no loss.
    #[track_caller]
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if !matches!(self.writes, Writes::Immediate) {
            return work(self);
        }
        // A context of its own, so that a panic in `work` cannot leave this one holding writes back.
        let mut inner = Self { writes: Writes::Held(Vec::new()), ..self.replay() };
        let result = work(&mut inner)?;
        // In place, since a program that is being captured knows this context's stream.
        self.random.set_state(inner.random.state());
        inner.loss.iter().try_for_each(|loss| self.add_loss(loss))?;
        if let Writes::Held(held) = inner.writes {
            for (state, value) in held {
                state.assign(&value)?;
            }
        }
        Ok(result)
    }

    /// Internal: whether [`atomically`](Self::atomically) is holding a write back.
    #[doc(hidden)]
    pub fn is_holding_writes(&self) -> bool {
        matches!(&self.writes, Writes::Held(held) if !held.is_empty())
    }

    /// Runs `work` in another mode or at another precision.
    pub(crate) fn with_settings<T>(
        &mut self,
        training: Option<bool>,
        precision: Option<Precision>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = (self.training, self.compute_dtype);
        self.training = training.unwrap_or(self.training);
        self.compute_dtype = precision.map_or(self.compute_dtype, Precision::compute_dtype);
        let result = work(self);
        (self.training, self.compute_dtype) = before;
        result
    }

    /// Runs `work`, in which layers get `value` for a weight.
    pub(crate) fn with_weight_value<T>(
        &mut self,
        weight: &Param,
        value: Tensor,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.substitute.replace((weight.clone(), value));
        let result = work(self);
        self.substitute = before;
        result
    }

    /// A context that draws what this one will draw next, and writes no state: for computing a pass again.
    #[must_use]
    pub fn replay(&self) -> Self {
        Self {
            random: self.random.clone(),
            writes: Writes::Discarded,
            loss: None,
            substitute: self.substitute.clone(),
            adapting: self.adapting.clone(),
            ..*self
        }
    }
}
