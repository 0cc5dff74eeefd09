//! Einstein summation, as a chain of matrix products.

use std::collections::HashMap;

use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

/// A letter's code, or for an axis that `...` stands for, its negative place from the end of those.
type Label = i32;

#[track_caller]
fn bad(equation: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Argument, "equation", format!("`{equation}`: {reason}"))
}

/// The labels of one term, in which `...` stands for `elided` axes.
pub(crate) fn labels(term: &str, elided: usize) -> Option<Vec<Label>> {
    let letters = |part: &str| -> Option<Vec<_>> {
        part.chars().filter(|c| *c != ' ').map(|c| c.is_ascii_alphabetic().then_some(c as Label)).collect()
    };
    let labels = match term.split_once("...") {
        Some((left, right)) => [letters(left)?, (-(elided as Label)..0).collect(), letters(right)?].concat(),
        None => letters(term)?,
    };
    (0..labels.len()).all(|at| !labels[..at].contains(&labels[at])).then_some(labels)
}

/// The labels of an operand that has this many axes.
#[track_caller]
pub(crate) fn labels_for(equation: &str, term: &str, rank: usize) -> Result<Vec<Label>> {
    let named = labels(term, 0).ok_or_else(|| bad(equation, format_args!("`{term}` must be letters that differ")))?;
    let all = labels(term, rank.saturating_sub(named.len())).filter(|all| all.len() == rank);
    all.ok_or_else(|| bad(equation, format_args!("`{term}` does not fit {rank} axes")))
}

/// As NumPy's, except that a term may not repeat a letter.
#[track_caller]
pub(crate) fn einsum(equation: &str, operands: &[Tensor]) -> Result<Tensor> {
    let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    if left.split(',').count() != operands.len() {
        return Err(bad(equation, format_args!("it does not fit {} operands", operands.len())));
    }
    let (mut terms, mut sizes) = (Vec::new(), HashMap::new());
    for (term, x) in left.split(',').zip(operands) {
        let labels = labels_for(equation, term, x.rank())?;
        for (&label, &size) in labels.iter().zip(x.shape()) {
            let known = sizes.entry(label).or_insert(size);
            match (*known, size) {
                (1, _) => *known = size,
                (known, size) if known == size || size == 1 => {}
                (known, size) => return Err(bad(equation, format_args!("an axis has the sizes {known} and {size}"))),
            }
        }
        terms.push(labels);
    }
    let output = match right {
        Some(term) => labels(term, sizes.keys().filter(|&&label| label < 0).count()),
        None => {
            let is_free = |label: &Label| *label < 0 || terms.iter().filter(|term| term.contains(label)).count() == 1;
            let mut free: Vec<_> = sizes.keys().copied().filter(is_free).collect();
            free.sort_unstable();
            Some(free)
        }
    };
    let Some(output) = output.filter(|output| output.iter().all(|label| sizes.contains_key(label))) else {
        return Err(bad(equation, "the result must have letters of the operands that differ"));
    };
    let term = |at: usize| -> Result<Term> {
        let shape: Vec<_> = terms[at].iter().map(|label| sizes[label]).collect();
        Ok(Term { x: operands[at].broadcast_to(shape)?, labels: terms[at].clone() })
    };
    let mut result = term(0)?;
    for at in 1..terms.len() {
        result = result.times(term(at)?, &[terms[at + 1..].concat(), output.clone()].concat())?;
    }
    result.keeping(|label| output.contains(label))?.arranged(&output)
}

struct Term {
    x: Tensor,
    labels: Vec<Label>,
}

impl Term {
    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.x.shape()[axis]).collect()
    }

    /// Summed along the other axes.
    fn keeping(self, kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes = self.axes(&self.those(|label| !kept(label)));
        if axes.is_empty() { Ok(self) } else { Ok(Self { x: self.x.sum(axes)?, labels: self.those(kept) }) }
    }

    fn arranged(&self, labels: &[Label]) -> Result<Tensor> {
        self.x.permute(self.axes(labels))
    }

    fn matrices(&self, groups: [&[Label]; 3]) -> Result<Tensor> {
        self.arranged(&groups.concat())?.reshape(groups.map(|group| self.sizes(group).iter().product()))
    }

    /// The product, summed along every axis that is not needed later.
    fn times(self, other: Self, needed: &[Label]) -> Result<Self> {
        let a = self.keeping(|label| needed.contains(label) || other.labels.contains(label))?;
        let b = other.keeping(|label| needed.contains(label) || a.labels.contains(label))?;
        let batch = a.those(|label| b.labels.contains(label) && needed.contains(label));
        let inner = a.those(|label| !needed.contains(label));
        let (rows, columns) = (a.those(|label| !b.labels.contains(label)), b.those(|label| !a.labels.contains(label)));
        let product = a.matrices([&batch, &rows, &inner])?.matmul(&b.matrices([&batch, &inner, &columns])?)?;
        let x = product.reshape([a.sizes(&batch), a.sizes(&rows), b.sizes(&columns)].concat())?;
        Ok(Self { x, labels: [batch, rows, columns].concat() })
    }
}
