//! Gamma, beta, binomial and categorical draws, made from uniform and normal ones.
//!
//! Nothing here reads a value, so a method of rejection makes a fixed number of tries and keeps the first that is
//! accepted. There are enough that all fail for fewer than one draw in ten million, which then gives a central value.

use crate::ops::{INFER, stirling_remainder};
use crate::tensor::Data;
use crate::{DType, Error, ErrorKind, Keep, Operand, Random, Result, Tensor};

/// Each is accepted with a probability of at least 0.95.
const GAMMA_TRIES: usize = 6;
/// Each is accepted with a probability of at least 0.7.
const BINOMIAL_TRIES: usize = 14;
/// Below this mean a binomial draw is looked up among the first [`BINOMIAL_OUTCOMES`], which leave out 10⁻¹².
const SMALL_MEAN: f32 = 10.0;
const BINOMIAL_OUTCOMES: usize = 40;
/// Among more classes than this, a group of them is drawn first.
const GROUP: usize = 32;

/// The values that a distribution's parameter may have.
#[derive(Clone, Copy)]
struct Domain {
    words: &'static str,
    low: f32,
    high: f32,
    is_whole: bool,
}

const POSITIVE: Domain =
    Domain { words: "positive and finite", low: f32::MIN_POSITIVE, high: f32::MAX, is_whole: false };
const PROBABILITY: Domain = Domain { words: "from 0 to 1", low: 0.0, high: 1.0, is_whole: false };
const COUNT: Domain = Domain { words: "a whole number from 0 to 2²⁴", low: 0.0, high: 16_777_216.0, is_whole: true };

impl Random {
    /// `f32`s from the gamma distribution of scale 1 and shape `alpha`, a number or a tensor that broadcasts to `shape`.
    ///
    /// A number that is not positive is an error, and such an element of a tensor gives NaN.
    /// No gradient flows to the parameters of any distribution.
    #[track_caller]
    pub fn gamma(&mut self, shape: impl AsRef<[usize]>, alpha: impl Operand) -> Result<Tensor> {
        let shape = shape.as_ref();
        let alpha = parameter("gamma", "alpha", alpha, shape, POSITIVE)?;
        let (draw, log_factor) = self.gamma_factors(shape, &alpha)?;
        draw * log_factor.exp()
    }

    /// `f32`s from the beta distribution. Its parameters are given as for [`gamma`](Self::gamma).
    #[track_caller]
    pub fn beta(&mut self, shape: impl AsRef<[usize]>, alpha: impl Operand, beta: impl Operand) -> Result<Tensor> {
        let shape = shape.as_ref();
        let alpha = parameter("beta", "alpha", alpha, shape, POSITIVE)?;
        let beta = parameter("beta", "beta", beta, shape, POSITIVE)?;
        let ((a, log_a), (b, log_b)) = (self.gamma_factors(shape, &alpha)?, self.gamma_factors(shape, &beta)?);
        // One gamma draw's share of the sum of two, by logarithms, since both may underflow.
        ((a / b)?.log()? + (log_a - log_b))?.sigmoid()
    }

    /// The number of successes in `count` trials of the given probability, as `f32`s. `count` is at most 2²⁴.
    /// The parameters are given as for [`gamma`](Self::gamma).
    #[track_caller]
    pub fn binomial(
        &mut self,
        shape: impl AsRef<[usize]>,
        count: impl Operand,
        probability: impl Operand,
    ) -> Result<Tensor> {
        let shape = shape.as_ref();
        let count = parameter("binomial", "the count", count, shape, COUNT)?;
        let probability = parameter("binomial", "the probability", probability, shape, PROBABILITY)?;
        // Both methods count the rarer outcome.
        let rarer = probability.minimum(1.0 - &probability)?;
        let (n, p) = (count.expand_dims(-1)?, rarer.expand_dims(-1)?);
        let (few, many) = (self.binomial_by_inversion(shape, &n, &p)?, self.binomial_by_rejection(shape, &n, &p)?);
        let drawn = (&count * rarer)?.less(SMALL_MEAN)?.select(few, many)?;
        probability.greater(0.5)?.select(count - &drawn, &drawn)
    }

