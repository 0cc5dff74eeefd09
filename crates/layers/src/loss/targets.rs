//! The values that a loss or a metric has a meaning for.

use std::fmt;

/// How far rounding, as in a resized image, may take a share past 0 or 1.
const SLACK: f64 = 1e-4;

/// Internal: what the targets must be. `fit` and `evaluate` check them on the host.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    Any,
    /// Whole numbers from 0, below the count, and perhaps one more that does not count.
    Classes {
        count: usize,
        ignored: Option<i32>,
    },
    /// From 0 to 1.
    Shares,
    /// Either -1 and 1, or 0 and 1.
    Signs,
    NotNegative,
}

impl Targets {
    /// A test that is given the targets one after the other, and says whether each is wrong.
    pub fn test(self) -> impl FnMut(f64) -> bool {
        let mut negative = None;
        move |value| !match self {
            Self::Any => true,
            Self::Classes { count, ignored } => {
                (0.0..count as f64).contains(&value) && value.fract() == 0.0 || ignored.map(f64::from) == Some(value)
            }
            Self::Shares => (-SLACK..=1.0 + SLACK).contains(&value),
            Self::Signs => value == 1.0 || (value == 0.0 || value == -1.0) && *negative.get_or_insert(value) == value,
            Self::NotNegative => value >= -SLACK,
        }
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => write!(f, "any targets"),
            Self::Classes { count, .. } => write!(f, "labels that are whole numbers in the range 0..{count}"),
            Self::Shares => write!(f, "targets from 0 to 1 (for two classes, the labels 0 and 1)"),
            Self::Signs => write!(f, "the labels -1 and 1, or else 0 and 1"),
            Self::NotNegative => write!(f, "targets of 0 or more"),
        }
    }
}
