//! Attention with one head and no projections.

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Error, ErrorKind, Module, Param, Result, Tensor, Visitor, impl_module, watch};

use super::{CallOptions, causal_mask, masked_softmax};
use crate::layer::built;
use crate::model::{Argument, Arguments, Signature};
use crate::options::{options, require_rate, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Initializer, Layer, Masked, Setup, mask};

/// Luong's attention: the scores are the products of the queries and the keys.
///
/// Its inputs are the query, the value and, if that is not the value, the key, each `[batch, steps, features]`.
/// One input is all three. The output has the query's mask, and zeros where that is false.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    score_mode: ScoreMode,
    common: SingleHeadOptions,
    concat_score_weight: Option<Param>,
}

/// Bahdanau's attention: as [`Attention`], with the scores `sum(scale × tanh(query + key))`.
#[derive(Clone, Debug)]
pub struct AdditiveAttention {
    common: SingleHeadOptions,
}

#[derive(Clone, Debug, Default)]
struct SingleHeadOptions {
    use_scale: bool,
    dropout: f32,
    flags: CallOptions,
    scale: Option<Param>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum ScoreMode {
    #[default]
    Dot,
    Concat,
}

const SCORE_MODES: &[(&str, ScoreMode)] = &[("dot", ScoreMode::Dot), ("concat", ScoreMode::Concat)];

impl FromValue for ScoreMode {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        by_name(SCORE_MODES, value)
    }
}

impl ToValue for ScoreMode {
    fn to_value(&self) -> std::io::Result<Value> {
        name_of(SCORE_MODES, self)
    }
}

impl_module!(SingleHeadOptions { scale });

impl Module for Attention {
    fn visit(&self, visitor: &mut Visitor) {
        self.common.visit(visitor);
        visitor.field("concat_score_weight", &self.concat_score_weight);
    }
}

impl Module for AdditiveAttention {
    fn visit(&self, visitor: &mut Visitor) {
        self.common.visit(visitor);
    }
}

impl Default for AdditiveAttention {
    fn default() -> Self {
        Self { common: SingleHeadOptions { use_scale: true, ..SingleHeadOptions::default() } }
    }
}

impl SingleHeadOptions {
    #[track_caller]
    fn scaled(&self, x: Tensor, context: &Context) -> Result<Tensor> {
        if self.use_scale { x * context.weight(built(&self.scale, "scale")?) } else { Ok(x) }
    }
}

/// `[batch, queries, keys, features]`.
fn pair_sums(query: &Tensor, key: &Tensor) -> Result<Tensor> {
    query.expand_dims(-2)? + key.expand_dims(-3)
}

impl Attention {
    /// Makes the scores `weight × sum(tanh(scale × (query + key)))`. In Keras that is `score_mode="concat"`.
    #[must_use]
    pub fn concat_scores(self) -> Self {
        Self { score_mode: ScoreMode::Concat, ..self }
    }

    fn create(&mut self, setup: &mut Setup) -> Result<()> {
        let is_concat = self.score_mode == ScoreMode::Concat;
        for (wanted, weight) in
            [(self.common.use_scale, &mut self.common.scale), (is_concat, &mut self.concat_score_weight)]
        {
            if wanted && weight.is_none() {
                *weight = Some(setup.weight([0; 0], Initializer::Ones)?);
            }
        }
        Ok(())
    }

    fn scores(&self, query: &Tensor, key: &Tensor, context: &Context) -> Result<Tensor> {
        if self.score_mode == ScoreMode::Dot {
            return self.common.scaled(query.matmul(&key.swap_axes(-2, -1)?)?, context);
        }
        let weight = context.weight(built(&self.concat_score_weight, "concat_score_weight")?)?;
        self.common.scaled(pair_sums(query, key)?, context)?.tanh()?.sum(-1)? * weight
    }
}

impl AdditiveAttention {
    fn create(&mut self, setup: &mut Setup) -> Result<()> {
        if self.common.use_scale && self.common.scale.is_none() {
            self.common.scale = Some(setup.weight([setup.features()?], Initializer::GlorotUniform)?);
        }
        Ok(())
    }

    fn scores(&self, query: &Tensor, key: &Tensor, context: &Context) -> Result<Tensor> {
        self.common.scaled(pair_sums(query, key)?.tanh()?, context)?.sum(-1)
    }
}

