//! What the text of one cell means.

use unicode_normalization::UnicodeNormalization;

use super::DecimalMark;
use super::date::{Date, date, time_of_day};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell {
    /// A number or a truth value, and the decimal mark that it shows its writer to use.
    Number(f64, Option<DecimalMark>),
    /// Such as `1,234`: its values if the decimal mark is a point, and if it is a comma.
    Ambiguous(f64, f64),
    Date(Date),
    /// A time of day, as a share of a day.
    Time(f64),
    Missing,
    /// Such as `?` or `None`: a missing value among numbers or dates, but a category among words.
    Placeholder,
    Text,
}

/// As spreadsheets write them in their commonest Latin-script languages.
const TRUE: [&str; 7] = ["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"];
const FALSE: [&str; 5] = ["false", "falsch", "faux", "falso", "onwaar"];
const MISSING: [&str; 16] = [
    "", "na", "n/a", "nan", "-nan", "null", "\\n", "<na>", "#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?",
    "#num!", "#null!",
];
const PLACEHOLDERS: [&str; 10] = ["?", "-", "--", "–", "—", ".", "..", "n.a.", "missing", "unknown"];

/// What only ever groups thousands.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl Cell {
    pub fn read(text: &str) -> Self {
        // Most cells are plain numbers. One with three decimals could also be thousands.
        if let Ok(value) = text.parse::<f64>()
            && let [.., b'0'..=b'9'] = text.as_bytes()
            && !matches!(text.as_bytes(), [.., b'.', _, _, _])
        {
            return Self::Number(value, text.as_bytes().contains(&b'.').then_some(DecimalMark::Point));
        }
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match (number(text, '.', ','), number(text, ',', '.')) {
            (Some(point), Some(comma)) if point == comma => Self::Number(point, None),
            (Some(point), Some(comma)) => Self::Ambiguous(point, comma),
            (Some(point), None) => Self::Number(point, Some(DecimalMark::Point)),
            (None, Some(comma)) => Self::Number(comma, Some(DecimalMark::Comma)),
            _ if is_among(&TRUE) => Self::Number(1.0, None),
            _ if is_among(&FALSE) => Self::Number(0.0, None),
            // Python's own words count only as it writes them: `NAT` is a category, and `none` may mean 0.
            _ if is_among(&MISSING) || text == "NaT" => Self::Missing,
            _ if is_among(&PLACEHOLDERS) || text == "None" => Self::Placeholder,
            _ if text.len() > 64 || !text.bytes().any(|byte| byte.is_ascii_digit()) => Self::Text,
            _ => date(text).map(Self::Date).or_else(|| time_of_day(text).map(Self::Time)).unwrap_or(Self::Text),
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Number(..) | Self::Ambiguous(..))
    }

    /// Whether it is a number, a date or a time.
    pub fn is_quantity(self) -> bool {
        self != Self::Text && !self.is_absent()
    }

    /// Whether it is a missing value, if its column holds quantities.
    pub fn is_absent(self) -> bool {
        matches!(self, Self::Missing | Self::Placeholder)
    }
}

/// Whether it is how a program writes a number that overflowed.
pub(super) fn is_infinity(text: &str) -> bool {
    let size = text.trim_start_matches(['+', '-', '−']);
    ["inf", "infinity", "∞", "1.#inf"].iter().any(|word| word.eq_ignore_ascii_case(size))
}

/// The text of a number that a file stores as one.
pub(super) fn spell<T: Copy + Into<f64> + std::fmt::Display + std::fmt::LowerExp>(number: T) -> String {
    let size = number.into().abs();
    if size == 0.0 || (1e-5..1e16).contains(&size) { number.to_string() } else { format!("{number:e}") }
}

/// The cell without the spaces and invisible marks around it.
pub(super) fn clean(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}'))
}

/// The text with one plain space between its words, and its accents composed, as macOS may not have left them.
pub(super) fn tidy(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.is_ascii() { text } else { text.nfc().collect() }
}

/// The text's value under one convention, if it is well formed there.
fn number(text: &str, decimal: char, thousands: char) -> Option<f64> {
    let digits = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let sign = if text.starts_with(['-', '−']) { -1.0 } else { 1.0 };
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == decimal) {
        return None;
    }
    let (whole, rest) = digits.split_at(digits.find([decimal, 'e', 'E']).unwrap_or(digits.len()));
    let Some(spacer) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        let value =
            if decimal == '.' || rest.is_empty() { digits.parse() } else { digits.replacen(',', ".", 1).parse() };
        return value.ok().map(|value: f64| sign * value);
    };
    if spacer != thousands && !SPACERS.contains(&spacer) {
        return None;
    }
    // Groups of three, or India's groups of two before a last one of three.
    let sizes: Vec<_> = whole.split(spacer).map(str::len).collect();
    let [1..=3, middle @ .., 3] = &sizes[..] else { return None };
    let is_grouped = middle.iter().all(|&size| size == 3) || middle.iter().all(|&size| size == 2) && sizes[0] < 3;
    let plain = whole.replace(spacer, "");
    if !is_grouped || whole.starts_with('0') || rest.starts_with(['e', 'E']) {
        return None;
    }
    plain
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| number(&(plain + rest), decimal, thousands))?
        .map(|x| sign * x)
}

/// What text that is not a number seems to be, if that is a quantity and so would make no sense as a category.
pub(super) fn unread_quantity(text: &str) -> Option<&'static str> {
    let is_trim = |c: char| !c.is_alphanumeric() && !"<>≤≥".contains(c);
    let bare = text.split(' ').filter(|word| !["USD", "EUR", "GBP", "CHF", "JPY", "INR", "kr", "zł"].contains(word));
    let bare = Vec::from_iter(bare).join(" ");
    if Cell::read(bare.trim_start_matches("R$").trim_matches(is_trim)).is_number() && !text.ends_with('+') {
        return Some("a number with a symbol on it; format the column as plain numbers");
    }
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let is_digits = |part: &str| (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_month = |part: &str| part.get(..3).is_some_and(|start| MONTHS.iter().any(|m| m.eq_ignore_ascii_case(start)));
    let parts = text.split(['-', '/', '.', ':', ' ', ',', 'T']).filter(|part| !part.is_empty());
    let parts = parts.skip_while(|part| part.parse::<chrono::Weekday>().is_ok());
    let dated = parts.take_while(|part| is_digits(part) || is_month(part)).count();
    let is_dated = dated >= 3 && text.contains(|c: char| c.is_ascii_digit()) || dated == 2 && text.contains(':');
    is_dated.then_some("a date or a time, but is not one that can be read; write it as in 2024-01-31 13:05")
}
