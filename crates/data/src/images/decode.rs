//! One image, decoded and resized as Keras's `image_dataset_from_directory` does it.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageReader, Limits};
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::bytes::{unreadable, up_to};

/// The limit on a file, and on its pixels once decoded.
const MAX_BYTES: usize = 512 << 20;

pub(super) fn open(path: &Path) -> Result<DynamicImage> {
    let bad = |reason: &dyn std::fmt::Display| Error::new(ErrorKind::Data, "not a readable image", reason);
    let bytes = up_to(&mut File::open(path).map_err(unreadable)?, MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES {
        return Err(bad(&"it is past the limit of 512 MiB"));
    }
    if is_cut_jpeg(&bytes) {
        return Err(bad(&"it ends early"));
    }
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().map_err(unreadable)?;
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_BYTES as u64);
    reader.limits(limits);
    let image = reader.decode().map_err(|error| bad(&error))?;
    if image.height() == 0 || image.width() == 0 { Err(bad(&"it has no pixels")) } else { Ok(image) }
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

/// The JPEG decoder fills in what is missing from a file without a word, so its end marker is looked for here.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else { return false };
    // The segments before the first scan may hold a thumbnail, with an end marker of its own.
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}
