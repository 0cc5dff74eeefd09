//! The decoder: GPT-2 (Radford and others, 2019), and Llama (Touvron and others, 2023) with the families that follow it.

use std::rc::Rc;

use tinsmith_layers::tensor::{AttentionOptions, DType, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dropout, Embedding, Layer, recompute};

use crate::Architecture;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::{
    Block, Family, KvCache, Norm, Projection, Rotary, Rotation, TransformerConfig, length_of, positions,
};

/// A loss holds about so many logits at a time, in a multiple of `ROWS` positions.
const LOGITS: usize = 1 << 24;
const ROWS: usize = 64;

/// GPT-2, Llama, Mistral, Qwen, Gemma 3, Phi-3 or SmolLM3: from `i32` tokens `[batch, length]` to each next token's
/// logits, `[batch, length, vocabulary]`.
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

/// The keys and values of the tokens that a model has seen. The default has room for none.
#[derive(Default)]
pub(crate) struct Cache {
    pub blocks: Vec<KvCache>,
    pub length: usize,
    pub capacity: usize,
    /// Whether the model has overflowed in `f16`, so that this holds `f32`s.
    pub has_overflowed: bool,
    rotations: Rotations,
    /// The length of the sequence that `rotations` were made for.
    rotated_for: usize,
}

/// For the blocks with full attention, and for those with a window where theirs differ.
type Rotations = [Option<Rotation>; 2];

impl Cache {
    pub fn length(&self) -> usize {
        self.length
    }

    /// Gives each of so many blocks the room of `zeros`, and keeps what they hold.
    pub fn grow(&mut self, blocks: usize, zeros: &Tensor) -> Result<()> {
        self.blocks.resize_with(blocks, || KvCache { parts: [zeros.clone(), zeros.clone()], length: 0 });
        for block in &mut self.blocks {
            for part in &mut block.parts {
                *part = if block.length == 0 { zeros.clone() } else { zeros.slice_update(1, 0, part)? };
            }
        }
        self.capacity = zeros.dim(1)?;
        Ok(())
    }

