//! T5 (Raffel and others, 2020) and Flan-T5: an encoder reads the prompt, and a decoder writes the answer.

use tinsmith_layers::tensor::{AttentionOptions, DType, Error, ErrorKind, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dropout, Embedding, Layer, recompute};

use crate::Architecture;
use crate::language::Cache;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::{
    Block, Buckets, CrossAttention, Norm, OffsetBias, Projection, RelativePositions, TransformerConfig, length_of,
};

#[derive(Clone, Debug)]
pub(crate) struct T5Config {
    /// What both stacks share. Its `layers` are the encoder's, and its start token the decoder's.
    pub blocks: TransformerConfig,
    pub decoder_layers: usize,
    pub buckets: Buckets,
    /// Whether the decoder's output is divided by the root of the width, as it is in the first T5.
    pub scales_output: bool,
}

/// T5 or Flan-T5, from a [`Pretrained`](crate::Pretrained) checkpoint. It [generates](Self::generate) an answer to a prompt.
///
/// As a layer it takes `input_ids` and `attention_mask`, `[batch, length]`, and `decoder_input_ids`, `[batch, answer]`.
/// It gives the logits of the token after each of the last, `[batch, answer, vocabulary]`.
#[derive(Clone, Debug)]
#[doc(alias = "T5ForConditionalGeneration", alias = "seq2seq")]
pub struct T5 {
    config: T5Config,
    tokens: Embedding,
    dropout: Dropout,
    encoding: Stack,
    decoding: Stack,
    /// One within each of the decoder's blocks.
    cross: Vec<CrossAttention>,
    /// Without one, the output layer is the table of tokens, transposed.
    head: Option<Projection>,
}

#[derive(Clone, Debug)]
struct Stack {
    relative: RelativePositions,
    blocks: Vec<Block>,
    norm: Norm,
}

impl_module!(Stack { relative, blocks, norm });
impl_module!(T5 { tokens, encoding, decoding, cross, head });

/// T5's scores are not divided by the root of a head's size.
fn unscaled() -> AttentionOptions {
    AttentionOptions::new().scale(1.0)
}

impl T5 {
    pub(crate) fn new(config: T5Config) -> Result<Self> {
        let shared = &config.blocks;
        let stack = |layers, bidirectional| -> Result<Stack> {
            let buckets = Buckets { bidirectional, ..config.buckets };
            Ok(Stack {
                relative: RelativePositions::new(buckets, shared.heads, shared.initializer())?,
                blocks: Block::stack(&TransformerConfig { layers, ..shared.clone() })?,
                norm: Norm::new(shared)?,
            })
        };
        Ok(Self {
            tokens: shared.embedding(shared.vocabulary)?,
            dropout: shared.dropout_of(shared.dropout)?,
            encoding: stack(shared.layers, true)?,
            decoding: stack(config.decoder_layers, false)?,
            cross: (0..config.decoder_layers).map(|_| CrossAttention::new(shared)).collect::<Result<_>>()?,
            head: (!shared.tied)
                .then(|| Projection::new(shared, shared.width, shared.vocabulary, false))
                .transpose()?,
            config,
        })
    }

    pub(crate) fn config(&self) -> &TransformerConfig {
        &self.config.blocks
    }

    /// Runs the encoder on a prompt, `[1, length]`.
    pub(crate) fn read(&self, prompt: &Tensor, context: &mut Context) -> Result<Prompted<'_>> {
        let encoded = self.encode(prompt, None, context)?;
        let memory = self.cross.iter().map(|cross| cross.keys_and_values(&encoded, context));
        Ok(Prompted { model: self, memory: memory.collect::<Result<_>>()?, bias: self.decoding.relative.by_offset()? })
    }

    fn encode(&self, tokens: &Tensor, mask: Option<&Tensor>, context: &mut Context) -> Result<Tensor> {
        let (length, stack) = (length_of(tokens, self.config().max_length)?, &self.encoding);
        let attention = unscaled().bias(&stack.relative.bias(length, mask)?);
        let x = self.embed(tokens, context)?;
        let x = stack.blocks.iter().try_fold(x, |x, block| block.forward(&x, &attention, None, context))?;
        self.dropout.forward(&stack.norm.forward(&x, context)?, context)
    }

    fn embed(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.dropout.forward(&self.tokens.forward(tokens, context)?, context)
    }

    fn logits(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut x = self.dropout.forward(&self.decoding.norm.forward(x, context)?, context)?;
        if self.config.scales_output {
            x = (x / (self.config().width as f32).sqrt())?;
        }
        match &self.head {
            Some(head) => head.forward(&x, context),
            None => x.matmul(&context.weight(self.tokens.embeddings()?)?.transpose()?),
        }
    }
}

