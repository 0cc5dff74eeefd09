//! Einstein summation, as a chain of matrix products.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use super::operand::float_type;
use crate::{Axes, Error, ErrorKind, Result, Tensor};

/// A letter's code, or for an axis that `...` stands for, its negative place from the end of those.
type Label = i32;

/// Internal: the labels of one term of an equation, in which `...` stands for `elided` axes.
/// `None` if it holds anything else but letters and spaces.
pub fn einsum_labels(term: &str, elided: usize) -> Option<Vec<Label>> {
    let letters = |part: &str| -> Option<Vec<_>> {
        part.chars().filter(|c| *c != ' ').map(|c| c.is_ascii_alphabetic().then_some(c as Label)).collect()
    };
    match term.split_once("...") {
        Some((left, right)) => Some([letters(left)?, (-(elided as Label)..0).collect(), letters(right)?].concat()),
        None => letters(term),
    }
}

#[track_caller]
fn invalid(kind: ErrorKind, equation: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(kind, "einsum", format!("`{equation}`: {reason}"))
}

impl Tensor {
    /// Einstein summation, as NumPy's: `Tensor::einsum("bij,bjk->bik", [&a, &b])`.
    ///
    /// The operands are contracted from left to right, so their order decides the cost.
    #[track_caller]
    pub fn einsum(equation: &str, operands: impl IntoIterator<Item = impl Borrow<Self>>) -> Result<Self> {
        use ErrorKind::{Argument, Shape};
        let operands: Vec<Self> = operands.into_iter().map(|operand| operand.borrow().clone()).collect();
        let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
        if left.split(',').count() != operands.len() {
            return Err(invalid(Argument, equation, format_args!("it does not fit {} operands", operands.len())));
        }
        let (mut terms, mut sizes) = (Vec::new(), BTreeMap::new());
        for (term, x) in left.split(',').zip(operands) {
            let Some(letters) = einsum_labels(term, 0) else {
                return Err(invalid(
                    Argument,
                    equation,
                    format_args!("`{term}` must be letters, and `...` at most once"),
                ));
            };
            let labels = einsum_labels(term, x.rank().saturating_sub(letters.len())).unwrap_or_default();
            if labels.len() != x.rank() {
                return Err(invalid(Shape, equation, format_args!("`{term}` does not fit {:?}", x.shape())));
            }
            for (axis, (&label, &size)) in labels.iter().zip(x.shape()).enumerate() {
                // A size of 1 broadcasts between operands, but not along a diagonal.
                let known = sizes.entry(label).or_insert(size);
                let own =
                    labels[..axis].iter().position(|&other| other == label).map_or(size, |first| x.shape()[first]);
                if own != size || ![1, size].contains(known) && size != 1 {
                    return Err(invalid(Shape, equation, format_args!("an axis has the sizes {known} and {size}")));
                }
                if *known == 1 {
                    *known = size;
                }
            }
            terms.push(Labelled { x, labels });
        }
        let uses = |label: &Label| terms.iter().flat_map(|term| &term.labels).filter(|&other| other == label).count();
        let output = match right {
            Some(term) => einsum_labels(term, sizes.keys().filter(|&&label| label < 0).count()),
            None => Some(sizes.keys().copied().filter(|label| *label < 0 || uses(label) == 1).collect()),
        };
        let is_sound = |output: &Vec<Label>| {
            (0..output.len()).all(|at| sizes.contains_key(&output[at]) && !output[..at].contains(&output[at]))
        };
        let Some(output) = output.filter(is_sound) else {
            return Err(invalid(Argument, equation, "the result must have letters of the operands that differ"));
        };
        for term in &mut terms {
            term.x = term.x.broadcast_to(Vec::from_iter(term.labels.iter().map(|label| sizes[label])))?;
            term.take_diagonals()?;
        }
        contract("einsum", terms, &output)
    }

