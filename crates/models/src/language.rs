//! GPT-2 (Radford and others, 2019) and Llama (Touvron and others, 2023).

use tinsmith_layers::tensor::{AttentionOptions, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dropout, Embedding, Layer};

use crate::Architecture;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::{Block, Family, KvCache, Norm, Projection, Rotation, TransformerConfig, length_of, positions};

/// GPT-2 or Llama: from `i32` tokens `[batch, length]` to each next token's logits, `[batch, length, vocabulary]`.
///
/// Its input is named `input_ids`. It needs no mask for padding at the end, which earlier tokens cannot see.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    config: TransformerConfig,
    tokens: Embedding,
    /// Without them, positions are rotary.
    positions: Option<Embedding>,
    dropout: Dropout,
    blocks: Vec<Block>,
    norm: Norm,
    /// Without one, the output layer is the table of tokens, transposed.
    head: Option<Projection>,
}

impl_module!(LanguageModel { tokens, positions, blocks, norm, head });

/// What a model keeps of the tokens that it has seen.
pub(crate) struct Cache {
    blocks: Vec<KvCache>,
    length: usize,
    rotation: Option<Rotation>,
}

impl LanguageModel {
    /// A model with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        config.check(false)?;
        Ok(Self {
            config: config.clone(),
            tokens: config.embedding(config.vocabulary)?,
            positions: (config.family == Family::Gpt2).then(|| config.embedding(config.max_length)).transpose()?,
            dropout: config.dropout_of(config.outer_dropout.unwrap_or(config.dropout))?,
            blocks: Block::stack(config)?,
            norm: Norm::new(config)?,
            head: (!config.tied)
                .then(|| Projection::new(config, config.width, config.vocabulary, false))
                .transpose()?,
        })
    }

    /// Its sizes.
    pub fn config(&self) -> &TransformerConfig {
        &self.config
    }

    /// An empty cache with room for so many tokens, where the weights are and of their type.
    pub(crate) fn cache(&self, capacity: usize) -> Result<Cache> {
        let table = self.tokens.embeddings()?.value();
        let heads = self.config.head_counts()[usize::from(self.positions.is_none())..].iter().sum();
        let shape = [1, capacity, heads, self.config.head_size()];
        let zeros = table.device().scope(|| Tensor::zeros(shape))?.cast(table.dtype())?;
        let empty = |_| KvCache { heads: zeros.clone(), length: 0 };
        Ok(Cache { blocks: self.blocks.iter().map(empty).collect(), length: 0, rotation: self.rotation(capacity)? })
    }

    /// The logits, `[vocabulary]`, of what follows the tokens in the cache and then these, `[1, length]`.
    pub(crate) fn next_logits(&self, tokens: &Tensor, cache: &mut Cache, context: &mut Context) -> Result<Tensor> {
        let (start, length) = (cache.length, tokens.dim(1)?);
        let rotation = cache.rotation.as_ref().map(|all| all.part(start, length)).transpose()?;
        let mut x = self.embed(tokens, start, context)?;
        for (block, past) in self.blocks.iter().zip(&mut cache.blocks) {
            x = block.continuing(&x, past, rotation.as_ref(), context)?;
        }
        cache.length += length;
        self.logits(&x.index(1, -1)?, context)?.squeeze(0)
    }

    fn rotation(&self, count: usize) -> Result<Option<Rotation>> {
        let device = self.tokens.embeddings()?.value().device().clone();
        self.positions.is_none().then(|| device.scope(|| Rotation::new(&self.config, count))).transpose()
    }

    fn embed(&self, tokens: &Tensor, start: usize, context: &mut Context) -> Result<Tensor> {
        let mut x = self.tokens.forward(tokens, context)?;
        if let Some(table) = &self.positions {
            x = (x + positions(table, start, tokens.dim(1)?, context))?;
        }
        self.dropout.forward(&x, context)
    }

    fn logits(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let x = self.norm.forward(x, context)?;
        match &self.head {
            Some(head) => head.forward(&x, context),
            None => x.matmul(&context.weight(self.tokens.embeddings()?)?.transpose()?),
        }
    }
}

impl Layer for LanguageModel {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        let rotation = self.rotation(length_of(tokens, self.config.max_length)?)?;
        let (mut x, attention) = (self.embed(tokens, 0, context)?, AttentionOptions::new().causal(true));
        for block in &self.blocks {
            x = block.forward(&x, &attention, rotation.as_ref(), context)?;
        }
        self.logits(&x, context)
    }

    fn input_names(&self) -> Vec<String> {
        vec!["input_ids".into()]
    }
}

impl Architecture for LanguageModel {
    fn set_recompute(&mut self, recompute: bool) {
        self.blocks.iter_mut().for_each(|block| block.recompute = recompute);
    }
}

impl Adaptable for LanguageModel {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.blocks.iter_mut().flat_map(Block::lora_targets).collect()
    }
}
