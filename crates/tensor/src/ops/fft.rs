//! Discrete Fourier transforms of any length, in `O(n log n)`. As in Keras, complex numbers are a pair of real tensors.
//!
//! A short transform is a matrix product. A longer one splits into short ones by Cooley and Tukey's method, and one
//! whose length has no small factor becomes a convolution by Bluestein's.

use std::f64::consts::TAU;

use super::operand::{common_type, float_type};
use crate::{DType, Result, Tensor};

/// The longest transform that is one matrix product.
const MAX_RADIX: usize = 64;
/// Bluestein's method needs a power of two of at least twice the length, and room in an `i32` for its phases.
const MAX_LENGTH: usize = 1 << 28;

impl Tensor {
    /// The Fourier transform of `(real, imaginary)` along the last axis, as NumPy's `fft`.
    #[track_caller]
    pub fn fft(x: (&Self, &Self)) -> Result<(Self, Self)> {
        Complex::checked("fft", x, 1)?.transform()?.parts_like(x)
    }

    /// The inverse of [`fft`](Self::fft).
    #[track_caller]
    pub fn ifft(x: (&Self, &Self)) -> Result<(Self, Self)> {
        Complex::checked("ifft", x, 1)?.inverse()?.parts_like(x)
    }

    /// The Fourier transform of `(real, imaginary)` along the last two axes.
    #[track_caller]
    pub fn fft2(x: (&Self, &Self)) -> Result<(Self, Self)> {
        Complex::checked("fft2", x, 2)?.transform()?.transposed()?.transform()?.transposed()?.parts_like(x)
    }

    /// The inverse of [`fft2`](Self::fft2).
    #[track_caller]
    pub fn ifft2(x: (&Self, &Self)) -> Result<(Self, Self)> {
        Complex::checked("ifft2", x, 2)?.inverse()?.transposed()?.inverse()?.transposed()?.parts_like(x)
    }

    /// The first `length / 2 + 1` terms of the Fourier transform of real numbers along the last axis, as
    /// `(real, imaginary)`. The axis is first cut, or padded with zeros, to `length` if that is given.
    #[track_caller]
    pub fn rfft(&self, length: Option<usize>) -> Result<(Self, Self)> {
        let size = self.shape()[self.axis("rfft", -1)?];
        let length = self.transform_length("rfft", length.unwrap_or(size))?;
        let real = self.cast(DType::F32)?.with_length(length)?;
        let spectrum = Complex { imaginary: real.zeros_like(), real }.transform()?;
        spectrum.with_length(length / 2 + 1)?.parts_like((self, self))
    }

    /// The inverse of [`rfft`](Self::rfft): `length` real numbers from the first half of their transform.
    /// Without a length, `m` terms give `2 (m - 1)` numbers.
    #[track_caller]
    pub fn irfft(x: (&Self, &Self), length: Option<usize>) -> Result<Self> {
        let half = Complex::checked("irfft", x, 1)?;
        let length = x.0.transform_length("irfft", length.unwrap_or(2 * (half.length() - 1)))?;
        let Complex { real, imaginary } = half.with_length(length / 2 + 1)?;
        // The second half of the spectrum is the conjugate of the first, backwards.
        let mirrored = 1..length.div_ceil(2);
        let real = Self::concat([&real, &real.slice(-1, mirrored.clone())?.flip(-1)?], -1)?;
        let imaginary = Self::concat([&imaginary, &(-imaginary.slice(-1, mirrored)?.flip(-1)?)?], -1)?;
        Ok(Complex { real, imaginary }.inverse()?.parts_like(x)?.0)
    }

    #[track_caller]
    fn transform_length(&self, name: &str, length: usize) -> Result<usize> {
        if length == 0 || length > MAX_LENGTH {
            return Err(self.misfit(name, format!("a transform's length must be from 1 to {MAX_LENGTH}, not {length}")));
        }
        Ok(length)
    }

    /// With its last axis cut, or padded with zeros.
    #[track_caller]
    fn with_length(&self, length: usize) -> Result<Self> {
        let (size, mut widths) = (self.dim(-1)?, vec![(0, 0); self.rank()]);
        widths[self.rank() - 1].1 = length.saturating_sub(size);
        self.slice(-1, ..length.min(size))?.pad(widths, 0)
    }
}

/// Two `f32` tensors of one shape.
struct Complex {
    real: Tensor,
    imaginary: Tensor,
}

impl Complex {
    /// The user's pair, if its last `axes` can be transformed.
    #[track_caller]
    fn checked(name: &str, (real, imaginary): (&Tensor, &Tensor), axes: usize) -> Result<Self> {
        real.same_device(name, imaginary)?;
        if real.shape() != imaginary.shape() {
            return Err(real.misfit(name, format!("the imaginary part, {:?}, differs from it", imaginary.shape())));
        }
        for axis in -(axes as isize)..0 {
            real.transform_length(name, real.shape()[real.axis(name, axis)?])?;
        }
        Ok(Self { real: real.cast(DType::F32)?, imaginary: imaginary.cast(DType::F32)? })
    }

