//! ResNet (He and others, 2016) as version 1.5: the stride of a bottleneck is on its 3×3 convolution.

use tinsmith_layers::tensor::{Padding, Result, Sliding, Tensor, impl_module};
use tinsmith_layers::{BatchNormalization, Context, Conv2D, Dense, Initializer, Layer, recompute};

use crate::Architecture;
use crate::lora::{Adaptable, Adapter, LoraTarget};

/// How much wider a bottleneck's output is than its middle.
const EXPANSION: usize = 4;

/// The sizes of a ResNet. Start from a known one and change its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResNetConfig {
    /// The channels of an image.
    pub channels: usize,
    /// The channels after the first convolution.
    pub stem_width: usize,
    /// For each stage, its number of blocks and its output channels. Each but the first halves the image.
    pub stages: Vec<(usize, usize)>,
    /// The number of logits.
    pub classes: usize,
    /// Whether a block is a bottleneck of three convolutions, as from ResNet-50 up, or two that are 3×3.
    pub bottleneck: bool,
}

impl ResNetConfig {
    /// ResNet-50 for ImageNet: 26 million parameters.
    pub fn resnet50() -> Self {
        let stages = vec![(3, 256), (4, 512), (6, 1024), (3, 2048)];
        Self { channels: 3, stem_width: 64, stages, classes: 1000, bottleneck: true }
    }
}

/// An image classifier: from `[batch, height, width, channels]` to logits `[batch, classes]`.
#[derive(Clone, Debug)]
pub struct ResNet {
    stem: ConvNorm,
    stages: Vec<Vec<Block>>,
    head: Dense,
    recompute: bool,
}

impl_module!(ResNet { stem, stages, head });

impl ResNet {
    /// A model with random weights, on the current device.
    pub fn new(config: &ResNetConfig) -> Result<Self> {
        let stem = ConvNorm::new(config.channels, config.stem_width, 7, 2)?;
        let (mut width, mut stages) = (config.stem_width, Vec::new());
        for &(blocks, outputs) in &config.stages {
            let mut stage = Vec::new();
            for block in 0..blocks {
                let stride = if block == 0 && !stages.is_empty() { 2 } else { 1 };
                stage.push(Block::new(width, outputs, stride, config.bottleneck)?);
                width = outputs;
            }
            stages.push(stage);
        }
        Ok(Self { stem, stages, head: Dense::new(config.classes).build_for([width])?, recompute: false })
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut x = self.stem.forward(images, context)?.relu()?.max_pool(3, 2, symmetric_padding(3))?;
        for block in self.stages.iter().flatten() {
            x = if self.recompute {
                let block = block.clone();
                recompute(context, move |context| block.forward(&x, context))
            } else {
                block.forward(&x, context)
            }?;
        }
        self.head.forward(&x.mean([1, 2])?, context)
    }

    fn input_names(&self) -> Vec<String> {
        vec!["pixel_values".into()]
    }
}

impl Architecture for ResNet {
    fn set_recompute(&mut self, recompute: bool) {
        self.recompute = recompute;
    }
}

impl Adaptable for ResNet {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        let blocks = self.stages.iter_mut().flatten();
        let layers = blocks.flat_map(|block| block.branch.iter_mut().chain(&mut block.shortcut));
        layers.chain([&mut self.stem]).map(|layer| LoraTarget::new(&layer.conv, &mut layer.lora)).collect()
    }
}

/// The same on both sides, which `Padding::Same` is not when there is a stride.
fn symmetric_padding(size: usize) -> Padding {
    Padding::Explicit(vec![(size / 2, size / 2); 2])
}

#[derive(Clone, Debug)]
struct ConvNorm {
    conv: Conv2D,
    norm: BatchNormalization,
    sliding: Sliding,
    lora: Option<Adapter>,
}

impl_module!(ConvNorm { conv, norm, lora });

impl ConvNorm {
    fn new(inputs: usize, outputs: usize, size: usize, stride: usize) -> Result<Self> {
        let conv = Conv2D::new(outputs, size).strides(stride).padding(symmetric_padding(size)).use_bias(false);
        Ok(Self {
            conv: conv.kernel_initializer(Initializer::HeNormal).build_for([size, size, inputs])?,
            norm: BatchNormalization::new().momentum(0.9).epsilon(1e-5).build_for([1, 1, outputs])?,
            sliding: Sliding::new().strides(stride).padding(symmetric_padding(size)),
            lora: None,
        })
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut y = self.conv.forward(x, context)?;
        if let Some(lora) = &self.lora {
            y = lora.add_to(&y, context, |kernel| context.cast(x)?.conv(kernel, &self.sliding))?;
        }
        self.norm.forward(&y, context)
    }
}

#[derive(Clone, Debug)]
struct Block {
    branch: Vec<ConvNorm>,
    /// Only where the block changes the shape.
    shortcut: Option<ConvNorm>,
}

impl_module!(Block { branch, shortcut });

impl Block {
    fn new(inputs: usize, outputs: usize, stride: usize, bottleneck: bool) -> Result<Self> {
        let width = outputs / EXPANSION;
        let branch = if bottleneck {
            let narrow = ConvNorm::new(inputs, width, 1, 1)?;
            vec![narrow, ConvNorm::new(width, width, 3, stride)?, ConvNorm::new(width, outputs, 1, 1)?]
        } else {
            vec![ConvNorm::new(inputs, outputs, 3, stride)?, ConvNorm::new(outputs, outputs, 3, 1)?]
        };
        let shortcut = (inputs != outputs || stride != 1).then(|| ConvNorm::new(inputs, outputs, 1, stride));
        Ok(Self { branch, shortcut: shortcut.transpose()? })
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut branch = self.branch[0].forward(x, context)?;
        for layer in &self.branch[1..] {
            branch = layer.forward(&branch.relu()?, context)?;
        }
        match &self.shortcut {
            Some(shortcut) => branch + shortcut.forward(x, context),
            None => branch + x,
        }?
        .relu()
    }
}
