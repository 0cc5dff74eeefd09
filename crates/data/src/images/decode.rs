//! One image, decoded and resized as Keras's `image_dataset_from_directory` does it.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use tinsmith_tensor::{Error, ErrorKind, Result};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::bytes::{unreadable, up_to};

/// The limit on a file, and on its pixels once decoded.
const MAX_BYTES: usize = 512 << 20;

fn bad(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, "not a readable image", reason)
}

/// If `is_upright`, the image is turned and mirrored as its EXIF orientation says, which is how viewers show it.
pub(super) fn open(path: &Path, is_upright: bool) -> Result<DynamicImage> {
    let bytes = up_to(&mut File::open(path).map_err(unreadable)?, MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES {
        return Err(bad("it is past the limit of 512 MiB"));
    }
    let mut reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format().map_err(unreadable)?;
    let (is_jpeg, mut limits) = (reader.format() == Some(ImageFormat::Jpeg), Limits::no_limits());
    limits.max_alloc = Some(MAX_BYTES as u64);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder().map_err(bad)?;
    limits.reserve(decoder.total_bytes()).map_err(bad)?;
    let orientation = if is_upright { decoder.orientation().map_err(bad)? } else { Orientation::NoTransforms };
    let mut image = match is_jpeg {
        true => whole_jpeg(&bytes, decoder.dimensions())?,
        false => DynamicImage::from_decoder(decoder).map_err(bad)?,
    };
    image.apply_orientation(orientation);
    if image.height() == 0 || image.width() == 0 { Err(bad("it has no pixels")) } else { Ok(image) }
}

/// `image` has this decoder fill in what is missing from a file without a word. In incremental mode that is an error.
fn whole_jpeg(bytes: &[u8], (width, height): (u32, u32)) -> Result<DynamicImage> {
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.set_incremental_mode(true);
    let pixels =
        decoder.decode().map_err(|error| if error.is_recoverable_eof() { bad("it ends early") } else { bad(error) })?;
    RgbImage::from_raw(width, height, pixels)
        .map(DynamicImage::from)
        .ok_or_else(|| bad("its colours are not supported"))
}

/// Fills `out` with pixels from 0 to 255.
pub(super) fn resize(image: DynamicImage, [height, width, channels]: [usize; 3], out: &mut [f32]) {
    let (rows, columns) = (image.height() as usize, image.width() as usize);
    let pixels = match channels {
        1 => image.into_rgb8().pixels().map(|pixel| luma(pixel.0)).collect(),
        3 => image.into_rgb8().into_raw(),
        _ => image.into_rgba8().into_raw(),
    };

    let across = taps(columns, width);
    for (line, (above, below, down)) in out.chunks_mut(width * channels).zip(taps(rows, height)) {
        for (pixel, &(left, right, along)) in line.chunks_mut(channels).zip(&across) {
            for (channel, value) in pixel.iter_mut().enumerate() {
                let at = |row: usize, column: usize| f32::from(pixels[(row * columns + column) * channels + channel]);
                let [top, bottom] = [above, below].map(|row| at(row, left) + (at(row, right) - at(row, left)) * along);
                *value = top + (bottom - top) * down;
            }
        }
    }
}

/// For each new pixel along an axis, the two old ones around its centre and the share of the second.
fn taps(old: usize, new: usize) -> Vec<(usize, usize, f32)> {
    let tap = |at: usize| {
        let centre = ((at as f32 + 0.5) * (old as f32 / new as f32) - 0.5).max(0.0);
        ((centre as usize).min(old - 1), (centre as usize + 1).min(old - 1), centre.fract())
    };
    (0..new).map(tap).collect()
}

/// By ITU-R 601, as in TensorFlow and Pillow. The `image` crate's own weights are those of 709.
fn luma([red, green, blue]: [u8; 3]) -> u8 {
    ((299 * u32::from(red) + 587 * u32::from(green) + 114 * u32::from(blue) + 500) / 1000) as u8
}