    /// The two parts, in the type of the user's pair.
    #[track_caller]
    fn parts_like(&self, given: (&Tensor, &Tensor)) -> Result<(Tensor, Tensor)> {
        let dtype = float_type(common_type(given.0.dtype, given.1.dtype));
        Ok((self.real.cast(dtype)?, self.imaginary.cast(dtype)?))
    }

    /// `exp(-2πi k / period)` for integers `k` in `0..2³¹ - period`.
    #[track_caller]
    fn roots_of_unity(k: &Tensor, period: usize) -> Result<Self> {
        // Whole turns are dropped while that is exact, which leaves an angle within ±π.
        let half = (period / 2) as i32;
        let angle = ((((k + half)? % period as i32)? - half)? * (-TAU / period as f64))?;
        Ok(Self { real: angle.cos()?, imaginary: angle.sin()? })
    }

    /// `exp(-2πi row column / period)`.
    #[track_caller]
    fn twiddles(&self, [rows, columns]: [usize; 2], period: usize) -> Result<Self> {
        let device = &self.real.device;
        Self::roots_of_unity(&(Tensor::positions(device, &[rows, 1]) * Tensor::positions(device, &[columns]))?, period)
    }

    fn length(&self) -> usize {
        self.real.shape()[self.real.rank() - 1]
    }

    #[track_caller]
    fn with_length(&self, length: usize) -> Result<Self> {
        Ok(Self { real: self.real.with_length(length)?, imaginary: self.imaginary.with_length(length)? })
    }

    #[track_caller]
    fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self { real: self.real.reshape(shape)?, imaginary: self.imaginary.reshape(shape)? })
    }

    #[track_caller]
    fn transposed(&self) -> Result<Self> {
        Ok(Self { real: self.real.swap_axes(-1, -2)?, imaginary: self.imaginary.swap_axes(-1, -2)? })
    }

    #[track_caller]
    fn times(&self, other: &Self) -> Result<Self> {
        let ([a, b], [c, d]) = ([&self.real, &self.imaginary], [&other.real, &other.imaginary]);
        Ok(Self { real: ((a * c)? - b * d)?, imaginary: ((a * d)? + b * c)? })
    }

    /// Exchanging the parts before and after a transform inverts it, up to its scale.
    #[track_caller]
    fn inverse(self) -> Result<Self> {
        let length = self.length() as f32;
        let Self { real, imaginary } = Self { real: self.imaginary, imaginary: self.real }.transform()?;
        Ok(Self { real: (imaginary / length)?, imaginary: (real / length)? })
    }

    /// Along the last axis.
    #[track_caller]
    fn transform(&self) -> Result<Self> {
        let length = self.length();
        if length <= MAX_RADIX {
            let Self { real: c, imaginary: d } = self.twiddles([length, length], length)?;
            let (a, b) = (&self.real, &self.imaginary);
            return Ok(Self { real: (a.matmul(&c)? - b.matmul(&d))?, imaginary: (a.matmul(&d)? + b.matmul(&c))? });
        }
        let Some(radix) = (2..=MAX_RADIX.min(length.isqrt())).rfind(|&radix| length.is_multiple_of(radix)) else {
            return self.by_convolution();
        };
        let rest = length / radix;
        let strided = self.reshaped(&[self.real.size() / length, rest, radix])?.transposed()?.transform()?;
        let turned = strided.times(&self.twiddles([radix, rest], length)?)?;
        turned.transposed()?.transform()?.transposed()?.reshaped(self.real.shape())
    }

    /// Since `2jk = j² + k² - (k - j)²`, a transform is a convolution with a chirp, which may be padded to any length.
    #[track_caller]
    fn by_convolution(&self) -> Result<Self> {
        let length = self.length();
        let padded = (2 * length - 1).next_power_of_two();
        let places = Tensor::positions(&self.real.device, &[length]);
        let chirp = Self::roots_of_unity(&squares_modulo(&places, 2 * length)?, 2 * length)?;
        // The conjugate chirp at the distances from `1 - length` to `length - 1`, wrapped around.
        let [real, imaginary] = [chirp.real.clone(), (-&chirp.imaginary)?];
        let filter = Self {
            real: Tensor::concat([real.with_length(padded + 1 - length)?, real.slice(0, 1..)?.flip(0)?], 0)?,
            imaginary: Tensor::concat(
                [imaginary.with_length(padded + 1 - length)?, imaginary.slice(0, 1..)?.flip(0)?],
                0,
            )?,
        };
        let spectrum = self.times(&chirp)?.with_length(padded)?.transform()?;
        spectrum.times(&filter.transform()?)?.inverse()?.with_length(length)?.times(&chirp)
    }
}

/// `k² % modulus` for `k` below half the modulus, by long multiplication in a base small enough for an `i32`.
#[track_caller]
fn squares_modulo(k: &Tensor, modulus: usize) -> Result<Tensor> {
    let base = i32::MAX as usize / (modulus + modulus / 2);
    let mut rest = k.zeros_like();
    for power in (0..=(modulus / 2).ilog(base)).rev() {
        let digit = (k.floor_divide(base.pow(power) as i32)? % base as i32)?;
        rest = (((rest * base as i32)? + k * digit)? % modulus as i32)?;
    }
    Ok(rest)
}