    /// Sums the products along `axes` of this tensor and `other_axes` of `other`, which are paired in order.
    /// The result has this tensor's other axes, and then those of `other`.
    #[track_caller]
    pub fn tensordot(&self, other: &Self, axes: impl Axes, other_axes: impl Axes) -> Result<Self> {
        let (ours, theirs) = (self.axes("tensordot", axes)?.0, other.axes("tensordot", other_axes)?.0);
        if !ours.iter().map(|&axis| self.shape()[axis]).eq(theirs.iter().map(|&axis| other.shape()[axis])) {
            let reason = format!("its axes {ours:?} do not match the axes {theirs:?} of {:?}", other.shape());
            return Err(self.misfit("tensordot", reason));
        }
        let left: Vec<_> = (0..self.rank() as Label).collect();
        let mut right: Vec<_> = (self.rank() as Label..).take(other.rank()).collect();
        ours.iter().zip(&theirs).for_each(|(&our, &their)| right[their] = left[our]);
        let free: Vec<_> =
            left.iter().chain(&right).copied().filter(|&label| !ours.contains(&(label as usize))).collect();
        let terms = vec![Labelled { x: self.clone(), labels: left }, Labelled { x: other.clone(), labels: right }];
        contract("tensordot", terms, &free)
    }
}

#[track_caller]
fn contract(name: &str, mut terms: Vec<Labelled>, output: &[Label]) -> Result<Tensor> {
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        result.x.same_device(name, &next.x)?;
        let needed: Vec<_> = terms.iter().flat_map(|term| &term.labels).chain(output).copied().collect();
        result = result.times(next, &needed)?;
    }
    result.keeping(|label| output.contains(label))?.arranged(output)
}

/// A tensor with a label for each axis.
struct Labelled {
    x: Tensor,
    labels: Vec<Label>,
}

impl Labelled {
    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.x.shape()[axis]).collect()
    }

    /// Leaves one axis for each label.
    #[track_caller]
    fn take_diagonals(&mut self) -> Result<()> {
        while let Some(second) = (0..self.labels.len()).find(|&at| self.labels[..at].contains(&self.labels[at])) {
            let label = self.labels.remove(second);
            let first = self.axes(&[label])[0];
            self.labels.remove(first);
            self.labels.push(label);
            self.x = self.x.diagonal(0, first, second)?;
        }
        Ok(())
    }

    /// Summed along the other axes.
    #[track_caller]
    fn keeping(self, kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes = self.axes(&self.those(|label| !kept(label)));
        if axes.is_empty() { Ok(self) } else { Ok(Self { x: self.x.sum(axes)?, labels: self.those(kept) }) }
    }

    #[track_caller]
    fn arranged(&self, labels: &[Label]) -> Result<Tensor> {
        self.x.permute(self.axes(labels))
    }

    #[track_caller]
    fn matrices(&self, groups: [&[Label]; 3]) -> Result<Tensor> {
        self.arranged(&groups.concat())?.reshape(groups.map(|group| self.sizes(group).iter().product()))
    }

    /// The product, summed along every axis that is not needed later.
    #[track_caller]
    fn times(self, other: Self, needed: &[Label]) -> Result<Self> {
        let a = self.keeping(|label| needed.contains(label) || other.labels.contains(label))?;
        let b = other.keeping(|label| needed.contains(label) || a.labels.contains(label))?;
        let batch = a.those(|label| b.labels.contains(label) && needed.contains(label));
        let inner = a.those(|label| !needed.contains(label));
        let (rows, columns) = (a.those(|label| !b.labels.contains(label)), b.those(|label| !a.labels.contains(label)));
        let (left, right) = (a.matrices([&batch, &rows, &inner])?, b.matrices([&batch, &inner, &columns])?);
        let product = match (left.dtype.is_float(), right.dtype.is_float()) {
            // Integers stay exact, and the planner sums their products without storing them.
            (false, false) => (left.expand_dims(3)? * right.expand_dims(1))?.sum(2)?,
            (true, false) => left.matmul(&right.cast(float_type(left.dtype))?)?,
            (false, true) => left.cast(float_type(right.dtype))?.matmul(&right)?,
            (true, true) => left.matmul(&right)?,
        };
        let x = product.reshape([a.sizes(&batch), a.sizes(&rows), b.sizes(&columns)].concat())?;
        Ok(Self { x, labels: [batch, rows, columns].concat() })
    }
}
