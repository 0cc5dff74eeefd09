//! Rows that sum other rows up, known by their names, their numbers and their places.

use super::cell::Cell;
use super::grid::Grid;

const PLAIN_WORDS: &str = "total totals totale totaal subtotal sum summe gesamt average mean avg mittelwert \
    durchschnitt moyenne promedio median std stdev 合计 合計";
const VAGUE_WORDS: &str = "all overall combined";
const EXTREME_WORDS: &str = "min max minimum maximum count";

/// The most summaries that stand together at the top or the bottom of a table.
const MAX_BLOCK: usize = 8;

/// How much a row's name says.
#[derive(Clone, Copy, PartialEq)]
enum Name {
    /// It is seldom anything else.
    Plain,
    /// It is an ordinary category too, so only the row's numbers can make it a total.
    Vague,
    /// Such as `Max`, which counts only at an end of the table.
    Extreme,
}

impl Name {
    fn of(cell: &str) -> Option<Self> {
        let cell = Some(cell.trim_end_matches(':')).filter(|cell| cell.len() <= 40)?;
        let is_among = |words: &str, cell: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(cell));
        match () {
            () if is_among(PLAIN_WORDS, cell) || cell.eq_ignore_ascii_case("grand total") => Some(Self::Plain),
            () if is_among(VAGUE_WORDS, cell) => Some(Self::Vague),
            () if cell.split(' ').any(|word| is_among("total subtotal sum average mean avg", word)) => {
                Some(Self::Vague)
            }
            () => is_among(EXTREME_WORDS, cell).then_some(Self::Extreme),
        }
    }
}

/// A row that is worth a look, and how many of its numbers are of each kind.
#[derive(Default)]
struct Candidate {
    row: usize,
    name: Option<Name>,
    /// Whether its name occurs only once, and only rows with such names lie between it and an end of the table.
    is_at_end: bool,
    /// The fewest rows that it can be the sum of. One with no name could equal a few by chance.
    least_rows: usize,
    /// All but zeros.
    numbers: usize,
    sums: usize,
    /// Sums that are greater than any of their terms, as those by chance seldom are.
    large_sums: usize,
    /// Sums, or means to their last digit.
    exact: usize,
    /// Fractions that are about the table's mean.
    means: usize,
    extremes: usize,
    /// In a column of words.
    strays: usize,
}

/// The rows that look like totals, in order, and whether each certainly is.
pub(super) fn find(grid: &Grid, is_prose: bool) -> Vec<(usize, bool)> {
    let columns = Vec::from_iter(grid.data_columns());
    let mut candidates = candidates(grid, &columns, is_prose);
    columns.iter().for_each(|&column| compare(grid, column, &mut candidates));

    // Among many rows of a category such as `All`, a few will be sums by chance.
    let named = || candidates.iter().filter(|row| matches!(row.name, Some(Name::Plain | Name::Vague)));
    let are_subtotals = 2 * named().filter(|row| row.exact > 0 && row.exact == row.numbers).count() >= named().count();
    let is_suspect = |candidate: &Candidate| {
        let Candidate {
            name, is_at_end, least_rows, numbers, sums, large_sums, exact, means, extremes, strays, ..
        } = *candidate;
        match name {
            Some(Name::Extreme) => extremes == numbers && extremes > 1,
            Some(name) if is_at_end => sums + means + strays > 0 || name == Name::Plain && !is_prose,
            Some(name) => {
                let least = if name == Name::Plain && sums > 0 { 1 } else { 2 };
                are_subtotals && !is_prose && exact == numbers && exact >= least
            }
            None => sums == numbers && large_sums > 0 && (sums > 1 || least_rows == ROWS_WITH_GAP),
        }
    };
    let mut suspects = Vec::from_iter(candidates.iter().map(is_suspect));

    // A row that says too little alone is a summary beside another, as `Max` is below `Mean`.
    let pairs = (1..candidates.len()).map(|at| (at, at - 1));
    for (at, other) in pairs.clone().chain(pairs.rev().map(|(at, other)| (other, at))) {
        let (row, neighbour) = (&candidates[at], &candidates[other]);
        let is_alike = match row.name {
            Some(name) => name == Name::Extreme && neighbour.is_at_end && row.extremes > 0,
            None => neighbour.name.is_none() && row.exact == row.numbers && row.exact > 1,
        };
        suspects[at] |= suspects[other] && is_alike && row.row.abs_diff(neighbour.row) == 1;
    }
    let found = candidates.iter().zip(suspects).filter_map(|(row, is_suspect)| is_suspect.then_some(row));
    found.map(|row| (row.row, row.is_at_end && row.sums > 1 && row.sums == row.numbers)).collect()
}

