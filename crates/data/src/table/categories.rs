//! Which cells are the same category, and the order of the categories.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use tinsmith_tensor::Result;
use unicode_normalization::UnicodeNormalization;

use super::cell::{Cell, tidy};
use super::grid::Grid;
use super::message::quoted;

/// Which spellings are one category.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    /// Those that differ only in their capitals or a last full stop, and whole numbers of the same value.
    Loose,
    /// Only whole numbers of the same value.
    Exact,
    /// None, and numbers sort as text: version 1 of the schema.
    Version1,
}

/// A column's categories in their order.
pub(super) fn learn(grid: &Grid, column: usize, spelling: Spelling, notes: &mut Vec<String>) -> Result<Vec<String>> {
    learn_from(grid, column, grid.cells(column)?.iter().enumerate(), spelling, notes)
}

/// The same for texts that were taken from the column's cells, each with its row.
pub(super) fn learn_from<'a>(
    grid: &Grid,
    column: usize,
    cells: impl Iterator<Item = (usize, &'a str)>,
    spelling: Spelling,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    // Each different cell, with its first row and how often it occurs.
    let mut seen = HashMap::new();
    for (row, cell) in cells {
        seen.entry(cell).or_insert((row, 0)).1 += 1;
    }
    let mut seen = Vec::from_iter(seen);
    seen.sort_by_key(|&(_, (row, count))| (Reverse(count), row));
    let mut takes_na = takes_na(seen.iter().map(|&(cell, _)| cell), spelling);
    if takes_na && spelling == Spelling::Loose && grid.has_na_among_numbers() {
        let (name, other) = (quoted(grid.name(column)), "--categorical makes it a category");
        notes.push(format!("in column {name}, \"NA\" is a missing value, as it is among the table's numbers; {other}"));
        takes_na = false;
    }

    let mut found = HashMap::<String, (String, usize)>::new();
    for (cell, (row, _)) in seen {
        if Cell::read(cell) == Cell::Missing && !(takes_na && cell.eq_ignore_ascii_case("na")) {
            continue;
        }
        let name = whole_number(cell).filter(|_| spelling != Spelling::Version1).unwrap_or_else(|| tidy(cell));
        let key = if spelling == Spelling::Loose { gist(&name) } else { name.clone() };
        let is_code = key.chars().count() <= 2 && !["no", "ok", "ja", "si", "sí"].contains(&&*key);
        let (usual, first) = found.entry(key).or_insert((name.clone(), row));
        if *usual != name && is_code {
            // `AA` and `Aa` are different genotypes, but `DE` and `de` one country.
            let fix = "write both alike or, if they differ, rename one (for a Keras model, --categorical keeps both)";
            let what = format!("may be another spelling of {}; {fix}", grid.mention(*first, column));
            return Err(grid.error(row, column, what));
        } else if *usual != name && notes.len() < 100 {
            notes.push(format!(
                "in column {}, {} is read as {}",
                quoted(grid.name(column)),
                quoted(cell),
                quoted(usual)
            ));
        }
    }
    let mut names = Vec::from_iter(BTreeSet::from_iter(found.into_values().map(|(name, _)| name)));
    if spelling != Spelling::Version1 {
        // Numbers come by their values, before any words.
        names.sort_by_cached_key(|name| number(name).map_or((1, 0), |value| (0, sortable(value))));
    }
    Ok(names)
}

/// Whether `NA` is a category and not a missing value. It is among other codes, as Namibia or North America.
fn takes_na<'a>(cells: impl Iterator<Item = &'a str>, spelling: Spelling) -> bool {
    let (na, others): (Vec<_>, Vec<_>) = cells.partition(|cell| cell.eq_ignore_ascii_case("na"));
    let words = || others.iter().filter(|cell| Cell::read(cell) == Cell::Text);
    let capitals = |cell: &str| Vec::from_iter(cell.chars().map(|c| (c.is_ascii_uppercase(), c.is_ascii_lowercase())));
    let is_like = |na: &&str| {
        let is_code = |cell: &&&str| capitals(cell) == capitals(na) && !cell.eq_ignore_ascii_case("no");
        let is_abbreviation =
            |cell: &&str| cell.len() > 1 && cell.len() < 6 && cell.bytes().all(|c| c.is_ascii_uppercase());
        2 * words().filter(is_code).count() > words().count()
            || *na == "NA" && words().count() > 1 && words().all(is_abbreviation) && !others.contains(&"YES")
    };
    if spelling == Spelling::Loose { na.iter().any(is_like) } else { words().next().is_some() }
}

fn number(cell: &str) -> Option<f64> {
    match Cell::read(cell) {
        _ if cell.starts_with(char::is_alphabetic) => None,
        Cell::Number(value, _) | Cell::Ambiguous(value, _) => Some(value),
        _ => None,
    }
}

/// An integer that sorts as the float does.
fn sortable(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// `12` for `12.0`, as pandas writes it in a column with gaps. A code such as `007` stays as it is.
fn whole_number(cell: &str) -> Option<String> {
    let Cell::Number(value, _) = Cell::read(cell) else { return None };
    // `12E3` is likelier a code too.
    let is_spelled_out = cell.contains(['.', ',', '+']) && !cell.starts_with(char::is_alphabetic);
    (is_spelled_out && value.fract() == 0.0 && value.abs() < 1e15).then(|| (value as i64).to_string())
}

/// What a category has in common with its other spellings.
fn gist(category: &str) -> String {
    let plain = String::from_iter(tidy(category).nfkc()).to_lowercase();
    match plain.trim_end_matches(['.', ',', ';']) {
        "" => plain,
        bare => bare.to_owned(),
    }
}

/// Finds a cell's place among known categories.
pub(super) struct Lookup<'a> {
    exact: HashMap<&'a str, usize>,
    /// `None` if several have the gist.
    alike: HashMap<String, Option<usize>>,
}

impl<'a> Lookup<'a> {
    pub fn new(categories: &'a [String]) -> Self {
        let mut alike = HashMap::new();
        for (place, name) in categories.iter().enumerate() {
            alike.entry(Self::key(name)).and_modify(|found| *found = None).or_insert(Some(place));
        }
        Self { exact: categories.iter().map(String::as_str).zip(0..).collect(), alike }
    }

    /// A spreadsheet takes the zeros off `007`, and writes `TRUE` for `True`.
    fn key(cell: &str) -> String {
        match Cell::read(cell) {
            Cell::Number(value, _) if value.abs() < 1e15 && !cell.contains(char::is_alphabetic) => value.to_string(),
            _ => whole_number(cell).unwrap_or_else(|| gist(cell)),
        }
    }

    pub fn find(&self, cell: &str) -> Option<usize> {
        let exact = |cell: &str| self.exact.get(cell).copied();
        let respelled = || exact(&whole_number(cell).unwrap_or_else(|| tidy(cell)));
        exact(cell).or_else(respelled).or_else(|| *self.alike.get(&Self::key(cell))?)
    }
}
