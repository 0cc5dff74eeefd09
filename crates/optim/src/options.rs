//! What any optimizer can do around its rule: clip, accumulate and average. An option that is off records nothing.

use tinsmith_formats::{Config, Spec};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::rule::require;
use crate::schedules::Schedule;
use crate::stock::{norm, require_positive, require_share};
use crate::{Optimizer, Rule};

pub(crate) struct Options {
    pub schedule: Option<Box<dyn Schedule>>,
    clipnorm: Option<f64>,
    clipvalue: Option<f64>,
    global_clipnorm: Option<f64>,
    pub use_ema: bool,
    ema_momentum: f64,
    ema_overwrite_frequency: Option<usize>,
    pub gradient_accumulation_steps: Option<usize>,
    /// The period and the slow step's size.
    pub lookahead: Option<(usize, f64)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            schedule: None,
            clipnorm: None,
            clipvalue: None,
            global_clipnorm: None,
            use_ema: false,
            ema_momentum: 0.99,
            ema_overwrite_frequency: None,
            gradient_accumulation_steps: None,
            lookahead: None,
        }
    }
}

impl<R: Rule> Optimizer<R> {
    /// Makes the learning rate follow a [schedule](crate::schedules), from the rate that the optimizer was given.
    #[must_use]
    pub fn schedule(mut self, schedule: impl Schedule) -> Self {
        self.options.schedule = Some(Box::new(schedule));
        self
    }

    /// Shortens each weight's gradient to at most this length. Only one kind of clipping may be set.
    #[must_use]
    pub fn clipnorm(mut self, length: f64) -> Self {
        self.options.clipnorm = Some(length);
        self
    }

    /// Shortens all the gradients alike, to at most this length together.
    #[must_use]
    pub fn global_clipnorm(mut self, length: f64) -> Self {
        self.options.global_clipnorm = Some(length);
        self
    }

    /// Keeps each element of a gradient within this distance of 0.
    #[must_use]
    pub fn clipvalue(mut self, bound: f64) -> Self {
        self.options.clipvalue = Some(bound);
        self
    }

    /// Keeps a moving average of each weight, of which `momentum` remains at each step. Keras's default is 0.99.
    /// [`finalize`](Self::finalize) puts the averages in the weights' place, as `fit` does when it ends.
    #[doc(alias = "use_ema")]
    #[must_use]
    pub fn ema(mut self, momentum: f64) -> Self {
        (self.options.use_ema, self.options.ema_momentum) = (true, momentum);
        self
    }

    /// With [`ema`](Self::ema), also puts the averages in the weights' place after every so many updates.
    #[must_use]
    pub fn ema_overwrite_frequency(mut self, updates: usize) -> Self {
        self.options.ema_overwrite_frequency = Some(updates);
        self
    }

    /// Changes the weights only at every so many steps, by the mean of their gradients.
    /// As in Keras, a schedule still counts every step.
    #[must_use]
    pub fn gradient_accumulation_steps(mut self, steps: usize) -> Self {
        self.options.gradient_accumulation_steps = (steps != 1).then_some(steps);
        self
    }

    /// After every `sync_period` updates, keeps only `slow_step_size` of the way that they went. TensorFlow Addons'
    /// defaults are 6 and 0.5. Keras 3 has no such option, so a `.keras` file cannot hold it.
    #[doc(alias = "Lookahead")]
    #[must_use]
    pub fn lookahead(mut self, sync_period: usize, slow_step_size: f64) -> Self {
        self.options.lookahead = Some((sync_period, slow_step_size));
        self
    }
}

impl Options {
    pub fn check(&self) -> Result<()> {
        let clips =
            [("clipnorm", self.clipnorm), ("clipvalue", self.clipvalue), ("global_clipnorm", self.global_clipnorm)];
        for (at, (name, bound)) in clips.into_iter().filter_map(|(name, bound)| Some((name, bound?))).enumerate() {
            require_positive(name, bound)?;
            if at > 0 {
                return Err(Error::new(ErrorKind::Argument, name, "must be the only kind of clipping"));
            }
        }
        let counts = [
            ("ema_overwrite_frequency", self.ema_overwrite_frequency),
            ("gradient_accumulation_steps", self.gradient_accumulation_steps),
            ("sync_period", self.lookahead.map(|(period, _)| period)),
        ];
        for (name, count) in counts.map(|(name, count)| (name, count.unwrap_or(1))) {
            require(name, count as f64, (1..=i32::MAX as usize).contains(&count), "from 1 to 2³¹ - 1")?;
        }
        require_share("ema_momentum", self.ema_momentum)?;
        self.lookahead.map_or(Ok(()), |(_, size)| require_share("slow_step_size", size))
    }

