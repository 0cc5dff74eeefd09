//! The vision transformer (Dosovitskiy and others, 2021), whose tokens are an image's patches.

use tinsmith_layers::tensor::{AttentionOptions, Error, ErrorKind, Param, Random, Result, Tensor, impl_module};
use tinsmith_layers::{Activation, Context, Conv2D, Dense, Dropout, Layer, next_seed};

use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::{Block, Norm};
use crate::{Architecture, TransformerConfig};

/// The sizes of a vision transformer. Start from a known one and change its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViTConfig {
    /// The side of an image, in pixels.
    pub image_size: usize,
    /// The side of a patch.
    pub patch_size: usize,
    /// The channels of an image.
    pub channels: usize,
    /// The number of logits.
    pub classes: usize,
    /// The size of each patch's vector.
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
}

impl ViTConfig {
    /// ViT-B/16 for ImageNet: 87 million parameters.
    pub fn base() -> Self {
        Self {
            image_size: 224,
            patch_size: 16,
            channels: 3,
            classes: 1000,
            width: 768,
            inner_width: 3072,
            heads: 12,
            layers: 12,
            activation: Activation::Gelu,
            dropout: 0.0,
            attention_dropout: 0.0,
            epsilon: 1e-12,
        }
    }

    /// Its blocks are GPT-2's, run without a causal mask.
    pub(crate) fn blocks(&self) -> TransformerConfig {
        let &Self { width, inner_width, heads, layers, activation, dropout, attention_dropout, epsilon, .. } = self;
        let gpt2 = TransformerConfig::gpt2();
        TransformerConfig { width, inner_width, heads, layers, activation, dropout, attention_dropout, epsilon, ..gpt2 }
    }
}

/// An image classifier: from `[batch, image_size, image_size, channels]` to logits `[batch, classes]`.
#[derive(Clone, Debug)]
#[doc(alias = "VisionTransformer", alias = "ViTForImageClassification")]
pub struct ViT {
    config: ViTConfig,
    patches: Conv2D,
    embeddings: Embeddings,
    dropout: Dropout,
    blocks: Vec<Block>,
    norm: Norm,
    head: Dense,
}

#[derive(Clone, Debug)]
struct Embeddings {
    /// It goes before the patches, and the head reads what becomes of it.
    class_token: Param,
    positions: Param,
}

impl_module!(Embeddings { class_token, positions });
impl_module!(ViT { patches, embeddings, blocks, norm, head });

impl ViT {
    /// A model with random weights, on the current device.
    pub fn new(config: &ViTConfig) -> Result<Self> {
        let (&ViTConfig { image_size, patch_size, channels, width, .. }, blocks) = (config, config.blocks());
        blocks.check(false)?;
        if !(1..=image_size).contains(&patch_size) {
            let reason = format!("a patch's side must be from 1 to the image's, {image_size}, not {patch_size}");
            return Err(Error::new(ErrorKind::Argument, "the model", reason));
        }
        let patches = Conv2D::new(width, patch_size).strides(patch_size).kernel_initializer(blocks.initializer());
        let vectors =
            |count| Param::new(blocks.initializer().sample([1, count, width], &mut Random::new(next_seed()))?);
        let tokens = (image_size / patch_size).saturating_pow(2).saturating_add(1);
        Ok(Self {
            config: config.clone(),
            patches: patches.build_for([image_size, image_size, channels])?,
            embeddings: Embeddings { class_token: vectors(1)?, positions: vectors(tokens)? },
            dropout: blocks.dropout_of(config.dropout)?,
            blocks: Block::stack(&blocks)?,
            norm: Norm::new(&blocks)?,
            head: blocks.dense(config.classes).build_for([width])?,
        })
    }

    /// Its sizes.
    pub fn config(&self) -> &ViTConfig {
        &self.config
    }
}

impl Layer for ViT {
    fn forward(&self, images: &Tensor, context: &mut Context) -> Result<Tensor> {
        let ViTConfig { image_size, patch_size, channels, width, .. } = self.config;
        if images.shape().get(1..) != Some(&[image_size, image_size, channels]) {
            let reason = format!("{:?} is not [batch, {image_size}, {image_size}, {channels}]", images.shape());
            return Err(Error::new(ErrorKind::Shape, "images", reason));
        }
        let (batch, Embeddings { class_token, positions }) = (images.dim(0)?, &self.embeddings);
        let patches =
            self.patches.forward(images, context)?.reshape([batch, (image_size / patch_size).pow(2), width])?;
        let tokens = Tensor::concat([context.weight(class_token)?.broadcast_to([batch, 1, width])?, patches], 1)?;
        let mut x = self.dropout.forward(&(tokens + context.weight(positions))?, context)?;
        for block in &self.blocks {
            x = block.forward(&x, &AttentionOptions::new(), None, context)?;
        }
        self.head.forward(&self.norm.forward(&x.index(1, 0)?, context)?, context)
    }

    fn input_names(&self) -> Vec<String> {
        vec!["pixel_values".into()]
    }
}

impl Architecture for ViT {
    fn set_recompute(&mut self, recompute: bool) {
        self.blocks.iter_mut().for_each(|block| block.recompute = recompute);
    }
}

impl Adaptable for ViT {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.blocks.iter_mut().flat_map(Block::lora_targets).collect()
    }
}
