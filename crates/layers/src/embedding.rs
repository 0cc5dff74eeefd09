//! The embedding layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Param, Result, Tensor, impl_module};

use crate::layer::built;
use crate::options::{options, require_count};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Context, Initializer, Layer, Masked, Setup};

/// Turns each token number into its row of a table, `[vocabulary, width]`, along a new last axis.
///
/// A number outside the table is an error at the next read, and no weight changes until then.
/// A clone of a built layer shares its table.
#[derive(Clone, Debug)]
pub struct Embedding {
    input_dim: usize,
    output_dim: usize,
    mask_zero: bool,
    embeddings_initializer: Initializer,
    embeddings_rules: WeightOptions,
    embeddings: Option<Param>,
}

impl_module!(Embedding { embeddings });

impl Embedding {
    /// A layer for the tokens `0..vocabulary`, with `width` numbers for each.
    pub fn new(vocabulary: usize, width: usize) -> Self {
        Self {
            input_dim: vocabulary,
            output_dim: width,
            mask_zero: false,
            embeddings_initializer: Initializer::RandomUniform { minval: -0.05, maxval: 0.05 },
            embeddings_rules: WeightOptions::default(),
            embeddings: None,
        }
    }

    options! {
        /// Whether token 0 is padding, which the output's [mask](crate::Masked::mask) then marks. Off by default.
        mask_zero: bool => mask_zero;
        /// How the table starts. By default, uniform from -0.05 to 0.05.
        embeddings_initializer: Initializer => embeddings_initializer;
    }
    regularizer_options! {
        "the table": embeddings_regularizer, embeddings_constraint => embeddings_rules;
    }

    /// The table, for an output layer that is tied to it.
    #[track_caller]
    pub fn embeddings(&self) -> Result<&Param> {
        built(&self.embeddings, "embeddings")
    }
}

configured! {
    Embedding as "keras.layers.Embedding", from Self::new(0, 0);
    required { input_dim, output_dim }
    optional {
        mask_zero, embeddings_initializer,
        embeddings_regularizer: embeddings_rules.regularizer, embeddings_constraint: embeddings_rules.constraint,
    }
    only { quantization_config: null }
}

impl Layer for Embedding {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require_count("vocabulary", self.input_dim)?;
        require_count("width", self.output_dim)?;
        if self.embeddings.is_none() {
            let table = setup.weight([self.input_dim, self.output_dim], self.embeddings_initializer)?;
            self.embeddings = Some(self.embeddings_rules.on(table)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        // The rows are cast, not the table: they are far fewer, and their gradients then add up in `f32`.
        let rows = context.cast(&self.embeddings()?.value().gather(&x.cast(DType::I32)?, 0)?)?;
        Ok(if self.mask_zero { rows.with_mask(Some(&x.not_equal(0)?)) } else { rows })
    }
}
