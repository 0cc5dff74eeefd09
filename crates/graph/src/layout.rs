//! Internal: views as shapes and strides.

use smallvec::SmallVec;

/// Sizes, outermost first.
pub type Dims = SmallVec<[usize; 4]>;
/// Steps in elements. Zero repeats an element; a negative step walks backwards.
pub type Strides = SmallVec<[isize; 4]>;

/// The most elements that a tensor may have, so that every address fits an `i32` in a kernel.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Where each element of a view lies in a flat buffer.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Dims,
    pub strides: Strides,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// The row-major layout of a whole buffer.
    #[inline]
    pub fn packed(shape: &[usize]) -> Self {
        let mut strides = zeros(shape.len());
        let mut step = 1;
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step *= size as isize;
        }
        Self { shape: copied(shape), strides, offset: 0 }
    }

    /// One element, repeated.
    #[inline]
    pub fn repeated(shape: &[usize]) -> Self {
        Self { shape: copied(shape), strides: zeros(shape.len()), offset: 0 }
    }

    /// The same elements, repeated to a shape that they broadcast to.
    pub fn stretched(&self, shape: &[usize]) -> Self {
        let mut wide = Self { offset: self.offset, ..Self::repeated(shape) };
        let axes = self.shape.iter().zip(&self.strides).rev();
        for (stride, (&size, &own)) in wide.strides.iter_mut().rev().zip(axes) {
            *stride = if size == 1 { 0 } else { own };
        }
        wide
    }

    #[inline]
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements follow each other in row-major order, from any offset.
    #[inline]
    pub fn is_packed(&self) -> bool {
        let mut step = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == step;
            step *= size as isize;
            fits
        })
    }

    /// The same walk with as few axes as possible: none of size 1, and neighbours merged where they can be.
    pub fn collapsed(&self) -> Self {
        let mut out = Self { offset: self.offset, ..Self::default() };
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size != 1) {
            match (out.shape.last_mut(), out.strides.last_mut()) {
                (Some(last), Some(last_stride)) if *last_stride == stride * size as isize => {
                    *last *= size;
                    *last_stride = stride;
                }
                _ => {
                    out.shape.push(size);
                    out.strides.push(stride);
                }
            }
        }
        out
    }

    /// The same elements in the same order under another shape of as many elements, if strides can say it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.is_packed() || self.elements() == 0 {
            return Some(Self { offset: self.offset, ..Self::packed(shape) });
        }
        let runs = self.collapsed();
        let mut runs = runs.shape.iter().copied().zip(runs.strides.iter().copied()).rev();
        let (mut left, mut step) = (1, 0);
        let mut out = Self { offset: self.offset, ..Self::repeated(shape) };
        for (stride, &size) in out.strides.iter_mut().zip(shape).rev().filter(|&(_, &size)| size != 1) {
            if left == 1 {
                (left, step) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            *stride = step;
            left /= size;
            step *= size as isize;
        }
        Some(out)
    }

    /// Every element's address, in row-major order.
    pub fn addresses(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.elements())
            .map(|index| (self.offset as isize + displacement(index, &self.shape, &self.strides)) as usize)
    }
}

// These three run several times for every operation, on a few words, where a call to `memcpy`, `memset` or `memcmp`
// costs more than the work.

#[inline]
pub fn copied<T: Copy + Default>(items: &[T]) -> SmallVec<[T; 4]> {
    if items.len() > 4 {
        return SmallVec::from_slice(items);
    }
    SmallVec::from_buf_and_len(std::array::from_fn(|index| items.get(index).copied().unwrap_or_default()), items.len())
}

#[inline]
fn zeros(rank: usize) -> Strides {
    if rank > 4 { Strides::from_elem(0, rank) } else { Strides::from_buf_and_len([0; 4], rank) }
}

#[inline]
pub fn same_shape(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// How far the element at row-major `index` lies from the first.
#[inline]
pub fn displacement(mut index: usize, shape: &[usize], strides: &[isize]) -> isize {
    let Some((&outermost, inner)) = strides.split_first() else { return 0 };
    let mut total = 0;
    for (&size, &stride) in shape[1..].iter().zip(inner).rev() {
        total += (index % size) as isize * stride;
        index /= size;
    }
    total + index as isize * outermost
}

/// The number of elements, unless it passes [`MAX_ELEMENTS`]. An empty axis does not excuse the others.
#[inline]
pub fn checked_elements(shape: &[usize]) -> Option<usize> {
    let bound = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)))?;
    (bound <= MAX_ELEMENTS).then(|| shape.iter().product())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(shape: &[usize], strides: &[isize], offset: usize) -> Layout {
        Layout { shape: shape.into(), strides: strides.into(), offset }
    }

    #[test]
    fn a_reshape_keeps_the_addresses_or_is_refused() {
        let columns = layout(&[4, 6], &[10, -1], 7);
        let split = columns.reshaped(&[2, 2, 1, 3, 2]).unwrap();
        assert!(split.addresses().eq(columns.addresses()));
        assert_eq!(columns.reshaped(&[24]), None);
        assert_eq!(columns.reshaped(&[6, 4]), None);
    }

    #[test]
    fn collapsing_merges_runs_and_repeats() {
        assert_eq!(layout(&[2, 3, 1, 4, 5], &[0, 0, 9, 5, 1], 0).collapsed(), layout(&[6, 20], &[0, 1], 0));
    }

    #[test]
    fn huge_shapes_are_refused() {
        assert_eq!(checked_elements(&[1 << 31]), None);
        assert_eq!(checked_elements(&[1 << 32, 1 << 32]), None);
        assert_eq!(checked_elements(&[0, usize::MAX, 2]), None);
        assert_eq!(checked_elements(&[0, 7]), Some(0));
    }
}
