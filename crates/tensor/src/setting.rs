//! Numbers that the host may change between the runs of a program.

use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{DType, Device, Tensor, scopes};

/// Internal: an `f32`, such as a learning rate, that kernels get as an argument. Clones are the same cell.
#[derive(Clone, Debug)]
pub struct Setting(Arc<(&'static str, AtomicU32)>);

impl Setting {
    /// `name` is for errors and for printing.
    #[track_caller]
    pub fn new(name: &'static str, value: f32) -> Self {
        refuse_capture(name, Location::caller());
        Self(Arc::new((name, value.to_bits().into())))
    }

    /// Takes effect at the next run of each program that reads it.
    #[track_caller]
    pub fn set(&self, value: f32) {
        refuse_capture(self.name(), Location::caller());
        self.0.1.store(value.to_bits(), Ordering::Relaxed);
    }

    /// Its value, with rank 0. A program that is being captured will read it again at every run.
    pub fn tensor(&self, device: &Device) -> Tensor {
        let source = scopes::with_capture(|capture| capture.read_setting(self));
        Tensor::argument(device, self.bits(), DType::F32, source)
    }

    /// Says that the host has acted on its value, so a program that is being captured must not run with another.
    pub fn freeze(&self) {
        scopes::with_capture(|capture| capture.freeze_setting(self));
    }

    pub(crate) fn name(&self) -> &'static str {
        self.0.0
    }

    pub(crate) fn bits(&self) -> u32 {
        self.0.1.load(Ordering::Relaxed)
    }
}

/// A run would not set it again.
fn refuse_capture(name: &str, caller: &'static Location<'static>) {
    let reason =
        format_args!("{name} is set during a capture: make an optimizer before it, and change one between runs");
    scopes::with_capture(|capture| capture.fail(reason, caller));
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Setting {}

impl Hash for Setting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
