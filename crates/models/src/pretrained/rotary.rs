//! Rotary positions in `config.json`: `rope_parameters`, or in older files `rope_theta` and `rope_scaling`.

use tinsmith_formats::{Config, Map, Result, Value, json};

use super::options::{choice, size};
use crate::TransformerConfig;
use crate::transformer::{Rotary, Scaling};

/// What the rest of the file says that bears on them.
pub(super) struct RotaryOptions {
    pub depth: usize,
    pub max_length: usize,
    /// The part of a head that turns, in a family that lets that be less than all.
    pub fraction: Option<f64>,
    /// The context of the first training, in a family that states it outside the scaling.
    pub original_length: Option<usize>,
}

#[derive(Clone, Copy)]
enum Kind {
    Default,
    Linear,
    Llama3,
    LongRope,
}

/// The first files of Phi-3 say `su`.
const KINDS: [(&str, Kind); 5] = [
    ("default", Kind::Default),
    ("linear", Kind::Linear),
    ("llama3", Kind::Llama3),
    ("longrope", Kind::LongRope),
    ("su", Kind::LongRope),
];

impl RotaryOptions {
    pub fn of(ours: &TransformerConfig) -> Self {
        Self { depth: ours.head_size(), max_length: ours.max_length, fraction: None, original_length: None }
    }

    /// As in `transformers`, a file that has both spellings means the old one.
    pub fn read(&self, config: &mut Config<'_>) -> Result<Rotary> {
        let (old, new) = (object(config, "rope_scaling")?, object(config, "rope_parameters")?);
        let base = config.optional("rope_theta")?.unwrap_or(Rotary::default().base);
        if old.is_empty() {
            self.rotary("rope_parameters", &new, base)
        } else {
            self.rotary("rope_scaling", &old, base)
        }
    }

    /// Gemma's, for the blocks with full attention and for those with a window.
    pub fn read_by_layer_type(&self, config: &mut Config<'_>) -> Result<[Rotary; 2]> {
        let both = object(config, "rope_parameters")?;
        let (mut full, sliding) = Config::read("config.json: `rope_parameters`", &both, |both| {
            Result::<_>::Ok((object(both, "full_attention")?, object(both, "sliding_attention")?))
        })?;
        full.extend(object(config, "rope_scaling")?);
        let option = if both.is_empty() { "rope_scaling" } else { "rope_parameters" };
        Ok([
            self.rotary(option, &full, config.optional("rope_theta")?.unwrap_or(1e6))?,
            self.rotary(option, &sliding, config.optional("rope_local_base_freq")?.unwrap_or(1e4))?,
        ])
    }

    fn rotary(&self, option: &str, options: &Map<String, Value>, base: f32) -> Result<Rotary> {
        let subject = if options.is_empty() { "config.json".into() } else { format!("config.json: `{option}`") };
        Config::read(&subject, options, |config| {
            let kind = choice(config, "rope_type", &KINDS)?.or(choice(config, "type", &KINDS)?);
            let base = config.optional("rope_theta")?.unwrap_or(base);
            if !(base >= 1.0 && base.is_finite()) {
                return Err(config.error("rope_theta", format_args!("it must be 1 or more, not {base}")));
            }
            let rotated = self.rotated(config)?;
            let scaling = match kind.unwrap_or(Kind::Default) {
                Kind::Default => None,
                Kind::Linear => Some(Scaling::Linear { factor: positive(config, "factor", None)? }),
                Kind::Llama3 => Some(self.llama3(config)?),
                Kind::LongRope => Some(self.long_rope(config, rotated.unwrap_or(self.depth) / 2)?),
            };
            Ok(Rotary { base, rotated, scaling })
        })
    }

    fn rotated(&self, config: &mut Config<'_>) -> Result<Option<usize>> {
        let option = "partial_rotary_factor";
        let Some(fraction) = self.fraction else { return config.only(option, json!(1.0)).map(|()| None) };
        match (self.depth as f64 * config.optional(option)?.unwrap_or(fraction)) as usize {
            all if all == self.depth => Ok(None),
            some if (2..self.depth).contains(&some) && some.is_multiple_of(2) => Ok(Some(some)),
            _ => Err(config.error(option, format_args!("it must leave an even part of a head's {}", self.depth))),
        }
    }

    fn original_length(&self, config: &mut Config<'_>) -> Result<usize> {
        let own = size(config, "original_max_position_embeddings", self.max_length)?;
        Ok(self.original_length.unwrap_or(own))
    }

    fn llama3(&self, config: &mut Config<'_>) -> Result<Scaling> {
        let (low, high) = (positive(config, "low_freq_factor", None)?, positive(config, "high_freq_factor", None)?);
        if high <= low {
            return Err(config.error("high_freq_factor", "it must be above `low_freq_factor`"));
        }
        let (factor, original_length) = (positive(config, "factor", None)?, self.original_length(config)?);
        Ok(Scaling::Llama3 { factor, low, high, original_length })
    }

    fn long_rope(&self, config: &mut Config<'_>, pairs: usize) -> Result<Scaling> {
        let mut factors = |option| match config.take::<Vec<f32>>(option)? {
            factors if factors.len() == pairs && factors.iter().all(|&factor| factor > 0.0) => Ok(factors),
            _ => Err(config.error(option, format_args!("it must be {pairs} numbers above 0"))),
        };
        let (short, long) = (factors("short_factor")?, factors("long_factor")?);
        let original_length = self.original_length(config)?;
        let factor = positive(config, "factor", Some(self.max_length as f32 / original_length as f32))?;
        let usual = (1.0 + factor.max(1.0).ln() / (original_length as f32).ln()).sqrt();
        let amplitude = positive(config, "attention_factor", Some(usual))?;
        Ok(Scaling::LongRope { short, long, original_length, amplitude })
    }
}

/// Empty if it is missing or null.
fn object(config: &mut Config<'_>, option: &str) -> Result<Map<String, Value>> {
    match config.optional(option)? {
        None => Ok(Map::new()),
        Some(Value::Object(options)) => Ok(options),
        Some(_) => Err(config.error(option, "it must be an object")),
    }
}

fn positive(config: &mut Config<'_>, option: &str, default: Option<f32>) -> Result<f32> {
    match config.optional(option)?.or(default) {
        Some(number) if number > 0.0 && number.is_finite() => Ok(number),
        Some(number) => Err(config.error(option, format_args!("it must be above 0, not {number}"))),
        None => Err(config.error(option, "it is missing")),
    }
}
