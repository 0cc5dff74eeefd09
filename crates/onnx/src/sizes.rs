//! Numbers that follow the inputs' open axes, and the nodes that work them out.

use std::array::from_fn;
use std::fmt::Display;

use tinsmith_layers::tensor::{Detail, Error, ErrorKind, Result};

use crate::builder::{Builder, Name};
use crate::proto::int;

/// The recordings from which a size's formula is worked out.
pub const FITTED: usize = 4;
/// Those, and two checks at sizes far from theirs, which each formula must predict: a large batch, and long axes.
pub const RECORDINGS: usize = FITTED + 2;

/// A number, as each recording had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size(pub [i64; RECORDINGS]);

impl Size {
    pub const ONE: Self = Self::of(1);

    pub const fn of(value: i64) -> Self {
        Self([value; RECORDINGS])
    }

    pub fn fixed(self) -> Option<i64> {
        (self == Self::of(self.0[0])).then_some(self.0[0])
    }

    pub fn with(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self(from_fn(|run| combine(self.0[run], other.0[run])))
    }

    /// The whole numbers for which this is `factor * other + rest`. The checks take no part in finding them.
    fn line_in(self, other: Self) -> Option<(i64, i64)> {
        let run = other.0[..FITTED].iter().position(|&value| value != other.0[0])?;
        let factor = (self.0[run] - self.0[0]) / (other.0[run] - other.0[0]);
        Some((factor, self.with(other, |ours, theirs| ours.saturating_sub(factor.saturating_mul(theirs))).fixed()?))
    }
}

/// The error for something that cannot be made to follow the open axes.
pub fn cannot_follow_size(subject: impl Display, what: &str) -> Error {
    let reason = format!(
        "{what} depends on the batch size or on another open size in a way that cannot be exported; \
         give that axis a fixed size"
    );
    Error::new(ErrorKind::Shape, subject, reason).with_detail(Detail::DynamicAxis)
}

impl Builder<'_> {
    /// An `i64` vector of one element. A size that varies is read from the shape of an earlier value, or else computed
    /// as `factor * product + rest`, where the product is of up to three such sizes.
    pub fn size(&mut self, size: Size) -> Result<Name> {
        if let Some(value) = size.fixed() {
            return Ok(self.ints(&[value]));
        }
        if let Some(name) = self.sizes.get(&size) {
            return Ok(name.clone());
        }
        let name = match self.known.iter().find(|known| known.0 == size) {
            Some(&(_, id, axis)) => {
                let (value, axis) = self.any_form(id, axis)?;
                self.node("Shape", &[&value], [int("start", axis), int("end", axis + 1)])
            }
            None => self.derived(size)?,
        };
        self.sizes.insert(size, name.clone());
        Ok(name)
    }

    fn derived(&mut self, size: Size) -> Result<Name> {
        let known: Vec<_> = self.known.iter().map(|known| known.0).collect();
        let mut products = vec![(Vec::new(), Size::ONE)];
        for _ in 0..3 {
            let longer = |(factors, product): &(Vec<Size>, Size), next: Size| {
                ([&factors[..], &[next]].concat(), product.with(next, i64::saturating_mul))
            };
            products = products.iter().flat_map(|shorter| known.iter().map(|&next| longer(shorter, next))).collect();
            let fits = products.iter().filter_map(|(factors, product)| Some((factors, size.line_in(*product)?)));
            let Some((factors, (scale, rest))) = fits.min_by_key(|(_, (_, rest))| rest.abs()) else { continue };
            let mut name = self.size(factors[0])?;
            for &factor in factors[1..].iter().chain((scale != 1).then_some(&Size::of(scale))) {
                let factor = self.size(factor)?;
                name = self.op("Mul", &[&name, &factor]);
            }
            if rest != 0 {
                let rest = self.ints(&[rest]);
                name = self.op("Add", &[&name, &rest]);
            }
            return Ok(name);
        }
        Err(cannot_follow_size(format!("a number that was {:?} in turn", size.0), "it"))
    }

    /// An `i64` vector.
    pub fn shape(&mut self, sizes: &[Size]) -> Result<Name> {
        if let Some(values) = sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>() {
            return Ok(self.ints(&values));
        }
        let mut parts = sizes.iter().map(|&size| self.size(size)).collect::<Result<Vec<_>>>()?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { self.concat(&parts, 0) })
    }

    /// An `i64` of rank 0.
    pub fn count(&mut self, size: Size) -> Result<Name> {
        let size = self.size(size)?;
        Ok(self.with_ints("Squeeze", &size, &[0]))
    }

    /// The `i64`s from 0 to below `end`.
    pub fn range(&mut self, end: Size) -> Result<Name> {
        let [start, end, step] = [self.count(Size::of(0))?, self.count(end)?, self.count(Size::ONE)?];
        Ok(self.op("Range", &[&start, &end, &step]))
    }
}
