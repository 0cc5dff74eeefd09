//! Keras's learning rate schedules. Each starts from the optimizer's learning rate.
//!
//! A schedule is worked out on the device from the optimizer's count of steps, so it makes no new plan, and a step
//! that loss scaling skips does not advance it.
//!
//! ```
//! use tinsmith_optim::Adam;
//! use tinsmith_optim::schedules::CosineDecay;
//!
//! // From 0 up to 0.001 in 100 steps, and down again in 900.
//! let adam = Adam::new(0.0).schedule(CosineDecay::new(900).warmup(100, 0.001));
//! ```

use std::f64::consts::PI;

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value, configured};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::rule::{require, require_not_negative};
use crate::stock::require_positive;

/// How the learning rate changes with the steps.
pub trait Schedule: Send + Sync + 'static {
    /// The rate after `step` steps, which is an `f32` of rank 0. `initial` is the optimizer's learning rate.
    fn rate(&self, initial: f64, step: &Tensor) -> Result<Tensor>;

    /// Internal: what Keras would save for a stock schedule.
    #[doc(hidden)]
    fn spec(&self, _initial: f64) -> Result<Spec> {
        let reason =
            "Keras has no such schedule, so a `.keras` file cannot hold it: save the model without its trainer";
        Err(Error::new(ErrorKind::Argument, std::any::type_name::<Self>(), reason))
    }
}

