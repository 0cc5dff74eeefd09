//! Python's indexing and slicing.

use tinsmith_formats::{FromValue, Value};
use tinsmith_tensor::record::{Call, summarized};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

/// `x[key]`, where the key holds integers, slices, `None` and `...`.
pub(super) fn get_item(x: &Tensor, key: &Value) -> Result<Tensor> {
    let parts = Vec::<Value>::from_value(key)?;
    let is_ellipsis = |part: &Value| part["class_name"] == "__ellipsis__";
    let named = parts.iter().filter(|part| !part.is_null() && !is_ellipsis(part)).count();
    let (mut y, mut axis) = (x.clone(), 0);
    for part in &parts {
        if is_ellipsis(part) {
            axis += x.rank().saturating_sub(named);
        } else if part.is_null() {
            (y, axis) = (y.expand_dims(axis)?, axis + 1);
        } else if part["class_name"] == "__slice__" {
            let [start, stop, step] = ["start", "stop", "step"].map(|name| Option::from_value(&part["config"][name]));
            (y, axis) = (slice(&y, axis, [start?, stop?], step?.unwrap_or(1))?, axis + 1);
        } else {
            y = y.index(axis, isize::from_value(part)?)?;
        }
    }
    Ok(y)
}

/// Bounds beyond the axis are moved to its ends.
fn slice(x: &Tensor, axis: usize, bounds: [Option<isize>; 2], step: isize) -> Result<Tensor> {
    let size = x.dim(axis)? as isize;
    let places = bounds.map(|bound| bound.map(|bound| if bound < 0 { bound + size } else { bound }));
    let (ahead, [start, stop]) = match step {
        0 => return Err(Error::new(ErrorKind::Argument, "slice", "its step must not be 0")),
        1.. => (x.clone(), places),
        _ => (x.flip(axis)?, places.map(|bound| bound.map(|bound| (size - 1).saturating_sub(bound)))),
    };
    let start = start.unwrap_or(0).clamp(0, size);
    let y = ahead.slice_step(axis, start..stop.unwrap_or(size).clamp(start, size), step.unsigned_abs())?;
    Ok(summarized(Call::ClampedSlice { axis, bounds: &bounds, step }, &[x], y))
}

/// Into equal parts, or at a list of positions.
pub(super) fn split(x: &Tensor, cuts: &Value, axis: isize) -> Result<Vec<Tensor>> {
    if cuts.is_number() {
        return x.split(usize::from_value(cuts)?, axis);
    }
    x.dim(axis)?;
    let cuts = Vec::<isize>::from_value(cuts)?;
    let bounds: Vec<_> = [None].into_iter().chain(cuts.into_iter().map(Some)).chain([None]).collect();
    bounds.windows(2).map(|pair| slice(x, axis.rem_euclid(x.rank() as isize) as usize, [pair[0], pair[1]], 1)).collect()
}
