//! Whether a table's first row is names or a sample.

use std::collections::HashSet;

use tinsmith_tensor::Result;

use super::Request;
use super::cell::Cell;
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

/// Whether the first row has a word in this column, and the others mostly numbers or dates.
pub(super) fn is_over_quantities(rows: &[&Row], column: usize) -> bool {
    let below = || rows[1..].iter().map(|row| Cell::read(row.cell(column))).filter(|cell| !cell.is_absent());
    Cell::read(rows[0].cell(column)) == Cell::Text
        && 2 * below().filter(|cell| cell.is_quantity()).count() > below().count()
}

/// Decides from the first rows of the table. It is an error if they could be read either way.
pub(super) fn has_header(rows: &[&Row], request: &Request<'_>) -> Result<bool> {
    let (first, columns) = (rows[0], 0..rows[0].extent());
    // Files that were joined repeat the whole header, but no name comes again in a sample.
    let others = Vec::from_iter(rows[1..].iter().filter(|row| !row.repeats(first)));
    let below = |column: usize| others.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty());
    let is_word = |column: usize| Cell::read(first.cell(column)) == Cell::Text;
    let recurs = |column: usize| is_word(column) && below(column).any(|cell| cell == first.cell(column));
    let is_known = |column: usize| request.knows(first.cell(column)) && !recurs(column);
    if columns.clone().any(|column| is_known(column) || is_over_quantities(rows, column) && !recurs(column)) {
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
    let verdict = if is_numbered && !request.is_spaced {
        match (index..columns.end).any(has_no_integers) {
            _ if index == 1 && below(0).count() == others.len() && !others.is_empty() => Some(true),
            true if count > 2 || request.is_prose => Some(true),
            false if count == 1 || others.is_empty() => Some(false),
            _ => None,
        }
    } else if columns.clone().any(recurs) {
        Some(false)
    } else if columns.clone().any(|column| Cell::read(first.cell(column)).is_quantity()) {
        // Names can be numbers, as in `country,2019,2020`, but those rise.
        let numbers = Vec::from_iter(first.iter().filter_map(|cell| cell.parse::<f64>().ok()));
        let could_be_names = is_word(0) && words(first.cell(0)) < 4 && numbers.is_sorted_by(|a, b| a < b);
        let is_year = |number: &f64| (1800.0..2200.0).contains(number) && number.fract() == 0.0;
        let is_doubtful = numbers.len() > 1 && !request.is_prose || numbers.iter().any(is_year);
        (!(could_be_names && is_doubtful)).then_some(false)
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