/// A schedule whose `new` takes its number of steps and its other required options, with builders for the rest.
macro_rules! schedule {
    (
        $(#[$doc:meta])*
        $name:ident($steps:ident $(, $required:ident)*) $([$($plain:ident: $plain_type:ty),*])? {
            $($(#[$option_doc:meta])* $option:ident: $type:ty = $default:expr,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $steps: f64,
            $($required: f64,)*
            $($($plain: $plain_type,)*)?
            $($option: $type,)*
        }

        impl $name {
            /// The schedule, with Keras's defaults for the rest.
            pub fn new($steps: usize $(, $required: f64)*) -> Self {
                Self { $steps: $steps as f64, $($required,)* $($($plain: Default::default(),)*)? $($option: $default,)* }
            }

            $(
                $(#[$option_doc])*
                #[doc = concat!("By default, ", stringify!($default), ".")]
                #[must_use]
                pub fn $option(self, $option: $type) -> Self {
                    Self { $option, ..self }
                }
            )*
        }

        configured! {
            $name as concat!("keras.optimizers.schedules.", stringify!($name)),
            from Self::new(1 $(, { let $required = 1.0; $required })*);
            required { $steps $(, $required)* }
            optional { $($($plain,)*)? $($option),* }
        }

        impl Schedule for $name {
            fn rate(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
                require_positive(stringify!($steps), self.$steps)?;
                $(require_not_negative(stringify!($required), self.$required)?;)*
                self.at(initial, step)
            }

            fn spec(&self, initial: f64) -> Result<Spec> {
                Ok(self.to_spec()?.with("initial_learning_rate", &initial)?)
            }
        }
    };
}

schedule! {
    /// Multiplies the rate by `decay_rate` every `decay_steps`.
    ExponentialDecay(decay_steps, decay_rate) {
        /// Whether the rate falls only at the end of each period.
        staircase: bool = false,
    }
}

impl ExponentialDecay {
    fn at(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        power(self.decay_rate, &periods(step, self.decay_steps, self.staircase)?)? * initial
    }
}

schedule! {
    /// Divides the rate by `1 + decay_rate × step / decay_steps`.
    InverseTimeDecay(decay_steps, decay_rate) {
        /// Whether the rate falls only at the end of each period.
        staircase: bool = false,
    }
}

impl InverseTimeDecay {
    fn at(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        initial as f32 / ((periods(step, self.decay_steps, self.staircase)? * self.decay_rate)? + 1.0)?
    }
}

schedule! {
    /// Takes the rate to an end in `decay_steps`, in a straight line by default.
    PolynomialDecay(decay_steps) {
        /// Where it ends.
        end_learning_rate: f64 = 0.0001,
        /// The power of the share of steps that remain.
        power: f64 = 1.0,
        /// Whether the end moves on by `decay_steps` each time that it is passed.
        cycle: bool = false,
    }
}

impl PolynomialDecay {
    fn at(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        require_not_negative("end_learning_rate", self.end_learning_rate)?;
        require_not_negative("power", self.power)?;
        let remaining = if self.cycle {
            let end = ((-periods(&(-step)?, self.decay_steps, true)?)?.maximum(1.0)? * self.decay_steps)?;
            (&end - step)? / end
        } else {
            (self.decay_steps as f32 - step)? / self.decay_steps
        };
        (remaining?.maximum(0.0)?.pow(self.power)? * (initial - self.end_learning_rate))? + self.end_learning_rate
    }
}

schedule! {
    /// Takes the rate down half a cosine wave in `decay_steps`.
    CosineDecay(decay_steps) [warmup_target: Option<f64>, warmup_steps: f64] {
        /// The share of the rate that is left at the end.
        alpha: f64 = 0.0,
    }
}

impl CosineDecay {
    /// First takes the rate to `target` in a straight line. The decay starts from there, after these steps.
    #[must_use]
    pub fn warmup(self, steps: usize, target: f64) -> Self {
        Self { warmup_steps: steps as f64, warmup_target: Some(target), ..self }
    }

    fn at(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        let (peak, warmup) = self.warmup_target.map_or((initial, 0.0), |target| (target, self.warmup_steps));
        require_not_negative("warmup_target", peak)?;
        require_not_negative("warmup_steps", warmup)?;
        let done = ((step - warmup)? / self.decay_steps)?.minimum(1.0)?;
        let decayed = above_floor(wave(&done)?, self.alpha, peak)?;
        if warmup == 0.0 {
            return Ok(decayed);
        }
        step.less(warmup)?.select((step * ((peak - initial) / warmup))? + initial, decayed)
    }
}

schedule! {
    /// A [`CosineDecay`] that starts again each time that it ends.
    CosineDecayRestarts(first_decay_steps) {
        /// How many times longer each decay is than the last.
        t_mul: f64 = 2.0,
        /// How many times higher each decay starts than the last.
        m_mul: f64 = 1.0,
        /// The share of the first rate that is left at the end of each.
        alpha: f64 = 0.0,
    }
}

impl CosineDecayRestarts {
    fn at(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        require("t_mul", self.t_mul, (1.0..1e30).contains(&self.t_mul), "finite and at least 1")?;
        require_not_negative("m_mul", self.m_mul)?;
        let (firsts, growth) = ((step / self.first_decay_steps)?, self.t_mul - 1.0);
        let (restarts, done) = if growth == 0.0 {
            let restarts = periods(step, self.first_decay_steps, true)?;
            (restarts.clone(), (firsts - restarts)?)
        } else {
            // The nudge keeps rounding from making a restart late.
            let restarts = (((&firsts * growth)?.log1p()? / self.t_mul.ln())? + 1e-5)?.floor()?;
            let length = power(self.t_mul, &restarts)?;
            (restarts, ((firsts - (&length - 1.0)? / growth)? / length)?)
        };
        above_floor((wave(&done)? * power(self.m_mul, &restarts))?, self.alpha, initial)
    }
}

/// Changes the rate after given steps.
#[derive(Clone, Debug)]
pub struct PiecewiseConstantDecay {
    boundaries: Vec<usize>,
    later_rates: Vec<f64>,
}

impl PiecewiseConstantDecay {
    /// Each pair is the last step at the rate before, counted from 0, and the rate that follows it.
    pub fn new(changes: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let (boundaries, later_rates) = changes.into_iter().unzip();
        Self { boundaries, later_rates }
    }
}

impl Schedule for PiecewiseConstantDecay {
    fn rate(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        if !self.boundaries.is_sorted() {
            let reason = format!("must be in order, not {:?}", self.boundaries);
            return Err(Error::new(ErrorKind::Argument, "boundaries", reason));
        }
        let mut rate = (step.ones_like() * initial)?;
        for (&boundary, &later) in self.boundaries.iter().zip(&self.later_rates) {
            require_not_negative("values", later)?;
            rate = step.greater(boundary as f32)?.select(later, rate)?;
        }
        Ok(rate)
    }

    fn spec(&self, initial: f64) -> Result<Spec> {
        let spec =
            Spec::new("keras.optimizers.schedules.PiecewiseConstantDecay").with("boundaries", &self.boundaries)?;
        Ok(spec.with("values", &[&[initial], &self.later_rates[..]].concat())?)
    }
}

/// A schedule of Keras's, and the rate that it starts from.
pub(crate) fn from_value(value: &Value) -> Result<(f64, Box<dyn Schedule>)> {
    fn read<S: Schedule + Configured>(config: &mut Config<'_>) -> Result<(f64, Box<dyn Schedule>)> {
        Ok((config.take("initial_learning_rate")?, Box::new(S::from_config(config)?)))
    }
    let spec = Spec::from_value(value)?;
    spec.read(|config| {
        config.harmless("name");
        match spec.class_name() {
            "CosineDecay" => read::<CosineDecay>(config),
            "CosineDecayRestarts" => read::<CosineDecayRestarts>(config),
            "ExponentialDecay" => read::<ExponentialDecay>(config),
            "InverseTimeDecay" => read::<InverseTimeDecay>(config),
            "PolynomialDecay" => read::<PolynomialDecay>(config),
            "PiecewiseConstantDecay" => read_pieces(config),
            _ => Err(spec.unsupported("schedule").into()),
        }
    })
}

fn read_pieces(config: &mut Config<'_>) -> Result<(f64, Box<dyn Schedule>)> {
    let (boundaries, values): (Vec<usize>, Vec<f64>) = (config.take("boundaries")?, config.take("values")?);
    match &values[..] {
        [first, later @ ..] if later.len() == boundaries.len() => {
            Ok((*first, Box::new(PiecewiseConstantDecay { boundaries, later_rates: later.to_vec() })))
        }
        _ => Err(config.error("values", "there must be one more than there are boundaries").into()),
    }
}

/// `step / length`, rounded down if it must be `whole`.
fn periods(step: &Tensor, length: f64, whole: bool) -> Result<Tensor> {
    let periods = (step / length)?;
    if !whole {
        return Ok(periods);
    }
    // A GPU's quotient may fall just short of a whole number, but its products are exact.
    let nearest = periods.round()?;
    &nearest - (&nearest * length)?.greater(step)
}

fn power(base: f64, exponent: &Tensor) -> Result<Tensor> {
    (exponent * base.ln().max(-1e30))?.exp()
}

/// From 1 at 0 down to 0 at 1. A GPU's cosine may dip under -1.
fn wave(done: &Tensor) -> Result<Tensor> {
    (((done * PI)?.cos()? + 1.0)? * 0.5)?.maximum(0.0)
}

/// The rate that is `share` of the way up from `alpha × peak` to `peak`.
fn above_floor(share: Tensor, alpha: f64, peak: f64) -> Result<Tensor> {
    require_not_negative("alpha", alpha)?;
    (share * ((1.0 - alpha) * peak))? + alpha * peak
}
