//! The tensor type.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tinsmith_graph::layout::Layout;

use crate::runtime::{ArgumentId, Value};
use crate::{DType, Device};

/// An immutable array of numbers on a device. Clones and views share their elements.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) data: Data,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    /// Seven bytes keep a tensor within 128, up to which a move is a few instructions and not a call.
    id: [u8; 7],
    attachment: Option<Arc<Attachment>>,
}

/// What another crate says about a tensor. Operations neither read it nor pass it on. The box keeps the pointer to it
/// thin.
struct Attachment(Box<dyn Any + Send + Sync>);

#[derive(Clone)]
pub(crate) enum Data {
    Stored(Arc<Value>),
    /// One number everywhere, which kernels receive as an argument.
    Constant(u32),
    /// The same, but it may be another number when a program runs, so nothing is worked out from it on the host.
    Argument(u32, Option<ArgumentId>),
    /// 0, 1, 2, …, which kernels compute.
    Position,
}

impl Tensor {
    #[inline(always)]
    pub(crate) fn new(data: Data, layout: Layout, dtype: DType, device: Device) -> Self {
        Self { data, layout, dtype, device, id: next_id(), attachment: None }
    }

    /// Makes it what a view of all of it would be.
    #[inline]
    pub(crate) fn make_new(&mut self) {
        (self.id, self.attachment) = (next_id(), None);
    }

    /// The same elements, seen another way.
    #[inline]
    pub(crate) fn view(&self, layout: Layout) -> Self {
        Self::new(self.data.clone(), layout, self.dtype, self.device.clone())
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.elements()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are, and where operations on them run.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Internal: what has been attached to it, if that is a `T`.
    #[doc(hidden)]
    #[inline]
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.attachment.as_ref()?.0.downcast_ref()
    }

    /// Internal: this tensor with a value attached, in place of any other.
    #[doc(hidden)]
    #[must_use]
    pub fn with_attachment(self, value: impl Any + Send + Sync) -> Self {
        Self { attachment: Some(Arc::new(Attachment(Box::new(value)))), ..self }
    }

    /// Internal: this tensor with whatever is attached to another.
    #[doc(hidden)]
    #[must_use]
    pub fn with_attachment_of(self, other: &Self) -> Self {
        Self { attachment: other.attachment.clone(), ..self }
    }

    /// What watchers know it by. Clones share it; the result of any operation has a new one.
    #[doc(hidden)]
    #[inline]
    pub fn id(&self) -> u64 {
        let [a, b, c, d, e, f, g] = self.id;
        u64::from_le_bytes([a, b, c, d, e, f, g, 0])
    }

    /// Whether its last two axes are stored the other way round.
    #[doc(hidden)]
    pub fn is_transposed(&self) -> bool {
        matches!(self.layout.strides[..], [.., 1, last] if last > 1)
    }
}

/// Threads take ids in blocks, so as not to contend for one counter.
#[inline(always)]
fn next_id() -> [u8; 7] {
    const BLOCK: u64 = 1 << 20;
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let mut id = NEXT.get();
    if id.is_multiple_of(BLOCK) {
        id = TAKEN.fetch_add(BLOCK, Ordering::Relaxed);
    }
    NEXT.set(id + 1);
    let [low @ .., _] = id.to_le_bytes();
    low
}
