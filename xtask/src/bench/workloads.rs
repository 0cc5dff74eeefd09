//! The models that are timed, written as a user would write them, and random data for them.

use tinsmith::data::Array;
use tinsmith::models::{BertClassifier, LanguageModel, ResNet, ResNetConfig, TransformerConfig};
use tinsmith::prelude::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Name {
    Mlp,
    Sigmoid,
    Cnn,
    Lstm,
    Resnet50,
    Bert,
    Gpt2,
    Decode,
    Matmul,
}

pub struct Workload {
    pub model: Box<dyn Layer>,
    pub batch_size: usize,
    /// The shapes of one sample and of its target.
    shapes: [Vec<usize>; 2],
    /// If the inputs are tokens, how many there are.
    vocabulary: Option<usize>,
    /// If the targets are labels, how many there are. Otherwise the loss is the mean squared error.
    pub classes: Option<usize>,
    decays: bool,
}

/// The listed shapes, or those beside them.
#[derive(Clone, Copy)]
pub struct Shapes {
    pub nearby: bool,
}

impl Shapes {
    /// Nearby, the next odd number.
    pub fn batch(self, size: usize) -> usize {
        size | usize::from(self.nearby)
    }

    /// Nearby, a tenth more.
    pub fn width(self, size: usize) -> usize {
        if self.nearby { (11 * size + 5) / 10 } else { size }
    }

    /// Nearby, with one more head of the same depth.
    pub fn transformer(self, mut config: TransformerConfig) -> TransformerConfig {
        let heads = self.width(config.heads);
        [config.width, config.inner_width] = [config.width, config.inner_width].map(|size| size / config.heads * heads);
        config.heads = heads;
        config
    }
}

impl Name {
    /// `None` for those that train nothing.
    pub fn workload(self, shapes: Shapes) -> Result<Option<Workload>> {
        let width = |size| shapes.width(size);
        let workload = match self {
            Self::Mlp => {
                let model = Sequential::new([784]).add(Dense::new(width(128)).activation(Relu)).add(Dropout::new(0.2));
                Workload::classifier(model.add(Dense::new(10)).build()?, 32, &[784], 10)
            }
            Self::Sigmoid => {
                let layer = |units| Dense::new(units).activation(Sigmoid);
                let model =
                    [width(256); 5].into_iter().chain([2]).map(layer).fold(Sequential::new([5]), Sequential::add);
                Workload {
                    shapes: [vec![5], vec![2]],
                    classes: None,
                    ..Workload::classifier(model.build()?, 500, &[], 0)
                }
            }
            Self::Cnn => {
                let model = Sequential::new([28, 28, 1])
                    .add(Conv2D::new(width(32), 3).activation(Relu))
                    .add(Conv2D::new(width(64), 3).activation(Relu))
                    .add(MaxPooling2D::new(2))
                    .add(Flatten::new())
                    .add(Dense::new(width(128)).activation(Relu))
                    .add(Dense::new(10));
                Workload::classifier(model.build()?, 128, &[28, 28, 1], 10)
            }
            Self::Lstm => {
                let model = Sequential::new([100])
                    .add(Embedding::new(65, width(256)))
                    .add(LSTM::new(width(256)).return_sequences(true));
                Workload::language_model(model.add(Dense::new(65)).build()?, 64, 100, 65)
            }
            Self::Resnet50 => {
                let mut config = ResNetConfig::resnet50();
                config.stem_width = width(config.stem_width);
                // A bottleneck is a quarter as wide.
                config.stages.iter_mut().for_each(|(_, channels)| *channels = 4 * width(*channels / 4));
                Workload::classifier(ResNet::new(&config)?, 32, &[224, 224, 3], 1000)
            }
            Self::Bert => {
                let config = shapes.transformer(TransformerConfig::bert_base());
                let classifier = Workload::classifier(BertClassifier::new(&config, 2)?, 32, &[128], 2);
                Workload { vocabulary: Some(config.vocabulary), decays: true, ..classifier }
            }
            Self::Gpt2 => {
                let mut config = shapes.transformer(TransformerConfig::gpt2());
                (config.dropout, config.attention_dropout) = (0.0, 0.0);
                Workload {
                    decays: true,
                    ..Workload::language_model(LanguageModel::new(&config)?, 8, 1024, config.vocabulary)
                }
            }
            Self::Decode | Self::Matmul => return Ok(None),
        };
        Ok(Some(Workload { batch_size: shapes.batch(workload.batch_size), ..workload }))
    }
}

impl Workload {
    fn classifier(model: impl Layer + 'static, batch_size: usize, sample: &[usize], classes: usize) -> Self {
        let shapes = [sample.to_vec(), Vec::new()];
        Self { model: Box::new(model), batch_size, shapes, vocabulary: None, classes: Some(classes), decays: false }
    }

    fn language_model(model: impl Layer + 'static, batch_size: usize, length: usize, vocabulary: usize) -> Self {
        let shapes = [vec![length], vec![length]];
        Self { shapes, vocabulary: Some(vocabulary), ..Self::classifier(model, batch_size, &[], vocabulary) }
    }

    /// Adam, or AdamW with PyTorch's decay.
    pub fn optimizer(&self) -> Adam {
        if self.decays { Adam::new(1e-4).weight_decay(0.01) } else { Adam::default() }
    }

    pub fn data(&self, batches: usize) -> Result<Dataset> {
        let mut random = Random::new(batches as u64);
        let mut draw = |sample: &[usize], limit: Option<usize>| {
            let shape = [&[batches * self.batch_size], sample].concat();
            let bits = (0..shape.iter().product()).map(|_| random.next_u64());
            match limit {
                Some(limit) => Array::from_vec(bits.map(|bits| (bits % limit as u64) as i32).collect(), shape),
                None => Array::from_vec(bits.map(|bits| bits as f32 / u64::MAX as f32).collect(), shape),
            }
        };
        Dataset::new(draw(&self.shapes[0], self.vocabulary)?, draw(&self.shapes[1], self.classes)?)
    }
}
