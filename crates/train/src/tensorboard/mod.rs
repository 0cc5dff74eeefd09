//! Logs that TensorBoard shows. For a training run, there is [a callback](crate::callbacks::TensorBoard).
//!
//! ```
//! use tinsmith_train::tensor::Tensor;
//! use tinsmith_train::tensorboard::Writer;
//!
//! # let folder = tempfile::tempdir()?;
//! let mut log = Writer::create(folder.path().join("samples"))?;
//! log.scalar("score", 0, 0.75)?;
//! log.image("digit", 0, &Tensor::eye(28)?)?;
//! # Ok::<(), tinsmith_train::tensor::Error>(())
//! ```

mod events;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use events::{Event, Histogram, Image, Summary, Tagged, Value};
use png::ColorType;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

/// As many as TensorBoard draws.
const BUCKETS: usize = 30;

/// One of TensorBoard's runs. Each value is in the file as soon as it has been logged.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
}

impl Writer {
    /// Starts a new event file in this folder. Earlier ones stay, and TensorBoard shows them as one run.
    pub fn create(folder: impl AsRef<Path>) -> Result<Self> {
        let (folder, now) = (folder.as_ref(), now());
        let name = format!("events.out.tfevents.{}.{:09}.{}", now.as_secs(), now.subsec_nanos(), std::process::id());
        let path = folder.join(name);
        let file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
        let mut writer = Self { path, file: file.map_err(|error| Error::from(error).within(folder.display()))? };
        writer.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(writer)
    }

    /// Logs a number, which TensorBoard keeps as an `f32`.
    pub fn scalar(&mut self, tag: &str, step: usize, value: f64) -> Result<()> {
        self.log(tag, step, Value::Scalar(value as f32))
    }

    /// Logs how a tensor's finite elements are spread.
    #[track_caller]
    pub fn histogram(&mut self, tag: &str, step: usize, values: &Tensor) -> Result<()> {
        let mut values = values.to_vec::<f64>()?;
        values.retain(|value| value.is_finite());
        let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(0.0);
        let (min, max) = (extreme(f64::min), extreme(f64::max));
        let buckets = if min < max { BUCKETS } else { 1 };
        let (width, mut counts) = ((max - min) / buckets as f64, vec![0.0; buckets]);
        values.iter().for_each(|value| counts[(((value - min) / width) as usize).min(buckets - 1)] += 1.0);
        let histogram = Histogram {
            min,
            max,
            count: values.len() as f64,
            sum: values.iter().sum(),
            sum_of_squares: values.iter().map(|value| value * value).sum(),
            limits: (1..=buckets).map(|bucket| min + width * bucket as f64).collect(),
            counts,
        };
        self.log(tag, step, Value::Histogram(histogram))
    }

    /// Logs a picture, `[height, width]` or `[height, width, channels]` with 1, 3 or 4 channels.
    /// Floats run from 0 to 1, and integers from 0 to 255.
    #[track_caller]
    pub fn image(&mut self, tag: &str, step: usize, pixels: &Tensor) -> Result<()> {
        let (height, width, colour) = match *pixels.shape() {
            [height, width] | [height, width, 1] => (height, width, ColorType::Grayscale),
            [height, width, 3] => (height, width, ColorType::Rgb),
            [height, width, 4] => (height, width, ColorType::Rgba),
            ref shape => {
                let reason = format!("{shape:?} is not a picture's height, width and 1, 3 or 4 channels");
                return Err(Error::new(ErrorKind::Shape, tag, reason));
            }
        };
        let scale = if pixels.dtype() == DType::I32 { 1.0 } else { 255.0 };
        let bytes: Vec<_> = pixels.to_vec::<f32>()?.iter().map(|pixel| (pixel * scale).round() as u8).collect();
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width as u32, height as u32);
        encoder.set_color(colour);
        let encoded = encoder.write_header().and_then(|mut file| file.write_image_data(&bytes).and(file.finish()));
        encoded.map_err(|error| Error::new(ErrorKind::Data, tag, error))?;
        let image = Image { height: height as i32, width: width as i32, channels: colour.samples() as i32, png };
        self.log(tag, step, Value::Image(image))
    }

    fn log(&mut self, tag: &str, step: usize, value: Value) -> Result<()> {
        let summary = Summary { value: Some(Tagged { tag: tag.into(), value: Some(value) }) };
        self.write(Event { step: step as i64, summary: Some(summary), ..Event::default() })
    }

    fn write(&mut self, event: Event) -> Result<()> {
        let record = Event { wall_time: now().as_secs_f64(), ..event }.record();
        self.file.write_all(&record).map_err(|error| Error::from(error).within(self.path.display()))
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
