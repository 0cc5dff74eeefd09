//! Amounts of memory, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// An amount of memory. It reads `8GiB`, `1.5 GB`, `512M` or a plain number of bytes, and prints as `8.00 GiB`.
///
/// `KB`, `MB`, `GB` and `TB` are powers of 1,000. With an `i`, or as one letter, they are powers of 1,024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub usize);

impl FromStr for Bytes {
    type Err = Error;

    #[track_caller]
    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let number = lower.trim_end_matches(char::is_alphabetic);
        let power = |letter: &str| (1..).zip(["k", "m", "g", "t"]).find(|&(_, known)| known == letter).map(|it| it.0);
        let unit = match lower[number.len()..].split_at_checked(1) {
            _ if number == lower => Some(1.0),
            Some(("b", "")) => Some(1.0),
            Some((letter, "" | "ib")) => power(letter).map(|power| 1024f64.powi(power)),
            Some((letter, "b")) => power(letter).map(|power| 1000f64.powi(power)),
            _ => None,
        };
        match number.trim_end().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit) {
            Some(bytes) if (1.0..usize::MAX as f64).contains(&bytes) => Ok(Self(bytes as usize)),
            _ => {
                Err(Error::new(ErrorKind::Argument, "memory", format!("`{text}` is not a size such as 8GiB or 500MB")))
            }
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(4);
        let number = self.0 as f64 / 1024f64.powi(power as i32);
        let decimals = if power == 0 { 0 } else { usize::from(number < 100.0) + usize::from(number < 10.0) };
        f.pad(&format!("{number:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_and_printed() {
        let sizes = [("8GiB", 8 << 30), (" 1.5 gb ", 1_500_000_000), ("512M", 512 << 20), ("100", 100), ("7 B", 7)];
        for (text, bytes) in sizes {
            assert_eq!(text.parse::<Bytes>().unwrap(), Bytes(bytes));
        }
        for text in ["", "GiB", "0", "-1GiB", "8GiBs", "8 é", "inf", "NaN", "1e30", "8 Gi B"] {
            assert_eq!(text.parse::<Bytes>().unwrap_err().kind(), ErrorKind::Argument, "{text}");
        }
        let printed = [0, 1023, 1536, 50 << 20, 300 << 30].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(printed, ["0 B", "1023 B", "1.50 KiB", "50.0 MiB", "300 GiB"]);
    }
}
