//! The one error type.

use std::panic::Location;
use std::{fmt, io};

use crate::budget::Shortage;

/// The result of anything in Tinsmith that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The sort of thing that went wrong, for code that reacts to errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or axes do not fit the operation.
    Shape,
    /// An element type does not fit the operation.
    DType,
    /// An index or a label is out of range.
    Index,
    /// A setting has a value that makes no sense.
    Argument,
    /// A gradient cannot be computed.
    Gradient,
    /// A device is missing, has failed, or differs between operands.
    Device,
    /// Something is too large for the device, or for its memory limit.
    Memory,
    /// A file's contents are not what they should be.
    Data,
    /// Reading, writing or downloading failed.
    Io,
    /// An operation made a NaN or an infinity. Only `debug_nan` looks for them.
    NotFinite,
    /// Ctrl-C, SIGTERM or SIGHUP stopped the run.
    Interrupted,
}

/// What failed, why, and on which line of the caller's code.
///
/// It prints as `matmul: [32, 784] × [128, 10]: inner sizes 784 and 128 differ (src/main.rs:14)`.
#[derive(Clone, thiserror::Error)]
#[error("{} ({}:{})", .0.message, .0.location.file(), .0.location.line())]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    location: &'static Location<'static>,
    detail: Option<Detail>,
}

/// Internal: what code that reacts to an error needs beside its kind, so that none has to read its message.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    /// A memory limit refused the work.
    Shortage(Shortage),
    /// A kernel found an index outside `0..limit`.
    BadIndex {
        /// The index.
        index: i32,
        /// The size of the axis.
        limit: i32,
    },
    /// An export failed because an axis is dynamic, and may succeed if it is given a fixed size.
    DynamicAxis,
}

impl Error {
    /// An error in `subject` (an operation, a layer, a file), blamed on the caller's line.
    #[cold]
    #[track_caller]
    pub fn new(kind: ErrorKind, subject: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self(Box::new(Inner {
            kind,
            message: format!("{subject}: {reason}"),
            location: Location::caller(),
            detail: None,
        }))
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message without the source line, for people who did not write the program.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Names what the failed operation was a part of, such as a layer.
    #[must_use]
    pub fn within(mut self, whole: impl fmt::Display) -> Self {
        self.0.message = format!("{whole}: {}", self.0.message);
        self
    }

    /// Blames another line, where `#[track_caller]` could not carry the user's.
    #[doc(hidden)]
    #[must_use]
    pub fn at(mut self, location: &'static Location<'static>) -> Self {
        // The check for NaN finds the line of an operation that was recorded long before, which nobody knows better.
        if self.0.kind != ErrorKind::NotFinite {
            self.0.location = location;
        }
        self
    }

    /// A NaN or an infinity that the operation on this line made.
    #[doc(hidden)]
    pub fn not_finite(message: String, location: &'static Location<'static>) -> Self {
        Self(Box::new(Inner { kind: ErrorKind::NotFinite, message, location, detail: None }))
    }

    /// Internal: the particulars, for the errors that have some.
    #[doc(hidden)]
    pub fn detail(&self) -> Option<Detail> {
        self.0.detail
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_detail(mut self, detail: Detail) -> Self {
        self.0.detail = Some(detail);
        self
    }

    /// The figures behind a refusal by a memory limit.
    #[doc(hidden)]
    pub fn shortage(&self) -> Option<Shortage> {
        if let Some(Detail::Shortage(shortage)) = self.0.detail { Some(shortage) } else { None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_shortage(self, shortage: Shortage) -> Self {
        self.with_detail(Detail::Shortage(shortage))
    }
}

impl From<io::Error> for Error {
    #[track_caller]
    fn from(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::InvalidData { ErrorKind::Data } else { ErrorKind::Io };
        Self(Box::new(Inner { kind, message: error.to_string(), location: Location::caller(), detail: None }))
    }
}

// `main` and `unwrap` print with `Debug`, and should read as well as `Display` does.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