    /// For logits `[.., classes]`, `samples` classes drawn from each row's softmax, as `i32`s `[.., samples]`.
    ///
    /// A class whose logit is minus infinity is never drawn. A row with a NaN, plus infinity or no finite logit is an
    /// error at the next read.
    #[track_caller]
    pub fn categorical(&mut self, logits: &Tensor, samples: usize) -> Result<Tensor> {
        let name = "categorical";
        let Some((&classes @ 1.., rows)) = logits.shape().split_last() else {
            return Err(logits.misfit(name, "the logits need a last axis of at least one class"));
        };
        let weights = logits.stop_gradient().cast(DType::F32)?.reshape([INFER, classes])?.softmax(1)?;
        let drawn = self.classes_by_weight(&weights, samples)?;
        let noun = "a row of logits has no softmax (it holds NaN or +inf, or only -inf), so class";
        let drawn = weights.slice(1, ..1)?.is_nan()?.select(-1, drawn)?.in_range(name, noun, classes)?;
        drawn.reshape([rows, &[samples]].concat())
    }

    /// From `[rows, classes]` to `[rows, samples]`. Unlike a search in running sums, it loses no small weight.
    #[track_caller]
    fn classes_by_weight(&mut self, weights: &Tensor, samples: usize) -> Result<Tensor> {
        let (rows, classes) = (weights.dim(0)?, weights.dim(1)?);
        let (first, candidates) = if classes <= GROUP {
            (weights.constant(0, DType::I32, &[]), weights.expand_dims(1)?)
        } else {
            let count = classes.div_ceil(GROUP);
            let groups = weights.pad([(0, 0), (0, count * GROUP - classes)], 0)?.reshape([rows, count, GROUP])?;
            let group = self.classes_by_weight(&groups.sum(2)?, samples)?;
            ((&group * GROUP as i32)?, groups.take_rows("categorical", &group.expand_dims(2)?)?)
        };
        // Each class waits for an exponential time at the rate of its weight, and the first to arrive wins.
        let uniform = weights.device.scope(|| self.uniform([rows, samples, classes.min(GROUP)], 0.0, 1.0))?;
        let waits = (f32::EPSILON / 4.0 - (-uniform)?.log1p()?)?;
        (candidates / waits)?.argmax(2)? + first
    }

    /// A gamma draw by Marsaglia and Tsang's method, as one factor and the logarithm of another, which may be tiny.
    #[track_caller]
    fn gamma_factors(&mut self, shape: &[usize], alpha: &Tensor) -> Result<(Tensor, Tensor)> {
        // The method needs a shape of at least 1. A draw for `alpha + 1`, times `u^(1/alpha)`, is one for `alpha`.
        let is_small = alpha.less(1.0)?;
        let log_factor = is_small.select((-self.uniform(shape, 0.0, 1.0)?)?.log1p()? / alpha, 0.0)?;
        let scale = (is_small.select(alpha + 1.0, alpha)? - 1.0 / 3.0)?.expand_dims(-1)?;

        let tries = [shape, &[GAMMA_TRIES]].concat();
        let (normal, uniform) = (self.normal(&tries, 0.0, 1.0)?, self.uniform(&tries, 0.0, 1.0)?);
        let step = (&normal * (&scale * 9.0)?.rsqrt())?;
        // `(1 + step)³ - 1`. A step below -1 has a NaN for its logarithm, and so is rejected.
        let growth = ((((&step + 3.0)? * &step)? + 3.0)? * &step)?;
        let bound = ((normal.square()? * 0.5)? + &scale * ((step.log1p()? * 3.0)? - growth))?;
        let root = (first_accepted(&step, &(-uniform)?.log1p()?.less(bound)?)? + 1.0)?;
        Ok(((root.square()? * root * scale.squeeze(-1)?)?, log_factor))
    }

    /// Where a uniform draw falls among the running sums of the probabilities. `n` and `p` have a last axis of 1.
    #[track_caller]
    fn binomial_by_inversion(&mut self, shape: &[usize], n: &Tensor, p: &Tensor) -> Result<Tensor> {
        let k = Tensor::arange(BINOMIAL_OUTCOMES)?;
        // Each probability divided by the one before.
        let ratios = ((n - (&k - 1))?.relu()? / k.maximum(1) * (p / (1.0 - p))?)?;
        let sums = k.equal(0)?.select(1.0, ratios)?.cumprod(-1)?.cumsum(-1)?;
        let level = (self.uniform(shape, 0.0, 1.0)?.expand_dims(-1)? * sums.slice(-1, -1..))?;
        sums.less(level)?.sum(-1)?.cast(DType::F32)
    }