configured! {
    Attention as "keras.layers.Attention", from Self::new();
    optional { score_mode, use_scale: common.use_scale, dropout: common.dropout }
    harmless { seed }
}

configured! {
    AdditiveAttention as "keras.layers.AdditiveAttention", from Self::new();
    optional { use_scale: common.use_scale, dropout: common.dropout }
    harmless { seed }
}

struct Inputs {
    query: Tensor,
    value: Tensor,
    key: Tensor,
    flags: CallOptions,
}

fn bind(arguments: Arguments<'_>) -> Result<Inputs> {
    let [inputs, _, _, scores, causal] =
        arguments.bind(["inputs", "mask", "training", "return_attention_scores", "use_causal_mask"])?;
    if arguments.signature.positional.len() > 1 {
        return Err(Error::new(ErrorKind::Argument, "positional arguments", "only the inputs are supported"));
    }
    let tensors = inputs.tensors()?;
    let ([query, value @ key] | [query, value, key]) = &tensors[..] else {
        return Err(inputs.error("it must be a query, a value and perhaps a key"));
    };
    let flags = CallOptions { is_causal: causal.value()? == Some(true), returns_scores: scores.value()? == Some(true) };
    Ok(Inputs { query: query.clone(), value: value.clone(), key: key.clone(), flags })
}

impl Inputs {
    fn attend(&self, scores: Tensor, dropout: f32, context: &mut Context) -> Result<Vec<Tensor>> {
        let padding = mask::of_steps(&self.value)?.map(|mask| mask.expand_dims(-2));
        let masks = padding.into_iter().chain(self.flags.is_causal.then(|| causal_mask(&scores)));
        let mut weights = context.cast(&masked_softmax(&scores.cast(DType::F32)?, masks.collect::<Result<_>>()?)?)?;
        if context.is_training() {
            weights = weights.dropout(dropout, context.random())?;
        }
        let y = weights.matmul(&context.cast(&self.value)?)?;
        let y = mask::along_features(&self.query)?.iter().try_fold(y, |y, live| live.select(y, 0.0))?;
        Ok([y.with_mask(self.query.mask())].into_iter().chain(self.flags.returns_scores.then_some(weights)).collect())
    }
}

/// The builder methods and `Layer`, for layers that differ only in how they score.
macro_rules! impl_single_head_layers {
    ($($layer:ident: $default:literal),*) => {$(
        impl $layer {
            /// The layer.
            pub fn new() -> Self {
                Self::default()
            }

            options! {
                #[doc = concat!("Whether the scores have a learned scale. ", $default, " by default.")]
                use_scale: bool => common.use_scale;
                /// The share of the attention's probabilities to drop in training. By default, none.
                dropout: f32 => common.dropout;
                /// Whether a step sees only itself and those before it. Off by default.
                use_causal_mask: bool => common.flags.is_causal;
                /// Whether the probabilities, `[batch, queries, keys]`, are a second output. Off by default.
                return_attention_scores: bool => common.flags.returns_scores;
            }
        }

        impl Layer for $layer {
            impl_spec!();

            fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
                require_rate("dropout", self.common.dropout)?;
                self.create(setup)
            }

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                let _line = watch::at_caller();
                Ok(self.forward_all(std::slice::from_ref(x), context)?.swap_remove(0))
            }

            fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
                self.call(Arguments { signature: &self.signature(inputs.len()), tensors: inputs }, context)
            }

            fn signature(&self, inputs: usize) -> Signature {
                let places = if inputs == 1 { vec![0, 0] } else { (0..inputs).collect() };
                let inputs = Argument::List(places.into_iter().map(Argument::Tensor).collect());
                self.common.flags.add_to(Signature::positional([inputs]))
            }

            fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
                self.set_up(&mut Setup::new(sample_shape(&bind(arguments)?.query)))
            }

            fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
                let inputs = bind(arguments)?;
                let scores = self.scores(&context.cast(&inputs.query)?, &context.cast(&inputs.key)?, context)?;
                inputs.attend(scores, self.common.dropout, context)
            }
        }
    )*};
}
impl_single_head_layers!(Attention: "Off", AdditiveAttention: "On");
