//! Trains a DCGAN to draw digits: two models and two optimizers, in a training step of our own.

mod common;
#[path = "common/digits.rs"]
mod digits;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tinsmith::formats::write_atomically;
use tinsmith::prelude::*;

const NOISE: usize = 100;
/// The digits along each side of the picture.
const GRID: usize = 10;
const SMALL: Initializer = Initializer::RandomNormal { mean: 0.0, stddev: 0.02 };

fn generator() -> Result<Sequential> {
    let up = |filters| Conv2DTranspose::new(filters, 4).strides(2).padding(Padding::Same).kernel_initializer(SMALL);
    Sequential::new([NOISE])
        .add(Dense::new(7 * 7 * 128).use_bias(false).kernel_initializer(SMALL))
        .add(Reshape::new([7, 7, 128]))
        .add(BatchNormalization::new().momentum(0.9))
        .add(Relu)
        .add(up(64).use_bias(false))
        .add(BatchNormalization::new().momentum(0.9))
        .add(Relu)
        .add(up(1).activation(Tanh))
        .build()
}

fn discriminator() -> Result<Sequential> {
    let down = |filters| Conv2D::new(filters, 4).strides(2).padding(Padding::Same).kernel_initializer(SMALL);
    Sequential::new([28, 28, 1])
        .add(down(64))
        .add(LeakyReLU::new(0.2))
        .add(down(128).use_bias(false))
        .add(BatchNormalization::new())
        .add(LeakyReLU::new(0.2))
        .add(Flatten::new())
        .add(Dense::new(1).kernel_initializer(SMALL))
        .build()
}

struct Gan<'a> {
    generator: &'a Sequential,
    discriminator: &'a Sequential,
    g_adam: Adam,
    d_adam: Adam,
    precision: Precision,
}

impl_module!(Gan<'_> { generator, discriminator });

impl TrainStep for Gan<'_> {
    fn train(&mut self, Batch { x, .. }: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let Self { generator, discriminator, .. } = *self;
        let draw =
            |context: &mut Context| generator.forward(&context.random().normal([x.dim(0)?, NOISE], 0.0, 1.0)?, context);
        // How far the discriminator is from calling these images real (1) or fake (0).
        let loss_for = |images: &Tensor, label: f32, context: &mut Context| {
            let logits = discriminator.forward(images, context)?;
            BinaryCrossentropy::from_logits().compute(&logits, &Tensor::full(logits.shape(), label)?, None)
        };
        let d_loss = descend(discriminator, &mut self.d_adam, || {
            let (real, fake) = ((x.expand_dims(-1)? * 2.0)? - 1.0, draw(context)?);
            loss_for(&real?, 1.0, context)? + loss_for(&fake, 0.0, context)
        })?;
        let g_loss = descend(generator, &mut self.g_adam, || loss_for(&draw(context)?, 1.0, context))?;
        tally.mean("d_loss", &d_loss)?;
        tally.mean("g_loss", &g_loss)
    }

    fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        vec![&mut self.g_adam, &mut self.d_adam]
    }

    fn precision(&self) -> Precision {
        self.precision
    }
}

/// One step of a model's optimizer down a loss, which it returns.
fn descend(model: &Sequential, adam: &mut Adam, loss: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let (_, loss, gradients) = value_and_grad_with(model, || {
        let loss = loss()?;
        Ok((adam.scale_loss(&loss)?, loss))
    })?;
    adam.step(gradients)?;
    Ok(loss)
}

fn train(options: &Options, precision: Precision) -> Result<()> {
    let (train, _) = datasets::mnist(options.digits.folder()?)?;
    let (generator, discriminator) = (&generator()?, &discriminator()?);
    let adam = || Adam::new(2e-4).beta_1(0.5).loss_scaling(precision == Precision::Mixed);
    let mut gan = Gan { generator, discriminator, g_adam: adam(), d_adam: adam(), precision };
    let fit = Fit::new(&mut gan, &train).batch_size(128).epochs(options.epochs as usize).on_epoch_end(|_| {
        let noise = Random::new(0).normal([GRID * GRID, NOISE], 0.0, 1.0)?;
        save_grid(&generator.forward(&noise, &mut Context::inference())?, &options.out)
    });
    options.digits.report(&fit.run()?);
    println!("digits: {}", options.out.display());
    Ok(())
}

fn save_grid(images: &Tensor, path: &Path) -> Result<()> {
    let grid = images.reshape([GRID, GRID, 28, 28])?.swap_axes(1, 2)?;
    let pixels: Vec<u8> = grid.to_vec::<f32>()?.iter().map(|pixel| ((pixel + 1.0) * 127.5).round() as u8).collect();
    Ok(write_atomically(path, |file| {
        let side = 28 * GRID as u32;
        let mut writer = png::Encoder::new(file, side, side).write_header()?;
        writer.write_image_data(&pixels)?;
        Ok(writer.finish()?)
    })?)
}

/// Trains a DCGAN on MNIST. With neither --data nor --download it uses a bundled sample, which needs more epochs.
#[derive(Parser)]
#[command(name = "gan")]
struct Options {
    #[command(flatten)]
    digits: digits::Digits,
    /// Passes through the training data
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// Where to write a PNG grid of drawn digits after each epoch
    #[arg(long, value_name = "FILE", default_value = "gan.png")]
    out: PathBuf,
    #[command(flatten)]
    run: common::Run,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.run.start(|precision| train(&options, precision))
}
