//! A run's scores and weights for TensorBoard.

use std::path::PathBuf;

use tinsmith_ranks as ranks;
use tinsmith_tensor::{Device, ErrorKind, Result, Tensor};

use super::{Callback, Run};
use crate::progress::warn;
use crate::tensorboard::Writer;

/// The most rows or columns of a weight's picture. A larger one is thinned out.
const MOST_PIXELS: usize = 256;

/// Logs each epoch for TensorBoard as Keras does: the scores as `epoch_loss` and so on, in the runs `train` and
/// `validation`. For anything else, use a [`Writer`]. If a log cannot be written in mid-run, the run warns and goes
/// on without it.
#[derive(Debug)]
#[must_use]
pub struct TensorBoard {
    folder: PathBuf,
    histogram_freq: usize,
    write_images: bool,
    /// For training, and then for validation if there is any.
    writers: Vec<Writer>,
}

impl TensorBoard {
    /// Logs to this folder, which `tensorboard --logdir` takes.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), histogram_freq: 0, write_images: false, writers: Vec::new() }
    }

    /// Logs a histogram of each weight every this many epochs. By default, 0: never.
    pub fn histogram_freq(self, histogram_freq: usize) -> Self {
        Self { histogram_freq, ..self }
    }

    /// Whether each histogram comes with a picture of its weight. Off by default.
    pub fn write_images(self, write_images: bool) -> Self {
        Self { write_images, ..self }
    }
}

impl Callback for TensorBoard {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        let runs = ["train", "validation"].into_iter().take(1 + usize::from(run.has_validation()));
        self.writers = runs
            .filter(|_| ranks::is_first())
            .map(|name| Writer::create(self.folder.join(name)))
            .collect::<Result<_>>()?;
        Ok(())
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        match self.log(run) {
            Err(error) if error.kind() == ErrorKind::Io => {
                warn(&format!("the run goes on without TensorBoard's log: {}", error.message()));
                self.writers.clear();
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl TensorBoard {
    fn log(&mut self, run: &mut Run<'_>) -> Result<()> {
        let (epoch, mut scores) = (run.epoch(), run.scores()?);
        let [train, validation @ ..] = &mut self.writers[..] else { return Ok(()) };
        if let Some(optimizer) = run.optimizers().first().filter(|_| scores.get("learning_rate").is_err()) {
            scores.set("learning_rate", optimizer.current_learning_rate()?);
        }
        for (name, score) in scores.iter() {
            let (name, writer) = name.strip_prefix("val_").zip(validation.first_mut()).unwrap_or((name, train));
            writer.scalar(&format!("epoch_{name}"), epoch, score)?;
        }
        if self.histogram_freq > 0 && epoch.is_multiple_of(self.histogram_freq) {
            for (path, weight) in run.model().named_params().into_iter().filter(|(_, weight)| weight.value().size() > 0)
            {
                let weight = weight.value().to_device(&Device::cpu())?;
                train.histogram(&format!("{path}/histogram"), epoch, &weight)?;
                if self.write_images {
                    train.image(&format!("{path}/image"), epoch, &picture(&weight)?)?;
                }
            }
        }
        Ok(())
    }
}

/// A column for each output, with grey for zero.
fn picture(weight: &Tensor) -> Result<Tensor> {
    let columns = weight.shape().last().copied().unwrap_or(1);
    let (rows, values) = (weight.size() / columns, weight.to_vec::<f32>()?);
    let thinned = |count: usize| (0..count).step_by(count.div_ceil(MOST_PIXELS));
    let greatest = values.iter().fold(f32::MIN_POSITIVE, |greatest, value| greatest.max(value.abs()));
    let places = thinned(rows).flat_map(|row| thinned(columns).map(move |column| row * columns + column));
    let pixels = places.map(|at| 0.5 + 0.5 * values[at] / greatest).collect();
    weight.device().scope(|| Tensor::from_vec::<f32>(pixels, [thinned(rows).len(), thinned(columns).len()]))
}
