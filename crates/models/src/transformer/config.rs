//! A transformer's settings.

use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use tinsmith_layers::{Activation, Dense, Dropout, Embedding, Initializer, Layer};

use super::DecoderConfig;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Bert,
    DistilBert,
    Roberta,
    XlmRoberta,
    MpNet,
    Gpt2,
    /// And every decoder that a [`DecoderConfig`] describes.
    Llama,
}

impl Family {
    pub fn is_encoder(self) -> bool {
        !matches!(self, Self::Gpt2 | Self::Llama)
    }

    /// Whether it numbers its positions as RoBERTa does, and has RoBERTa's heads.
    pub fn is_roberta(self) -> bool {
        matches!(self, Self::Roberta | Self::XlmRoberta | Self::MpNet)
    }
}

/// The sizes of a transformer. Start from a known one, or from a loaded model's `config`, and change its fields.
/// What else sets an architecture apart, such as Llama's rotary positions, stays as it was.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransformerConfig {
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub max_length: usize,
    /// The size of each token's vector.
    pub width: usize,
    /// The size of the feed-forward layer's hidden vector.
    pub inner_width: usize,
    /// The number of attention heads, which must divide `width`.
    pub heads: usize,
    /// The number of blocks.
    pub layers: usize,
    /// The feed-forward layer's activation.
    pub activation: Activation,
    /// The dropout rate after the embeddings and on each residual branch.
    pub dropout: f32,
    /// The dropout rate of attention's probabilities.
    pub attention_dropout: f32,
    /// What the layer norms add to the variance.
    pub epsilon: f32,
    /// The tokens at which generation stops.
    pub end_tokens: Vec<u32>,
    pub(crate) family: Family,
    /// The heads of the keys and values, where they are fewer than the queries'.
    pub(crate) kv_heads: Option<usize>,
    /// The size of a head, where it is not `width / heads`.
    pub(crate) depth: Option<usize>,
    /// The number of sentences that an input may hold, or 0 if the model does not tell them apart.
    pub(crate) segments: usize,
    /// The rate for a classifier's head or a language model's embeddings, where it is not `dropout`.
    pub(crate) outer_dropout: Option<f32>,
    pub(crate) attention_bias: bool,
    pub(crate) feed_forward_bias: bool,
    /// Whether a language model's output layer is its table of tokens.
    pub(crate) tied: bool,
    pub(crate) decoder: DecoderConfig,
    pub(crate) pad_token: u32,
    /// What a language model continues when the prompt is empty.
    pub(crate) start_token: Option<u32>,
    /// Of new weights.
    pub(crate) stddev: f32,
    /// Whether the user asked for `f32`, so that a GPU must not generate in `f16`.
    pub(crate) needs_f32: bool,
}

impl TransformerConfig {
    /// BERT-base, uncased: 110 million parameters.
    pub fn bert_base() -> Self {
        Self {
            vocabulary: 30_522,
            max_length: 512,
            width: 768,
            inner_width: 3072,
            heads: 12,
            layers: 12,
            activation: Activation::Gelu,
            dropout: 0.1,
            attention_dropout: 0.1,
            epsilon: 1e-12,
            end_tokens: Vec::new(),
            family: Family::Bert,
            kv_heads: None,
            depth: None,
            segments: 2,
            outer_dropout: None,
            attention_bias: true,
            feed_forward_bias: true,
            tied: true,
            decoder: DecoderConfig::default(),
            pad_token: 0,
            start_token: None,
            stddev: 0.02,
            needs_f32: false,
        }
    }

    /// The smallest GPT-2: 124 million parameters.
    pub fn gpt2() -> Self {
        Self {
            vocabulary: 50_257,
            max_length: 1024,
            activation: Activation::GeluTanh,
            epsilon: 1e-5,
            end_tokens: vec![50_256],
            family: Family::Gpt2,
            start_token: Some(50_256),
            ..Self::bert_base()
        }
    }

    /// Internal: Llama 2 with 7 billion parameters, but for the keys' heads and whether the head is the table of tokens.
    #[doc(hidden)]
    pub fn llama(kv_heads: usize, tied: bool) -> Self {
        let (attention_bias, feed_forward_bias) = (false, false);
        let usual = crate::pretrained::options::defaults(Family::Llama);
        Self { kv_heads: Some(kv_heads), tied, attention_bias, feed_forward_bias, ..usual }
    }

    pub(crate) fn check(&self, as_encoder: bool) -> Result<()> {
        let ([heads, kv_heads, _], width, depth) = (self.head_counts(), self.width, self.head_size());
        let reason = if self.family.is_encoder() != as_encoder {
            let [encoder, decoder] = ["an encoder such as BERT", "a language model such as GPT-2"];
            let (wanted, found) = if as_encoder { (encoder, decoder) } else { (decoder, encoder) };
            format!("this needs {wanted}, and it is {found}")
        } else if heads == 0 || (self.depth.is_none() && !width.is_multiple_of(heads)) {
            format!("{heads} heads do not divide the width, {width}")
        } else if !heads.is_multiple_of(kv_heads) {
            format!("{heads} heads are not a multiple of the keys' {kv_heads}")
        } else if self.family == Family::Llama && !depth.is_multiple_of(2) {
            format!("rotary positions need heads of an even size, not {depth}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Argument, "the model", reason))
    }

    /// Of the queries, the keys and the values.
    pub(crate) fn head_counts(&self) -> [usize; 3] {
        let kv_heads = self.kv_heads.unwrap_or(self.heads);
        [self.heads, kv_heads, kv_heads]
    }

    pub(crate) fn head_size(&self) -> usize {
        self.depth.unwrap_or(self.width / self.heads.max(1))
    }

    /// RoBERTa's table of positions starts after the number of its padding token.
    pub(crate) fn first_position(&self) -> usize {
        if self.family.is_roberta() { self.pad_token as usize + 1 } else { 0 }
    }

    pub(crate) fn initializer(&self) -> Initializer {
        Initializer::RandomNormal { mean: 0.0, stddev: self.stddev }
    }

    pub(crate) fn dense(&self, units: usize) -> Dense {
        Dense::new(units).kernel_initializer(self.initializer())
    }

    pub(crate) fn embedding(&self, rows: usize) -> Result<Embedding> {
        Embedding::new(rows, self.width).embeddings_initializer(self.initializer()).build_for([1])
    }

    pub(crate) fn dropout_of(&self, rate: f32) -> Result<Dropout> {
        Dropout::new(rate).build_for([self.width])
    }
}