/// A model that has read its prompt.
pub(crate) struct Prompted<'a> {
    pub model: &'a T5,
    /// The prompt's keys and values for each of the decoder's blocks.
    memory: Vec<Tensor>,
    bias: OffsetBias,
}

impl Prompted<'_> {
    /// Makes a cache ready for `length` tokens, and gives how many it then holds. One that is too small grows to `capacity`.
    pub fn prepare(&self, cache: &mut Cache, length: usize, capacity: usize) -> Result<usize> {
        if length > cache.capacity {
            let config = self.model.config();
            let shape = [1, capacity, config.heads, config.head_size()];
            cache.grow(self.memory.len(), &Tensor::zeros(shape)?.cast(self.memory[0].dtype())?)?;
        }
        Ok(cache.capacity)
    }

    /// The logits, `[vocabulary]`, of what follows the tokens in the cache and then these, `[1, length]`.
    pub fn next_logits(&self, tokens: &Tensor, cache: &mut Cache, context: &mut Context) -> Result<Tensor> {
        let (model, start, length) = (self.model, cache.length, tokens.dim(1)?);
        let own = unscaled().causal(true).offset(start).bias(&self.bias.between(start, length, cache.capacity)?);
        let mut x = model.embed(tokens, context)?;
        for (at, (block, past)) in model.decoding.blocks.iter().zip(&mut cache.blocks).enumerate() {
            x = block.add_attention(&x, &own, None, Some(past), context)?;
            x = model.cross[at].add_to(&x, &self.memory[at], &unscaled(), context)?;
            x = block.add_feed_forward(&x, context)?;
        }
        cache.length += length;
        model.logits(&x.index(1, -1)?, context)?.squeeze(0)
    }
}

impl Layer for T5 {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        Ok(self.forward_all(std::slice::from_ref(tokens), context)?.swap_remove(0))
    }

    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        let (prompt, mask, answer) = match inputs {
            [prompt, mask, answer] if mask.shape() == prompt.shape() => (prompt, mask, answer),
            _ => {
                let reason = "there must be a prompt's tokens, a mask of the same shape, and the decoder's tokens";
                return Err(Error::new(ErrorKind::Shape, "inputs", reason));
            }
        };
        let length = length_of(answer, self.config().max_length)?;
        let mask = mask.cast(DType::Bool)?.expand_dims(1)?.expand_dims(1)?;
        let (encoded, across) = (self.encode(prompt, Some(&mask), context)?, unscaled().mask(&mask));
        let own = unscaled().causal(true).bias(&self.decoding.relative.bias(length, None)?);
        let mut x = self.embed(answer, context)?;
        for (block, cross) in self.decoding.blocks.iter().cloned().zip(self.cross.iter().cloned()) {
            let (again, encoded, own, across) = (block.recompute, encoded.clone(), own.clone(), across.clone());
            let run = move |context: &mut Context| {
                let x = block.add_attention(&x, &own, None, None, context)?;
                let x = cross.add_to(&x, &cross.keys_and_values(&encoded, context)?, &across, context)?;
                block.add_feed_forward(&x, context)
            };
            x = if again { recompute(context, run) } else { run(context) }?;
        }
        Ok(vec![self.logits(&x, context)?])
    }

    fn input_names(&self) -> Vec<String> {
        ["input_ids", "attention_mask", "decoder_input_ids"].map(String::from).into()
    }
}

impl Architecture for T5 {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoding.blocks.iter_mut().chain(&mut self.decoding.blocks).for_each(|block| block.recompute = recompute);
    }
}

impl Adaptable for T5 {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoding.blocks.iter_mut().chain(&mut self.decoding.blocks).flat_map(Block::lora_targets).collect()
    }
}