    /// Forgets all but the first tokens. What they leave behind is hidden as any later position is.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.blocks.iter_mut().for_each(|block| block.length = self.length);
    }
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

    /// Makes a cache ready for a sequence of `length` tokens, and gives the longest one that it then serves. A cache that is
    /// too small grows to `capacity`. One whose keys were rotated for a sequence of another kind is emptied.
    pub(crate) fn prepare(&self, cache: &mut Cache, length: usize, capacity: usize, dtype: DType) -> Result<usize> {
        let switch = self.rotaries().into_iter().flatten().filter_map(Rotary::switches_after);
        let is_stale = switch.clone().any(|switch| (length > switch) != (cache.rotated_for > switch));
        let must_grow = length > cache.capacity;
        if is_stale {
            cache.truncate(0);
        }
        if must_grow {
            let heads = self.config.head_counts()[1];
            let zeros = Tensor::zeros([1, capacity, heads, self.config.head_size()])?.cast(dtype)?;
            cache.grow(self.blocks.len(), &zeros)?;
        }
        if is_stale || must_grow {
            (cache.rotations, cache.rotated_for) = (self.rotations(cache.capacity, length)?, length);
        }
        Ok(switch.filter(|&switch| length <= switch).fold(cache.capacity, usize::min))
    }

    /// The logits, `[vocabulary]`, of what follows the tokens in the cache and then these, `[1, length]`.
    pub(crate) fn next_logits(&self, tokens: &Tensor, cache: &mut Cache, context: &mut Context) -> Result<Tensor> {
        let (start, length) = (cache.length, tokens.dim(1)?);
        let [full, sliding] = cache.rotations.each_ref().map(|all| all.as_ref().map(|all| all.part(start, length)));
        let rotations = [full.transpose()?, sliding.transpose()?];
        let attentions = self.attentions(tokens, start, cache.capacity)?;
        let mut x = self.embed(tokens, start, context)?;
        for (at, (block, past)) in self.blocks.iter().zip(&mut cache.blocks).enumerate() {
            let (attention, rotation) = self.of_block(at, &attentions, &rotations);
            x = block.continuing(&x, past, attention, rotation, context)?;
        }
        cache.length += length;
        self.logits(&x.index(1, -1)?, context)?.squeeze(0)
    }

    fn rotaries(&self) -> [Option<&Rotary>; 2] {
        let decoder = &self.config.decoder;
        [self.positions.is_none().then_some(&decoder.rotary), decoder.sliding_rotary.as_ref()]
    }

    /// For the first `count` positions, as a sequence of `length` tokens turns them.
    fn rotations(&self, count: usize, length: usize) -> Result<Rotations> {
        let (device, depth) = (self.tokens.embeddings()?.device(), self.config.head_size());
        let rotation = |rotary| device.scope(|| Rotation::new(rotary, depth, count, length));
        let [full, sliding] = self.rotaries().map(|rotary| rotary.map(rotation).transpose());
        Ok([full?, sliding?])
    }

    /// Full attention and that of the window, for tokens from `start` on, among so many keys.
    fn attentions(&self, tokens: &Tensor, start: usize, keys: usize) -> Result<[AttentionOptions; 2]> {
        let (decoder, causal) = (&self.config.decoder, AttentionOptions::new().causal(true));
        let full = decoder.attention_scale.into_iter().fold(causal, AttentionOptions::scale);
        if decoder.sliding_blocks.is_empty() || keys <= decoder.window {
            return Ok([full.clone(), full]);
        }
        let is_recent = tokens.device().scope(|| {
            let ahead = (Tensor::arange(keys)? - Tensor::arange(tokens.dim(1)?)?.expand_dims(1))?;
            ahead.greater(start as i32 - decoder.window as i32)
        })?;
        Ok([full.clone(), full.mask(&is_recent)])
    }

    fn of_block<'a>(
        &self,
        block: usize,
        attentions: &'a [AttentionOptions; 2],
        rotations: &'a Rotations,
    ) -> (&'a AttentionOptions, Option<&'a Rotation>) {
        let kind = usize::from(self.config.decoder.sliding_blocks.contains(&block));
        let rotation = rotations[kind].as_ref().or(rotations[0].as_ref());
        (&attentions[kind], rotation.filter(|_| !self.config.decoder.unrotated_blocks.contains(&block)))
    }

    fn embed(&self, tokens: &Tensor, start: usize, context: &mut Context) -> Result<Tensor> {
        let mut x = self.tokens.forward(tokens, context)?;
        if self.config.decoder.scales_embeddings {
            x = (x * (self.config.width as f32).sqrt())?;
        }
        if let Some(table) = &self.positions {
            x = (x + positions(table, start, tokens.dim(1)?, context))?;
        }
        self.dropout.forward(&x, context)
    }

    /// The last block's output for whole sequences.
    fn hidden(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        let length = length_of(tokens, self.config.max_length)?;
        let (rotations, attentions) = (self.rotations(length, length)?, self.attentions(tokens, 0, length)?);
        let mut x = self.embed(tokens, 0, context)?;
        for (at, block) in self.blocks.iter().enumerate() {
            let (attention, rotation) = self.of_block(at, &attentions, &rotations);
            x = block.forward(&x, attention, rotation, context)?;
        }
        Ok(x)
    }

    fn logits(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let x = self.norm.forward(x, context)?;
        match &self.head {
            Some(head) => head.forward(&x, context),
            None => x.matmul(&context.kernel(self.tokens.embeddings()?)?.transpose()?),
        }
    }
}

impl Layer for LanguageModel {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.logits(&self.hidden(tokens, context)?, context)
    }

    fn input_names(&self) -> Vec<String> {
        vec!["input_ids".into()]
    }
}

impl Architecture for LanguageModel {
    fn set_recompute(&mut self, recompute: bool) {
        self.blocks.iter_mut().for_each(|block| block.recompute = recompute);
    }

    /// The backward pass makes each chunk's logits again, so only one chunk's exist at any time.
    fn losses_in_chunks(&self, inputs: &[Tensor], labels: &Tensor, context: &mut Context) -> Result<Option<Tensor>> {
        let (all, rows) = (labels.size(), LOGITS.div_ceil(self.config.vocabulary).next_multiple_of(ROWS));
        if all <= rows || !matches!(inputs, [tokens] if tokens.shape() == labels.shape()) {
            return Ok(None);
        }
        let sizes = Vec::from_iter((0..all).step_by(rows).map(|first| rows.min(all - first)));
        let hidden = self.hidden(&inputs[0], context)?.reshape([all, self.config.width])?;
        let (model, mut losses) = (Rc::new(self.clone()), Vec::new());
        for (x, labels) in hidden.split_sizes(&sizes, 0)?.into_iter().zip(labels.flatten()?.split_sizes(&sizes, 0)?) {
            let model = model.clone();
            losses.push(recompute(context, move |context| model.logits(&x, context)?.sparse_cross_entropy(&labels))?);
        }
        Tensor::concat(losses, 0)?.reshape(labels.shape()).map(Some)
    }
}

impl Adaptable for LanguageModel {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.blocks.iter_mut().flat_map(Block::lora_targets).collect()
    }
}
