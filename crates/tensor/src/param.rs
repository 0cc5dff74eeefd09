//! Parameters: the one thing that changes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tinsmith_graph::func::Func;
use tinsmith_graph::layout::same_shape;

use crate::record::{paused, same};
use crate::tensor::Data;
use crate::{Device, Error, ErrorKind, Result, Tensor, runtime, scopes, watch};

/// A weight, or state such as a moving average: a cell that holds a tensor.
///
/// Clones are the same cell, which is how weights are tied; they compare and hash by identity.
#[derive(Clone)]
pub struct Param(Arc<Cell>);

struct Cell {
    /// Always a whole, packed buffer, so that an update can take it over. A loader may leave a narrow matrix transposed.
    value: Mutex<Tensor>,
    is_state: bool,
    frozen: AtomicBool,
    /// Its path in the model that was last profiled or checked.
    name: Mutex<Option<Arc<str>>>,
    /// Functions of its value that other crates have attached, by name.
    hooks: Mutex<Vec<(&'static str, Function)>>,
    /// Whether the user chose its device.
    placed: AtomicBool,
}

type Function = Arc<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

impl Param {
    /// A weight for an optimizer to train. It must hold floats.
    #[track_caller]
    pub fn new(value: Tensor) -> Result<Self> {
        if !value.dtype.is_float() {
            let reason = format!("a trainable weight must hold floats, not {}", value.dtype);
            return Err(Error::new(ErrorKind::DType, "Param::new", reason));
        }
        Self::holding(&value, false)
    }

    /// State that is saved and moved with a model but never trained.
    #[track_caller]
    pub fn state(value: Tensor) -> Result<Self> {
        Self::holding(&value, true)
    }

    #[track_caller]
    fn holding(value: &Tensor, is_state: bool) -> Result<Self> {
        let ((name, hooks), placed) = (Default::default(), AtomicBool::new(Device::is_named()));
        let frozen = AtomicBool::new(value.dtype.is_quantized());
        let value = Mutex::new(runtime::outside_capture(value, own)?);
        let (param, caller) =
            (Self(Arc::new(Cell { value, is_state, frozen, name, hooks, placed })), Location::caller());
        scopes::with_capture(|capture| capture.add_param(&param, caller));
        Ok(param)
    }

    /// The tensor that it holds now. Later writes do not change that tensor.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        let mut value = self.0.value.lock().clone();
        let caller = Location::caller();
        scopes::with(|scopes| scopes.see(self, &mut value, caller));
        if watch::watches_runs() {
            watch::read_weight(self, &value, caller);
        }
        value
    }

    /// Internal: where it is. Unlike [`value`](Self::value), this is no read that a capture would note.
    #[doc(hidden)]
    pub fn device(&self) -> Device {
        self.0.value.lock().device.clone()
    }

    /// What it holds for every other thread.
    pub(crate) fn stored(&self) -> Tensor {
        self.0.value.lock().clone()
    }

