//! Whether a table's first row is names or a sample.

use std::collections::HashSet;

use tinsmith_tensor::Result;

use super::Request;
use super::cell::{Cell, is_infinity};
use super::layout::Row;
use super::message::{bad, listed};

/// The words of which a column of texts is usually named. Any other short text could be a sample.
const TEXT_WORDS: &str = "abstract answer article body caption comment content context description doc document \
    feedback headline hypothesis input line message name note paragraph passage phrase post premise prompt query \
    question response review sentence summary text title tweet utterance";

fn names_texts(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    let last = cell.rsplit([' ', '_']).next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit());
    let is_usual = TEXT_WORDS.split(' ').any(|word| word == last || last.strip_suffix('s') == Some(word));
    is_usual && cell.split(' ').count() <= 2 || cell.contains('_') && !cell.contains([' ', '#', '@'])
}

fn is_word(cell: &str) -> bool {
    Cell::read(cell) == Cell::Text && !is_infinity(cell)
}

/// Whether the first row has a word in this column and the others mostly numbers or dates, or a date and they numbers.
pub(super) fn is_over_quantities(rows: &[&Row], column: usize) -> bool {
    let below = || rows[1..].iter().map(|row| Cell::read(row.cell(column))).filter(|cell| !cell.is_absent());
    let is_mostly = |kind: fn(Cell) -> bool| 2 * below().filter(|&cell| kind(cell)).count() > below().count();
    match Cell::read(rows[0].cell(column)) {
        Cell::Date(_) | Cell::Time(_) => is_mostly(Cell::is_number),
        _ => is_word(rows[0].cell(column)) && is_mostly(Cell::is_quantity),
    }
}

fn is_year(number: f64) -> bool {
    (1800.0..2200.0).contains(&number) && number.fract() == 0.0
}

fn number(cell: &str) -> Option<f64> {
    match Cell::read(cell) {
        Cell::Number(value, _) | Cell::Ambiguous(value, _) if !cell.starts_with(char::is_alphabetic) => Some(value),
        _ => None,
    }
}

/// The numbers in a first row, which may be names such as years or wavelengths.
struct Numbers<'a> {
    columns: Vec<usize>,
    values: Vec<f64>,
    below: &'a [&'a Row],
}

impl<'a> Numbers<'a> {
    fn new(first: &Row, below: &'a [&'a Row]) -> Self {
        let (columns, values) = first.iter().enumerate().filter_map(|(at, cell)| Some((at, number(cell)?))).unzip();
        Self { columns, values, below }
    }

    fn are_years(&self) -> bool {
        !self.values.is_empty() && self.values.iter().all(|&value| is_year(value))
    }

    /// Whether they go in equal steps, as those of no other row do.
    fn are_a_series(&self) -> bool {
        let is_series = |values: &[f64]| match *values {
            [a, b] => (a - b).abs() == 1.0,
            [a, b, ..] => a != b && values.windows(2).all(|pair| ((pair[1] - pair[0]) / (b - a) - 1.0).abs() < 1e-6),
            _ => false,
        };
        let of = |row: &Row| Option::<Vec<_>>::from_iter(self.columns.iter().map(|&column| number(row.cell(column))));
        is_series(&self.values) && !self.below.iter().filter_map(|row| of(row)).any(|values| is_series(&values))
    }

    /// Whether each has this relation to the numbers below it, of which there are some.
    fn all(&self, holds: impl Fn(f64, &[f64]) -> bool) -> bool {
        self.columns.iter().zip(&self.values).all(|(&column, &value)| {
            let below = Vec::from_iter(self.below.iter().filter_map(|row| number(row.cell(column))));
            !below.is_empty() && holds(value, &below)
        })
    }

    /// Whether they are names, if they show it either way.
    fn are_names(&self) -> Option<bool> {
        let is_far = |value: f64, below: &[f64]| {
            let (least, most) = below.iter().fold((f64::MAX, f64::MIN), |(a, b), &x| (a.min(x), b.max(x)));
            (least - value).max(value - most) > 2.0 * (most - least)
        };
        let is_unlike = |value: f64, below: &[f64]| {
            is_far(value, below) || value.fract() == 0.0 && below.iter().all(|other| other.fract() != 0.0)
        };
        let (count, is_series, has_rows) = (self.values.len(), self.are_a_series(), self.below.len() >= 3);
        let is_ordered = self.values.is_sorted_by(|a, b| a < b) || self.values.is_sorted_by(|a, b| a > b);
        if self.are_years() {
            let is_apart = self.all(|_, below| !below.iter().any(|&other| is_year(other)));
            match () {
                () if is_series && is_apart && count > 2 => Some(true),
                () if is_series || is_apart && (count > 1 || has_rows) && self.all(is_unlike) => None,
                () => Some(false),
            }
        } else {
            let is_doubtful = count > 4 && is_series || count > 2 && is_ordered && self.all(is_unlike);
            (!(has_rows && is_doubtful)).then_some(false)
        }
    }
}

