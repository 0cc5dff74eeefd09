//! What an optimizer keeps for one weight.

use tinsmith_tensor::{DType, Error, ErrorKind, Module, Param, Result, Tensor, Visitor};

use crate::Rule;
use crate::options::Options;

#[derive(Clone)]
pub(crate) struct Slots {
    pub weight: Param,
    /// The rule's.
    pub own: Vec<(&'static str, Param)>,
    pub average: Option<Param>,
    pub accumulator: Option<Param>,
    /// Lookahead's slow weight.
    pub slow: Option<Param>,
}

impl Slots {
    pub fn new(rule: &(impl Rule + ?Sized), options: &Options, weight: &Param) -> Result<Self> {
        let value = weight.value();
        let own = rule.slots(&value)?.into_iter().map(|(name, first)| Ok((name, Param::state(first)?)));
        let zeros = || Param::state(Tensor::zeros(value.shape())?);
        // A weight that joins late, by being unfrozen, must not be averaged with zero.
        let copy = || Param::state(value.cast(DType::F32)?);
        Ok(Self {
            weight: weight.clone(),
            own: own.collect::<Result<_>>()?,
            average: options.use_ema.then(copy).transpose()?,
            accumulator: options.gradient_accumulation_steps.map(|_| zeros()).transpose()?,
            slow: options.lookahead.map(|_| copy()).transpose()?,
        })
    }

    /// Whether these are still the slots that the settings call for.
    pub fn check(&self, rule: &(impl Rule + ?Sized), options: &Options) -> Result<()> {
        let wanted = rule.slots(&self.weight.value())?;
        if !wanted.iter().map(|(name, _)| name).eq(self.own.iter().map(|(name, _)| name)) {
            let reason = "a setting that needs a slot of its own, such as momentum, must be set before the first step";
            return Err(Error::new(ErrorKind::Argument, "step", reason));
        }
        let needs = [
            ("ema", options.use_ema, &self.average),
            ("gradient_accumulation_steps", options.gradient_accumulation_steps.is_some(), &self.accumulator),
            ("lookahead", options.lookahead.is_some(), &self.slow),
        ];
        match needs.into_iter().find(|(_, is_on, slot)| *is_on != slot.is_some()) {
            Some((option, ..)) => Err(Error::new(ErrorKind::Argument, option, "must be set before the first step")),
            None => Ok(()),
        }
    }
}

impl Module for Slots {
    fn visit(&self, visitor: &mut Visitor) {
        self.own.iter().for_each(|(name, slot)| visitor.field(name, slot));
        visitor.field("average", &self.average);
        visitor.field("gradient_accumulator", &self.accumulator);
        visitor.field("slow", &self.slow);
    }
}