/// The fewest rows under or over a total with no name, and the same if it has an empty cell, where its name could be.
const ROWS_WITHOUT_NAME: usize = 5;
const ROWS_WITH_GAP: usize = 3;

/// The rows with a name for totals, and the two at each end.
fn candidates(grid: &Grid, columns: &[usize], is_prose: bool) -> Vec<Candidate> {
    let name_of = |row: usize| {
        // A row's name comes first, though in a table of numbers it may follow an index.
        let name = columns.iter().copied().take(3).find(|&column| match is_prose {
            true => !grid.cell(row, column).is_empty(),
            false => grid.cell(row, column).starts_with(char::is_alphabetic),
        });
        // pandas puts it in the index.
        let index = grid.columns[0].is_left_out.then_some(0);
        index.into_iter().chain(name).find_map(|column| Some((column, Name::of(grid.cell(row, column))?)))
    };
    let is_empty = |row: usize, column: &usize| grid.cell(row, *column).is_empty();
    let filled = || (0..grid.len()).filter(|&row| !columns.iter().all(|column| is_empty(row, column)));
    let ends = [Vec::from_iter(filled().take(MAX_BLOCK)), Vec::from_iter(filled().rev().take(MAX_BLOCK))];
    let blocks = Vec::from_iter(ends.iter().flat_map(|end| end.iter().take_while(|&&row| name_of(row).is_some())));
    let is_within = |row: usize, depth: usize| ends.iter().any(|end| end.iter().take(depth).any(|&near| near == row));

    let candidate = |row: usize| {
        let name = name_of(row);
        let is_alone =
            |column: usize| grid.columns[column].iter().filter(|&cell| cell == grid.cell(row, column)).count() == 1;
        let is_at_end = name.is_some_and(|(column, _)| blocks.contains(&&row) && is_alone(column));
        let name = name.map(|(_, name)| name).filter(|&name| is_at_end || name != Name::Extreme);
        let least_rows = match name {
            Some(_) => 2,
            None if is_prose || !is_within(row, 2) => return None,
            None if is_within(row, 1) && columns.iter().any(|column| is_empty(row, column)) => ROWS_WITH_GAP,
            None => ROWS_WITHOUT_NAME,
        };
        Some(Candidate { row, name, is_at_end, least_rows, ..Candidate::default() })
    };
    (0..grid.len()).filter_map(candidate).collect()
}

/// Some of a column's numbers.
#[derive(Clone, Copy)]
struct Tally {
    sum: f64,
    count: usize,
    /// The terms that are not 0.
    terms: usize,
    least: f64,
    most: f64,
}

impl Tally {
    const EMPTY: Self = Self { sum: 0.0, count: 0, terms: 0, least: f64::MAX, most: f64::MIN };

    fn of(value: f64) -> Self {
        Self { sum: value, count: 1, terms: usize::from(value != 0.0), least: value, most: value }
    }

    fn and(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            count: self.count + other.count,
            terms: self.terms + other.terms,
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }

    fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

/// The numbers above a row, or those below it.
#[derive(Clone, Copy)]
struct Side {
    /// With the other summaries, since pandas counts a row of totals into a row of means that is added later.
    all: Tally,
    but_nearest: Tally,
    /// Those of rows that have no name for totals, and the nearest run of such rows.
    unnamed: Tally,
    group: Tally,
}

/// What lies before each candidate, if the rows are taken in this order.
fn sides<'a>(
    values: impl Iterator<Item = (usize, &'a Option<f64>)>,
    candidates: impl Iterator<Item = &'a Candidate>,
) -> Vec<Side> {
    let (mut candidates, mut sides, mut has_group_ended) = (candidates.peekable(), Vec::new(), false);
    let mut side = Side { all: Tally::EMPTY, but_nearest: Tally::EMPTY, unnamed: Tally::EMPTY, group: Tally::EMPTY };
    for (row, value) in values {
        let candidate = candidates.next_if(|candidate| candidate.row == row);
        sides.extend(candidate.map(|_| side));
        let is_named = candidate.is_some_and(|candidate| candidate.name.is_some());
        has_group_ended |= is_named;
        let Some(value) = value.map(Tally::of) else { continue };
        (side.but_nearest, side.all) = (side.all, side.all.and(value));
        if !is_named {
            side.unnamed = side.unnamed.and(value);
            side.group = if std::mem::take(&mut has_group_ended) { value } else { side.group.and(value) };
        }
    }
    sides
}

/// Counts what each candidate's number in this column is to the other numbers there.
fn compare(grid: &Grid, column: usize, candidates: &mut [Candidate]) {
    let value = |cell: &str| match Cell::read(cell) {
        Cell::Number(value, _) => Some(value),
        Cell::Ambiguous(point, comma) => Some(if grid.favours_point { point } else { comma }),
        _ => None,
    };
    let cells = &grid.columns[column];
    if candidates.iter().all(|candidate| value(cells.get(candidate.row)).is_none_or(|value| value == 0.0)) {
        return;
    }
    let values = Vec::from_iter(cells.iter().map(value));
    let has_words = cells.iter().zip(&values).any(|(cell, value)| value.is_none() && !cell.is_empty());
    let above = sides(values.iter().enumerate(), candidates.iter());
    let below = sides(values.iter().enumerate().rev(), candidates.iter().rev());
    for ((found, above), below) in candidates.iter_mut().zip(above).zip(below.into_iter().rev()) {
        let Some(value) = values[found.row].filter(|&value| value != 0.0) else { continue };
        let (all, unnamed, least_rows) = (above.all.and(below.all), above.unnamed.and(below.unnamed), found.least_rows);
        let wide = [all, unnamed, above.all, below.all, above.but_nearest, below.but_nearest];
        let wide = || wide.iter().filter(|part| part.count >= least_rows && 2 * part.count >= unnamed.count);
        let groups = [above.group, below.group];
        let groups = &groups[..if found.name.is_some() { 2 } else { 0 }];
        let is_close = |other: f64, share: f64| (value - other).abs() <= share * other.abs();
        let sum = wide().chain(groups).find(|part| part.terms > 1 && is_close(part.sum, 1e-6));

        let decimals = cells.get(found.row).rsplit_once(['.', ',']).map_or(9, |(_, fraction)| fraction.len().min(9));
        let is_mean = |part: &Tally| {
            let rounding = (0.5 / 10f64.powi(decimals as i32)).min((part.most - part.least) / 20.0);
            part.least < part.most && (value - part.mean()).abs() <= rounding
        };
        // Within the table, a category `average` may well have the table's mean.
        let is_mean =
            groups.first().is_some_and(is_mean) || (found.is_at_end || groups.is_empty()) && wide().any(is_mean);

        found.numbers += 1;
        found.sums += usize::from(sum.is_some());
        found.large_sums += usize::from(sum.is_some_and(|part| value > part.most || value < part.least));
        found.exact += usize::from(sum.is_some() || is_mean);
        found.means += usize::from(value.fract() != 0.0 && wide().any(|part| is_close(part.mean(), 1e-3)));
        found.extremes += usize::from(wide().any(|part| [part.least, part.most, part.count as f64].contains(&value)));
        found.strays += usize::from(has_words && unnamed.count == 0);
    }
}
