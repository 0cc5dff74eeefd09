//! A branch that is taken on the device.

use crate::record::{Finally, paused};
use crate::scopes::{self, Assignments};
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// The results of `if_true` or of `if_false`, as a bool of rank 0 says, without reading that bool on the host.
///
/// Both closures are called, and the device computes both. But only the chosen branch's results and its assignments to
/// [`Param`](crate::Param)s count, and neither branch sees what the other assigns. The results must agree in number,
/// shape and type. A bad index, or a gradient that is not finite, does no harm in the branch that is not taken. But
/// random draws advance their stream in both.
///
/// ```
/// use tinsmith_tensor::{Param, Tensor, cond};
///
/// let (loss, skipped) = (Tensor::from_vec(vec![f32::NAN], [])?, Param::state(Tensor::scalar(0)?)?);
/// let skip = || skipped.assign(&(skipped.value() + 1)?).map(|()| vec![loss.zeros_like()]);
/// let counted = cond(&loss.is_finite()?, || Ok(vec![loss.clone()]), skip)?;
/// assert_eq!((counted[0].item::<f32>()?, skipped.value().item::<i32>()?), (0.0, 1));
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
#[track_caller]
pub fn cond(
    predicate: &Tensor,
    if_true: impl FnOnce() -> Result<Vec<Tensor>>,
    if_false: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    if predicate.dtype() != DType::Bool {
        return Err(predicate.mistyped("cond", "a bool"));
    }
    if predicate.rank() != 0 {
        return Err(Error::new(
            ErrorKind::Shape,
            "cond",
            format!("needs a bool of rank 0, not {:?}", predicate.shape()),
        ));
    }
    let ((yes, assigned_if_true), (no, assigned_if_false)) =
        (branch(predicate, true, if_true)?, branch(predicate, false, if_false)?);
    let [of_yes, of_no] = [&yes, &no].map(|results| Vec::from_iter(results.iter().map(|x| (x.shape(), x.dtype()))));
    if of_yes != of_no {
        return Err(Error::new(
            ErrorKind::Shape,
            "cond",
            format!("one branch gives {of_yes:?} and the other {of_no:?}"),
        ));
    }
    let results = yes.iter().zip(&no).map(|(yes, no)| predicate.select(yes, no)).collect::<Result<_>>()?;

    let only_if_false = assigned_if_false.in_order.iter().filter(|(param, _)| assigned_if_true.get(param).is_none());
    let mut chosen = Vec::new();
    for (param, _) in assigned_if_true.in_order.iter().chain(only_if_false) {
        let [yes, no] = [&assigned_if_true, &assigned_if_false]
            .map(|it| it.get(param).cloned().unwrap_or_else(|| param.assigned()));
        chosen.push((param, paused(|| predicate.select(&yes, &no))?));
    }
    chosen.iter().try_for_each(|(param, value)| param.assign(value))?;
    Ok(results)
}

/// Internal: `new` if every branch that this thread is in is the chosen one, and otherwise `old`. It is for effects
/// that are kept somewhere else than in a `Param`.
#[track_caller]
pub fn if_branch_is_taken(new: Tensor, old: &Tensor) -> Result<Tensor> {
    match Branches::current() {
        Some(branches) => branches.select(new, old),
        None => Ok(new),
    }
}

/// Internal: the branches of `cond` that a thread was in, each with its predicate and the value for which it is taken.
#[derive(Clone)]
pub struct Branches(Vec<(Tensor, bool)>);

impl Branches {
    /// `None` outside any branch.
    #[inline]
    pub fn current() -> Option<Self> {
        scopes::with(|scopes| (!scopes.conditions.is_empty()).then(|| Self(scopes.conditions.clone())))
    }

    /// Does `work` as if in these branches, so that an index in it is checked only if they are taken.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut outer = scopes::with(|scopes| std::mem::replace(&mut scopes.conditions, self.0.clone()));
        let _restore = Finally(|| scopes::with(|scopes| std::mem::swap(&mut scopes.conditions, &mut outer)));
        work()
    }

    /// `new` if all of them are taken, and otherwise `old`.
    #[track_caller]
    pub fn select(&self, new: Tensor, old: &Tensor) -> Result<Tensor> {
        let choose = |new, (predicate, when): &(Tensor, bool)| {
            let predicate = predicate.to_device(old.device())?;
            if *when { predicate.select(new, old) } else { predicate.select(old, new) }
        };
        self.0.iter().try_fold(new, choose)
    }
}

fn branch(
    predicate: &Tensor,
    when: bool,
    work: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<(Vec<Tensor>, Assignments)> {
    scopes::with(|scopes| {
        scopes.branches.push(Assignments::default());
        scopes.conditions.push((predicate.clone(), when));
    });
    let mut assignments = None;
    let results = {
        let _pop = Finally(|| assignments = scopes::with(|scopes| scopes.conditions.pop().and(scopes.branches.pop())));
        work()?
    };
    Ok((results, assignments.unwrap_or_default()))
}
