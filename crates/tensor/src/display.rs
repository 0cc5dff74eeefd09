//! Printing tensors. Printing reads the values, so it runs the queued work.

use std::fmt;

use crate::record::paused;
use crate::{DType, Element, Result, Tensor};

/// A tensor of more elements than this shows only the ends of each axis.
const FULL_LIMIT: usize = 1000;
const EDGE: usize = 3;

/// Prints the elements in nested brackets. A precision, as in `{:.2}`, sets the decimals; the default is 4.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match paused(|| Excerpt::of(self, f.precision().unwrap_or(4))) {
            Ok(excerpt) => excerpt.write(f, 0, &excerpt.cells),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

/// Prints the shape, type and device, and then the elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.rank() > 1 { "\n" } else { " " };
        write!(f, "Tensor {:?} {} on {}:{gap}", self.shape(), self.dtype, self.device)?;
        fmt::Display::fmt(self, f)
    }
}

/// The elements to show, as text of one width.
struct Excerpt {
    cells: Vec<String>,
    /// For each axis: how many are shown, and whether some are left out.
    axes: Vec<(usize, bool)>,
}

impl Excerpt {
    fn of(tensor: &Tensor, decimals: usize) -> Result<Self> {
        let mut shown = tensor.clone();
        let mut axes = Vec::new();
        for (axis, &size) in tensor.shape().iter().enumerate() {
            let cut = tensor.size() > FULL_LIMIT && size > 2 * EDGE;
            if cut {
                shown = Tensor::concat([shown.slice(axis, ..EDGE)?, shown.slice(axis, size - EDGE..)?], axis)?;
            }
            axes.push((shown.shape()[axis], cut));
        }
        let cells = match tensor.dtype {
            DType::Bool => plain::<bool>(&shown)?,
            dtype if dtype.is_integer() => plain::<i64>(&shown)?,
            _ => floats(&shown.to_vec()?, decimals),
        };
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        Ok(Self { cells: cells.iter().map(|cell| format!("{cell:>width$}")).collect(), axes })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &[String]) -> fmt::Result {
        if cells.is_empty() {
            return f.write_str("[]");
        }
        let Some(&(size, cut)) = self.axes.get(axis) else { return f.write_str(&cells[0]) };
        let separator = match self.axes.len() - axis - 1 {
            0 => ", ".to_string(),
            below => format!(",{}{}", "\n".repeat(below.min(2)), " ".repeat(axis + 1)),
        };
        for (index, part) in cells.chunks(cells.len() / size).enumerate() {
            f.write_str(if index == 0 { "[" } else { &separator })?;
            if cut && index == EDGE {
                write!(f, "...{separator}")?;
            }
            self.write(f, axis + 1, part)?;
        }
        f.write_str("]")
    }
}

fn plain<T: Element>(tensor: &Tensor) -> Result<Vec<String>> {
    Ok(tensor.to_vec::<T>()?.iter().map(T::to_string).collect())
}

/// Fixed decimals, unless the largest number would then be too long or show too few digits.
fn floats(values: &[f32], decimals: usize) -> Vec<String> {
    let largest = values.iter().filter(|value| value.is_finite()).fold(0f32, |most, value| most.max(value.abs()));
    let fixed = largest == 0.0 || (1e-3..1e7).contains(&largest);
    values
        .iter()
        .map(|value| if fixed { format!("{value:.decimals$}") } else { format!("{value:.decimals$e}") })
        .collect()
}
