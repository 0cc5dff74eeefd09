//! ResNet (He and others, 2016) with bottleneck blocks, as version 1.5: the stride is on the 3×3 convolution.

use tinsmith_layers::tensor::{Padding, Result, Tensor, impl_module};
use tinsmith_layers::{BatchNormalization, Context, Conv2D, Dense, Initializer, Layer};

/// How much wider a block's output is than its middle.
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
}

impl ResNetConfig {
    /// ResNet-50 for ImageNet: 26 million parameters.
    pub fn resnet50() -> Self {
        Self { channels: 3, stem_width: 64, stages: vec![(3, 256), (4, 512), (6, 1024), (3, 2048)], classes: 1000 }
    }
}

/// An image classifier: from `[batch, height, width, channels]` to logits `[batch, classes]`.
#[derive(Clone, Debug)]
pub struct ResNet {
    stem: ConvNorm,
    stages: Vec<Vec<Bottleneck>>,
    head: Dense,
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
                stage.push(Bottleneck::new(width, outputs, if block == 0 && !stages.is_empty() { 2 } else { 1 })?);
                width = outputs;
            }
            stages.push(stage);
        }
        Ok(Self { stem, stages, head: Dense::new(config.classes).build_for([width])? })
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut x = self.stem.forward(images, context)?.relu()?.max_pool(3, 2, around(3))?;
        for block in self.stages.iter().flatten() {
            x = block.forward(&x, context)?;
        }
        self.head.forward(&x.mean([1, 2])?, context)
    }
}

/// The same on both sides, which `Padding::Same` is not when there is a stride.
fn around(size: usize) -> Padding {
    Padding::Explicit(vec![(size / 2, size / 2); 2])
}

#[derive(Clone, Debug)]
struct ConvNorm {
    conv: Conv2D,
    norm: BatchNormalization,
}

impl_module!(ConvNorm { conv, norm });

impl ConvNorm {
    fn new(inputs: usize, outputs: usize, size: usize, stride: usize) -> Result<Self> {
        let conv = Conv2D::new(outputs, size).strides(stride).padding(around(size)).use_bias(false);
        Ok(Self {
            conv: conv.kernel_initializer(Initializer::HeNormal).build_for([size, size, inputs])?,
            norm: BatchNormalization::new().momentum(0.9).epsilon(1e-5).build_for([1, 1, outputs])?,
        })
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.norm.forward(&self.conv.forward(x, context)?, context)
    }
}

#[derive(Clone, Debug)]
struct Bottleneck {
    narrow: ConvNorm,
    middle: ConvNorm,
    widen: ConvNorm,
    /// Only where the block changes the shape.
    shortcut: Option<ConvNorm>,
}

impl_module!(Bottleneck { narrow, middle, widen, shortcut });

impl Bottleneck {
    fn new(inputs: usize, outputs: usize, stride: usize) -> Result<Self> {
        let width = outputs / EXPANSION;
        Ok(Self {
            narrow: ConvNorm::new(inputs, width, 1, 1)?,
            middle: ConvNorm::new(width, width, 3, stride)?,
            widen: ConvNorm::new(width, outputs, 1, 1)?,
            shortcut: (inputs != outputs || stride != 1)
                .then(|| ConvNorm::new(inputs, outputs, 1, stride))
                .transpose()?,
        })
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let narrowed = self.narrow.forward(x, context)?.relu()?;
        let branch = self.widen.forward(&self.middle.forward(&narrowed, context)?.relu()?, context)?;
        match &self.shortcut {
            Some(shortcut) => branch + shortcut.forward(x, context),
            None => branch + x,
        }?
        .relu()
    }
}