    /// What `global_clipnorm` multiplies the gradients by. They are not asked for unless it is set.
    pub fn global_factor(&self, gradients: impl Iterator<Item = Result<Tensor>>) -> Result<Option<Tensor>> {
        let Some(length) = self.global_clipnorm else { return Ok(None) };
        let squares = gradients.map(|gradient| gradient?.square()?.sum(..)).collect::<Result<Vec<_>>>()?;
        shrink(&Tensor::stack(squares, 0)?.sum(..)?.sqrt()?, length).map(Some)
    }

    pub fn clipped(&self, gradient: Tensor, global_factor: Option<&Tensor>) -> Result<Tensor> {
        match (self.clipnorm, self.clipvalue, global_factor) {
            (Some(length), ..) => &gradient * shrink(&norm(&gradient)?, length),
            (_, Some(bound), _) => gradient.clip(-bound, bound),
            (.., Some(factor)) => gradient * factor,
            _ => Ok(gradient),
        }
    }

    /// The next slow weight and the next weight, in update `number`.
    pub fn looked_ahead(&self, number: &Tensor, slow: Tensor, weight: Tensor) -> Result<(Tensor, Tensor)> {
        let Some((period, size)) = self.lookahead else { return Ok((slow, weight)) };
        let (is_due, met) = (is_multiple(number, period)?, (&slow + (&weight - &slow)? * size)?);
        Ok((is_due.select(&met, slow)?, is_due.select(&met, weight)?))
    }

    /// The next average and the next weight, in update `number`. The first average is the weight itself.
    pub fn averaged(&self, number: &Tensor, average: Tensor, weight: Tensor) -> Result<(Tensor, Tensor)> {
        let average = number.equal(1)?.select(&weight, &weight + (average - &weight)? * self.ema_momentum)?;
        let weight = match self.ema_overwrite_frequency {
            Some(period) => is_multiple(number, period)?.select(&average, weight)?,
            None => weight,
        };
        Ok((average, weight))
    }

    pub fn read(&mut self, config: &mut Config<'_>) -> Result<()> {
        // In Keras, 0 turns each of these off.
        let mut bound = |option| config.optional::<f64>(option).map(|bound| bound.filter(|&bound| bound != 0.0));
        (self.clipnorm, self.clipvalue) = (bound("clipnorm")?, bound("clipvalue")?);
        self.global_clipnorm = bound("global_clipnorm")?;
        let mut count = |option| config.optional::<usize>(option).map(|count| count.filter(|&count| count != 0));
        self.ema_overwrite_frequency = count("ema_overwrite_frequency")?;
        self.gradient_accumulation_steps = count("gradient_accumulation_steps")?;
        config.update("use_ema", &mut self.use_ema)?;
        config.update("ema_momentum", &mut self.ema_momentum)?;
        self.check()
    }

    pub fn write(&self, spec: Spec) -> Result<Spec> {
        if self.lookahead.is_some() {
            let reason =
                "Keras has no such option, so a `.keras` file cannot hold it: save the model without its trainer";
            return Err(Error::new(ErrorKind::Argument, "lookahead", reason));
        }
        Ok(spec
            .with("clipnorm", &self.clipnorm)?
            .with("clipvalue", &self.clipvalue)?
            .with("global_clipnorm", &self.global_clipnorm)?
            .with("use_ema", &self.use_ema)?
            .with("ema_momentum", &self.ema_momentum)?
            .with("ema_overwrite_frequency", &self.ema_overwrite_frequency)?
            .with("gradient_accumulation_steps", &self.gradient_accumulation_steps)?)
    }
}

/// The factor that takes a length down to at most `most`.
fn shrink(length: &Tensor, most: f64) -> Result<Tensor> {
    most as f32 / length.maximum(most)?
}

pub(crate) fn is_multiple(count: &Tensor, period: usize) -> Result<Tensor> {
    (count % period as i32)?.equal(0)
}
