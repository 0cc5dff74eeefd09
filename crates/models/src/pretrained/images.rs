//! Preparing images as `preprocessor_config.json` says. As in Pillow and torchvision, each pass rounds to bytes.

use std::io;
use std::ops::Range;

use tinsmith_formats::{Config, Map, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::options::harmless;

pub(super) const SETTINGS: &str = "preprocessor_config.json";

/// From this side up, a ResNet's image is squeezed into the square, and below it cropped.
const SQUEEZED_FROM: usize = 384;
const MAX_SIDE: usize = 8192;
/// Pillow's numbers for its filters.
const BILINEAR: usize = 2;
const BICUBIC: usize = 3;
/// The bits after the point in a filter's weights.
const PRECISION: u32 = 22;

/// Resizes, crops and normalizes an image as a [`ResNet`](crate::ResNet) or a [`ViT`](crate::ViT) was trained to see it.
#[derive(Clone, Debug)]
pub struct ImageProcessor {
    side: usize,
    /// The shorter side before the crop, if there is one.
    uncropped: Option<usize>,
    bicubic: bool,
    scale: f32,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl ImageProcessor {
    pub(super) fn for_resnet(json: &Map<String, Value>) -> Result<Self> {
        Ok(Config::read(SETTINGS, json, |config| {
            require_class(config, "ConvNext")?;
            let size = config.optional::<Value>("size")?.unwrap_or(json!(SQUEEZED_FROM));
            let side = size.get("shortest_edge").unwrap_or(&size).as_u64().map(|side| side as usize);
            let Some(side @ 1..=MAX_SIDE) = side else {
                return Err(config.error("size", format!("it must give a shortest edge of 1 to {MAX_SIDE}")));
            };
            let kept = config.optional::<f64>("crop_pct")?.unwrap_or(0.875);
            if !(0.1..=1.0).contains(&kept) {
                return Err(config.error("crop_pct", "it must be from 0.1 to 1"));
            }
            config.only("default_to_square", json!(false))?;
            Self::read(config, side, (side < SQUEEZED_FROM).then_some((side as f64 / kept) as usize), BICUBIC)
        })?)
    }

    /// A ViT has learned a vector for each patch of one size of image, into which every image is squeezed.
    pub(super) fn for_vit(json: &Map<String, Value>, side: usize) -> Result<Self> {
        Ok(Config::read(SETTINGS, json, |config| {
            require_class(config, "ViT")?;
            let size = config.optional::<Value>("size")?.unwrap_or(json!(224));
            if ![json!(side), json!([side, side]), json!({ "height": side, "width": side })].contains(&size) {
                return Err(config.error("size", format!("it is {size}, and the model takes {side} × {side} pixels")));
            }
            config.only("default_to_square", json!(true))?;
            Self::read(config, side, None, BILINEAR)
        })?)
    }

    /// The options that both kinds have.
    fn read(config: &mut Config<'_>, side: usize, uncropped: Option<usize>, filter: usize) -> io::Result<Self> {
        let bicubic = match config.optional("resample")?.unwrap_or(filter) {
            filter @ (BILINEAR | BICUBIC) => filter == BICUBIC,
            _ => return Err(config.error("resample", "only 2, bilinear, and 3, bicubic, are supported")),
        };
        let mut ours = Self { side, uncropped, bicubic, scale: 1.0 / 255.0, mean: [0.5; 3], deviation: [0.5; 3] };
        config.update("rescale_factor", &mut ours.scale)?;
        config.update("image_mean", &mut ours.mean)?;
        config.update("image_std", &mut ours.deviation)?;
        if config.optional("do_rescale")? == Some(false) {
            ours.scale = 1.0;
        }
        if config.optional("do_normalize")? == Some(false) {
            (ours.mean, ours.deviation) = ([0.0; 3], [1.0; 3]);
        }
        config.only("do_resize", json!(true))?;
        for option in ["do_center_crop", "do_pad"] {
            if config.optional(option)? == Some(true) {
                return Err(config.error(option, "true is not supported"));
            }
        }
        harmless(config, "crop_size pad_size do_convert_rgb data_format input_data_format device disable_grouping");
        harmless(config, "return_tensors processor_class _valid_processor_keys");
        Ok(ours)
    }

    /// The shape of a prepared image: `[height, width, 3]`.
    pub fn shape(&self) -> [usize; 3] {
        [self.side, self.side, 3]
    }

    /// From the red, green and blue bytes of an image, row by row, to the model's input, of [`shape`](Self::shape).
    #[track_caller]
    pub fn prepare(&self, pixels: &[u8], height: usize, width: usize) -> Result<Vec<f32>> {
        if pixels.is_empty() || height.saturating_mul(width).saturating_mul(3) != pixels.len() {
            let reason = format!("{} bytes are not {height} × {width} pixels of three colours", pixels.len());
            return Err(Error::new(ErrorKind::Shape, "image", reason));
        }
        let taps = |old: usize| {
            let new = self.uncropped.map_or(self.side, |shorter| shorter * old / height.min(width));
            let first = (new - self.side) / 2;
            Vec::from_iter((first..first + self.side).map(|at| self.taps(at, old, new)))
        };
        let (down, across) = (taps(height), taps(width));
        let rows = down[0].0.start..down[self.side - 1].0.end;
        let mut narrow = Vec::with_capacity(rows.len() * self.side * 3);
        for row in pixels.chunks(width * 3).take(rows.end).skip(rows.start) {
            for (span, weights) in &across {
                narrow.extend([0, 1, 2].map(|colour| filter(&row[span.start * 3 + colour..], 3, weights)));
            }
        }
        let (line, mut prepared) = (self.side * 3, Vec::new());
        for (span, weights) in &down {
            prepared.extend((0..line).map(|at| {
                let byte = filter(&narrow[(span.start - rows.start) * line + at..], line, weights);
                (f32::from(byte) * self.scale - self.mean[at % 3]) / self.deviation[at % 3]
            }));
        }
        Ok(prepared)
    }

    /// The old pixels that make a new one along an axis, and their weights. In shrinking, the filter widens.
    fn taps(&self, at: usize, old: usize, new: usize) -> (Range<usize>, Vec<i32>) {
        let ratio = old as f64 / new as f64;
        let (centre, stretch) = ((at as f64 + 0.5) * ratio, ratio.max(1.0));
        let reach = stretch * if self.bicubic { 2.0 } else { 1.0 };
        let span = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(old);
        let weight = |pixel: usize| match ((pixel as f64 + 0.5 - centre) / stretch).abs() {
            x if !self.bicubic => (1.0 - x).max(0.0),
            // Keys's cubic, with a = -0.5.
            x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            x if x < 2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
            _ => 0.0,
        };
        let unit = f64::from(1 << PRECISION) / span.clone().map(weight).sum::<f64>();
        (span.clone(), span.map(|pixel| (weight(pixel) * unit).round() as i32).collect())
    }
}

fn require_class(config: &mut Config<'_>, family: &str) -> io::Result<()> {
    for option in ["feature_extractor_type", "image_processor_type"] {
        if let Some(class) = config.optional::<String>(option)?.filter(|class| !class.starts_with(family)) {
            return Err(config.error(option, format!("`{class}` is not supported, only {family}'s")));
        }
    }
    Ok(())
}

fn filter(bytes: &[u8], stride: usize, weights: &[i32]) -> u8 {
    let sum: i64 =
        weights.iter().enumerate().map(|(at, &weight)| i64::from(bytes[at * stride]) * i64::from(weight)).sum();
    ((sum + (1 << (PRECISION - 1))) >> PRECISION).clamp(0, 255) as u8
}