    /// Hörmann's transformed rejection (BTRS), for a mean of at least 10. `n` and `p` have a last axis of 1.
    #[track_caller]
    fn binomial_by_rejection(&mut self, shape: &[usize], n: &Tensor, p: &Tensor) -> Result<Tensor> {
        let (mean, q) = ((n * p)?, (1.0 - p)?);
        let (deviation, mode) = ((&mean * &q)?.sqrt()?, (&mean + p)?.floor()?);
        let b = ((&deviation * 2.53)? + 1.15)?;
        let a = (((&b * 0.0248)? + p * 0.01)? - 0.0873)?;
        let height = (((5.1 / &b)? + 2.83)? * deviation)?;

        let tries = [shape, &[BINOMIAL_TRIES]].concat();
        let (u, v) = (self.uniform(&tries, -0.5, 0.5)?, self.uniform(&tries, 0.0, 1.0)?);
        let margin = (0.5 - u.abs()?)?;
        // Counted from the mode, so that a large mean costs no digits.
        let offset = (((&a * 2.0 / &margin + &b)? * u)? + ((mean - &mode)? + 0.5))?.floor()?;
        let level = ((1.0 - v)? * height / (a / margin.square() + b)?)?.log()?;

        // The logarithm of the candidate's probability over the mode's. It is NaN outside `0..=n`.
        let (successes, failures) = ((&mode + 1.0)?, ((n - &mode)? + 1.0)?);
        let slope = (p * &failures / (q * &successes)?)?.log()?;
        let bound =
            (&offset * slope - log_gamma_bend(&successes, &offset)? - log_gamma_bend(&failures, &(-&offset)?)?)?;
        first_accepted(&offset, &level.less_equal(bound)?)? + mode.squeeze(-1)
    }
}

/// `lgamma(x + step) - lgamma(x) - step (log x - 1)` by Stirling's formula, without its large terms that cancel.
#[track_caller]
fn log_gamma_bend(x: &Tensor, step: &Tensor) -> Result<Tensor> {
    let moved = (x + step)?;
    (&moved - 0.5)? * (step / x)?.log1p() + (stirling_remainder(&moved)? - stirling_remainder(x))?
}

/// The first accepted candidate along the last axis, or 0 if there is none.
#[track_caller]
fn first_accepted(candidates: &Tensor, accepted: &Tensor) -> Result<Tensor> {
    let places = accepted.positions_along(accepted.rank() - 1);
    let first = accepted.select(&places, i32::MAX)?.min(Keep(-1))?;
    places.equal(first)?.select(candidates, 0.0)?.sum(-1)
}

/// A distribution's parameter as `f32`s, with NaN for each element that is outside its domain.
#[track_caller]
fn parameter(name: &str, what: &str, given: impl Operand, shape: &[usize], domain: Domain) -> Result<Tensor> {
    let draws = Tensor::zeros(shape)?;
    let value = given.beside(&draws)?.stop_gradient().cast(DType::F32)?;
    draws.same_device(name, &value)?;
    if value.broadcast_to(shape).is_err() {
        return Err(draws.misfit(name, format!("{what}, {:?}, does not broadcast to it", value.shape())));
    }
    let mut is_valid = (value.greater_equal(domain.low)? & value.less_equal(domain.high))?;
    if domain.is_whole {
        is_valid = (is_valid & value.floor()?.equal(&value))?;
    }
    // Arithmetic on a plain number is done at once, so its verdict is known here.
    if let (&Data::Constant(word), Data::Constant(0), 1..) = (&value.data, &is_valid.data, value.size()) {
        let reason = format!("{what} must be {}, not {}", domain.words, f32::from_bits(word));
        return Err(Error::new(ErrorKind::Argument, name, reason));
    }
    is_valid.select(value, f32::NAN)
}