/// Decides from the first rows of the table. It is an error if they could be read either way.
pub(super) fn has_header(rows: &[&Row], request: &Request<'_>) -> Result<bool> {
    let (first, columns) = (rows[0], 0..rows[0].extent());
    // Files that were joined repeat the whole header, but no name comes again in a sample.
    let others = Vec::from_iter(rows[1..].iter().copied().filter(|row| !row.repeats(first)));
    let below = |column: usize| others.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty());
    let is_word = |column: usize| is_word(first.cell(column));
    let times_below = |column: usize| below(column).filter(|&cell| cell == first.cell(column)).count();
    let recurs = |column: usize| is_word(column) && times_below(column) > 0;
    if columns.clone().any(|column| request.knows(first.cell(column)) && !recurs(column)) {
        return Ok(true);
    }
    // A word over numbers is a name, unless the rest of its row is like a sample. Then it may be a bad cell.
    let numbers = Numbers::new(first, &others);
    let names = columns.clone().filter(|&column| is_over_quantities(rows, column) && !recurs(column)).count();
    let is_value = |&column: &usize| match Cell::read(first.cell(column)) {
        Cell::Text => times_below(column) > 1,
        // `true` is a name too.
        Cell::Number(..) if number(first.cell(column)).is_none() => below(column).all(|cell| number(cell).is_none()),
        cell => cell.is_quantity() && !is_over_quantities(rows, column),
    };
    let values = columns.clone().filter(is_value).count();
    let are_numbered = numbers.are_a_series() && (numbers.values.len() > 2 || numbers.values[0] == 0.0);
    let are_named =
        values == numbers.values.len() && (numbers.are_years() && (values > 1 || is_word(0)) || are_numbered);
    if names > values || names > 0 && are_named {
        return Ok(true);
    }
    if request.names.contains("column1") || request.names.contains(&format!("column{}", first.cells.len())) {
        return Ok(false);
    }

    // pandas numbers the columns that have no names, after an empty cell for its index.
    let index = usize::from(first.cell(0).is_empty());
    let count = columns.end - index;
    let is_numbered = (index..columns.end).all(|column| first.cell(column) == (column - index).to_string());
    let has_no_integers =
        |column: usize| below(column).count() > 0 && below(column).all(|cell| cell.parse::<i64>().is_err());
    let words = |cell: &str| cell.split_whitespace().count();
    let is_only_quoted = first.is_quoted && !others.is_empty() && !others.iter().any(|row| row.is_quoted);
    let verdict = if names > 0 {
        None
    } else if is_only_quoted && columns.clone().all(|column| first.cell(column).parse::<f64>().is_ok()) {
        Some(true)
    } else if is_numbered && !request.is_spaced {
        match (index..columns.end).any(has_no_integers) {
            _ if index == 1 && below(0).count() == others.len() && !others.is_empty() => Some(true),
            true if count > 2 || request.is_prose => Some(true),
            false if count == 1 || others.is_empty() => Some(false),
            _ => None,
        }
    } else if columns.clone().any(recurs) {
        Some(false)
    } else if first.iter().any(|cell| Cell::read(cell).is_quantity() || is_infinity(cell)) {
        // Names can be numbers, as in `country,2019,2020`, but those rise.
        let could_be_names = is_word(0) && words(first.cell(0)) < 4 && numbers.values.is_sorted_by(|a, b| a < b);
        let is_doubtful = numbers.values.len() > 1 && !request.is_prose || numbers.values.iter().any(|&x| is_year(x));
        numbers.are_names().filter(|&are_names| are_names || !(could_be_names && is_doubtful))
    } else {
        // A name is usual for texts, or stands over categories without being one of them.
        let is_name = |column: usize| {
            let (count, is_lone_text) = (below(column).count(), request.is_prose && columns.len() == 1);
            let is_over_categories = count > 0 && 2 * HashSet::<&str>::from_iter(below(column)).len() <= count;
            let is_over_texts = request.is_prose || below(column).map(words).sum::<usize>() >= 3 * count;
            is_over_categories && !is_lone_text || is_over_texts && names_texts(first.cell(column))
        };
        let is_sentence = |cell: &str| words(cell) > 3 || cell.ends_with(['.', '!']);
        let is_plain = others.len() + 1 == rows.len() || columns.len() > 1;
        let is_names = is_plain && columns.clone().any(is_name) && !first.iter().any(is_sentence);
        (is_names || rows.len() == 1 && !request.is_prose).then_some(true)
    };
    verdict.ok_or_else(|| {
        let fix = "pass --header if it names the columns, or --no-header if it is a sample";
        bad(format!("row {}", first.number), format!("{} could be a header or a sample; {fix}", listed(first.iter())))
    })
}