    /// What this thread last assigned to it, whatever a snapshot says.
    #[track_caller]
    pub(crate) fn assigned(&self) -> Tensor {
        let (mut value, caller) = (self.stored(), Location::caller());
        scopes::with(|scopes| scopes.see_assigned(self, &mut value, caller));
        value
    }

    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn has_other_handles(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn name(&self) -> Option<Arc<str>> {
        self.0.name.lock().clone()
    }

    pub(crate) fn set_name(&self, name: &str) {
        *self.0.name.lock() = Some(name.into());
    }

    /// Replaces the tensor with one of the same shape, type and device.
    ///
    /// If an operation before this one turns out to have had a bad index, or the device cannot run the work,
    /// the parameter keeps its old value.
    #[track_caller]
    pub fn assign(&self, new: &Tensor) -> Result<()> {
        if scopes::with(|scopes| scopes.defers_assignments()) {
            return self.defer(new);
        }
        let mut old = self.0.value.lock();
        check_fit(new, &old)?;
        *old = match &new.data {
            Data::Stored(value) if new.is_whole() && !runtime::is_in_doubt(&new.device, value) => own(new)?,
            // Only the host makes quantized elements, so no work on the device can have spoiled them.
            _ if new.dtype.is_quantized() => own(new)?,
            // There is no old value to fall back on.
            _ if matches!(&old.data, Data::Stored(value) if value.is_spoiled()) => own(new)?,
            _ => same(new, Tensor::apply("assign", Func::Commit, [new, &old], old.dtype)?),
        };
        Ok(())
    }

    /// Gives the assignment to the innermost branch, or else to the capture.
    #[cold]
    #[track_caller]
    fn defer(&self, new: &Tensor) -> Result<()> {
        let old = self.assigned();
        check_fit(new, &old)?;
        if scopes::with(|scopes| !scopes.branches.is_empty()) {
            let new = own(new)?;
            scopes::with(|scopes| scopes.branches.last_mut().map(|branch| branch.set(self, new)));
        } else if new.size() > 0 {
            // Whether an earlier index was bad is known only when the program runs, so this is always a commit.
            let new = Tensor::apply("assign", Func::Commit, [new, &old], old.dtype)?;
            scopes::with_capture(|capture| capture.write_param(self, new));
        }
        Ok(())
    }

    /// Only an assignment can be a part of a program or of a branch.
    #[track_caller]
    fn require_direct_access(&self, operation: &str) -> Result<()> {
        match scopes::with(|scopes| scopes.defers_assignments()) {
            true => Err(Error::new(
                ErrorKind::Argument,
                operation,
                "it cannot be done in a capture or in a branch of `cond`",
            )),
            false => Ok(()),
        }
    }

    /// Internal: replaces the tensor with any other, for a loader that decides its type.
    #[doc(hidden)]
    #[track_caller]
    pub fn replace(&self, new: &Tensor) -> Result<()> {
        self.require_direct_access("loading a weight")?;
        *self.0.value.lock() = own_as_it_lies(new)?;
        self.0.frozen.fetch_or(new.dtype.is_quantized(), Ordering::Relaxed);
        Ok(())
    }

    /// Whether it gets gradients: it is a weight, and is not frozen.
    pub fn is_trainable(&self) -> bool {
        !self.0.is_state && !self.is_frozen()
    }

    /// Whether it has been frozen, which for state means that its layer should leave it as it is.
    pub fn is_frozen(&self) -> bool {
        self.0.frozen.load(Ordering::Relaxed)
    }

    /// Freezes or thaws a weight. State is never trainable, and a quantized weight stays frozen.
    pub fn set_trainable(&self, trainable: bool) {
        scopes::with_capture(|capture| capture.place_of(self));
        self.0.frozen.store(!trainable || self.0.value.lock().dtype.is_quantized(), Ordering::Relaxed);
    }

    /// Internal: attaches a function of its value, in place of any other of that name. Nothing in this crate calls it.
    #[doc(hidden)]
    pub fn set_hook(&self, name: &'static str, hook: Function) {
        let mut hooks = self.0.hooks.lock();
        hooks.retain(|(other, _)| *other != name);
        hooks.push((name, hook));
    }

    /// Internal: the function that was attached under this name.
    #[doc(hidden)]
    pub fn hook(&self, name: &str) -> Option<Function> {
        self.0.hooks.lock().iter().find(|(other, _)| *other == name).map(|(_, hook)| hook.clone())
    }

    /// Internal: whether it was made while a device was current, or has been moved to one.
    #[doc(hidden)]
    pub fn is_placed(&self) -> bool {
        self.0.placed.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub(crate) fn move_to(&self, device: &Device) -> Result<()> {
        self.0.placed.store(true, Ordering::Relaxed);
        self.lend_to(device)
    }

    /// Internal: takes back a [`value`](Self::value) that it had, on whichever device.
    #[doc(hidden)]
    pub fn revert_to(&self, earlier: Tensor) {
        *self.0.value.lock() = earlier;
    }

    /// Internal: moves it to a device that is not the user's choice.
    #[doc(hidden)]
    #[track_caller]
    pub fn lend_to(&self, device: &Device) -> Result<()> {
        let mut value = self.0.value.lock();
        if value.device != *device {
            self.require_direct_access("moving a weight")?;
            *value = own_as_it_lies(&paused(|| value.to_device(device))?)?;
        }
        Ok(())
    }
}

#[inline]
#[track_caller]
fn check_fit(new: &Tensor, old: &Tensor) -> Result<()> {
    if new.dtype != old.dtype || !same_shape(new.shape(), old.shape()) {
        let kind = if new.dtype == old.dtype { ErrorKind::Shape } else { ErrorKind::DType };
        let reason = format!("{:?} {} cannot replace {:?} {}", new.shape(), new.dtype, old.shape(), old.dtype);
        return Err(Error::new(kind, "assign", reason));
    }
    old.same_device("assign", new)
}

/// The same elements in a whole buffer, with no history.
#[track_caller]
fn own(value: &Tensor) -> Result<Tensor> {
    // No kernel could put quantized elements in another order.
    let stays = value.is_whole() || (value.dtype.is_quantized() && value.is_whole_transposed());
    Ok(same(value, if stays { value.view(value.layout.clone()) } else { value.copied()? }))
}

/// As [`own`], but a narrow matrix may stay column by column, which is how a product of one row reads it best.
#[track_caller]
fn own_as_it_lies(value: &Tensor) -> Result<Tensor> {
    match value.is_whole_transposed() && value.dtype.is_narrow_float() {
        true => Ok(same(value, value.view(value.layout.clone()))),
        false => own(value),
    }
}

impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Param {}

impl Hash for Param {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        write!(f, "Param {:?} {} on {}", value.shape(), value.dtype, value.device)
    }
}
