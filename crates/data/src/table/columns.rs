//! From a column's text to its numbers.

use std::sync::OnceLock;

use tinsmith_tensor::Result;

use super::categories::{self, Lookup, Spelling};
use super::cell::{Cell, unread_quantity};
use super::grid::Grid;
use super::message::{listed, quoted};
use super::{DateOrder, DecimalMark, TableOptions};
use crate::bytes::no_room;
use crate::schema::{Column, Encoding};

const OTHER_USES: &str = "leave the column out with --ignore, or take it as categories with --categorical";

/// Whether a column is numbers, dates, times or categories, and which. Categories are given [`Encoding::Index`].
pub(super) fn learn(
    grid: &Grid,
    column: usize,
    is_categorical: bool,
    as_version_1: bool,
    notes: &mut Vec<String>,
) -> Result<Column> {
    const KINDS: [(Encoding, &str); 4] = [
        (Encoding::Index, "text"),
        (Encoding::Time, "a time"),
        (Encoding::Date, "a date"),
        (Encoding::Number, "a number"),
    ];
    let (cells, name) = (grid.cells(column)?, grid.name(column));
    // The count of each kind's cells, and its first row.
    let mut found = [(0, 0); 4];
    for (row, cell) in cells.iter().enumerate().filter(|_| !is_categorical) {
        let kind = match Cell::read(cell) {
            Cell::Missing | Cell::Placeholder => continue,
            Cell::Text => 0,
            // `2010-11` is a month, or a season.
            Cell::Date(_) if as_version_1 => 0,
            Cell::Time(_) => 1,
            Cell::Date(_) => 2,
            Cell::Number(..) | Cell::Ambiguous(..) => 3,
        };
        found[kind] = (found[kind].0 + 1, if found[kind].0 == 0 { row } else { found[kind].1 });
    }
    let usual = (0..4).max_by_key(|&kind| found[kind].0).filter(|&kind| found[kind].0 > 0).unwrap_or(0);
    if found[0].0 > 0 {
        let mut seen = std::collections::HashSet::new();
        let mut texts =
            cells.iter().enumerate().filter(|&(_, cell)| seen.insert(cell) && Cell::read(cell) == Cell::Text);
        if let Some((row, what)) = texts.find_map(|(row, cell)| Some((row, unread_quantity(cell)?))) {
            return Err(grid.error(row, column, format!("looks like {what}, {OTHER_USES}")));
        }
    }
    // The rarer kind is the likelier mistake.
    if let Some(other) = (0..4).find(|&kind| kind != usual && found[kind].0 > 0) {
        let like = grid.mention(found[usual].1, column);
        let what = format!("is not {}, unlike {like}; correct it, {OTHER_USES}", KINDS[usual].1);
        return Err(grid.error(found[other].1, column, what));
    }
    if usual != 0 {
        return Ok(Column::new(name, KINDS[usual].0, Vec::new()));
    }
    let spelling = match is_categorical {
        _ if as_version_1 => Spelling::Version1,
        true => Spelling::Exact,
        false => Spelling::Loose,
    };
    match categories::learn(grid, column, spelling, notes)? {
        none if none.is_empty() => Err(grid.column_error(column, "it has no values; leave it out with --ignore")),
        categories => Ok(Column::new(name, Encoding::Index, categories)),
    }
}

/// Reads the columns of one table, which share their way of writing numbers and dates.
pub(super) struct Decoder<'a> {
    grid: &'a Grid,
    options: &'a TableOptions,
    /// The columns of numbers and of dates.
    quantities: Vec<usize>,
    /// The decimal mark that all of them agree on, once a column has had to ask.
    common_mark: OnceLock<Option<DecimalMark>>,
    /// The same for the order of dates.
    common_order: OnceLock<Option<DateOrder>>,
    /// The columns whose order in the training data is known.
    stored_orders: Vec<(usize, DateOrder)>,
    /// The orders that those show now and did not have then.
    new_orders: OnceLock<Vec<DateOrder>>,
}

/// The decimal mark that a cell shows.
fn mark_of(cell: Cell) -> Option<DecimalMark> {
    if let Cell::Number(_, mark) = cell { mark } else { None }
}

/// The order that a cell shows.
fn order_of(cell: Cell) -> Option<DateOrder> {
    match cell {
        Cell::Date(date) if date.month_first.is_none() => Some(DateOrder::DayFirst),
        Cell::Date(date) if date.day_first.is_none() => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

impl<'a> Decoder<'a> {
    pub fn new(grid: &'a Grid, options: &'a TableOptions, quantities: Vec<usize>, inputs: &[Column]) -> Self {
        let stored_orders = inputs.iter().filter_map(|kind| grid.find(&kind.name).zip(kind.date_order)).collect();
        let (common_mark, common_order, new_orders) = Default::default();
        Self { grid, options, quantities, common_mark, common_order, stored_orders, new_orders }
    }

    /// Each row's number, its days since 1970, or the place of its category. A missing value is NaN.
    pub fn decode(&self, column: usize, kind: &Column) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.grid.cells(column)?.len()).map_err(no_room)?;
        match kind.encoding {
            Encoding::Index | Encoding::OneHot => self.categories(column, kind, &mut values),
            _ => self.quantities(column, kind, &mut values),
        }?;
        Ok(values)
    }

    fn categories(&self, column: usize, kind: &Column, values: &mut Vec<f64>) -> Result<()> {
        let lookup = Lookup::new(&kind.categories);
        for (row, cell) in self.grid.columns[column].iter().enumerate() {
            values.push(match lookup.find(cell) {
                Some(place) => place as f64,
                None if Cell::read(cell).is_absent() => f64::NAN,
                None => {
                    let (known, fix) =
                        (listed(&kind.categories), "correct it, or train a new model on data that has it");
                    return Err(self.grid.error(
                        row,
                        column,
                        format!("is not among the model's categories {known}; {fix}"),
                    ));
                }
            });
        }
        Ok(())
    }

    fn quantities(&self, column: usize, kind: &Column, values: &mut Vec<f64>) -> Result<()> {
        let grid = self.grid;
        let stored = grid.columns[column].has_stored_fraction.then_some(DecimalMark::Point);
        let (mut mark, mut order, mut undecided) = (None, None, Vec::new());
        for (row, text) in grid.columns[column].iter().enumerate() {
            let cell = Cell::read(text);
            self.agree(&mut mark, mark_of(cell), (row, column), "has another decimal mark")?;
            self.agree(&mut order, order_of(cell), (row, column), "has its day and month in another order")?;
            values.push(match (kind.encoding, cell) {
                (_, Cell::Missing | Cell::Placeholder) => f64::NAN,
                (Encoding::Number, Cell::Number(value, _)) | (Encoding::Time, Cell::Time(value)) => value,
                (Encoding::Date, Cell::Date(date))
                    if order_of(cell).is_some() || date.day_first == date.month_first =>
                {
                    date.day_first.or(date.month_first).unwrap_or(f64::NAN)
                }
                (Encoding::Number, Cell::Ambiguous(..)) | (Encoding::Date, Cell::Date(_)) => {
                    undecided.push(row);
                    0.0
                }
                (wanted, _) => {
                    let wanted = match wanted {
                        Encoding::Date => "a date, such as 2024-01-31",
                        Encoding::Time => "a time, such as 13:05",
                        _ => "a number",
                    };
                    let what = match unread_quantity(text).filter(|_| cell == Cell::Text) {
                        Some(what) => format!("looks like {what}"),
                        None => format!("is not {wanted}, as {} must be; correct it", quoted(grid.name(column))),
                    };
                    return Err(grid.error(row, column, what));
                }
            });
        }
        if let (Some((shown, row)), Some(named)) = (order, self.options.date_order)
            && shown != named
        {
            return Err(grid.error(row, column, "is not in the order that --date-order names"));
        }
        for row in undecided {
            let text = grid.cell(row, column);
            values[row] = match Cell::read(text) {
                Cell::Date(date) => match order.map(|shown| shown.0).or_else(|| self.order_for(text, kind)) {
                    Some(DateOrder::DayFirst) => date.day_first.unwrap_or(f64::NAN),
                    Some(DateOrder::MonthFirst) => date.month_first.unwrap_or(f64::NAN),
                    None => {
                        let fix = "pass --date-order day-first or --date-order month-first";
                        return Err(grid.error(row, column, format!("could begin with its day or its month; {fix}")));
                    }
                },
                Cell::Ambiguous(point, comma) => {
                    match stored.or(mark.map(|shown| shown.0)).or_else(|| self.mark_for(text)) {
                        Some(DecimalMark::Point) => point,
                        Some(DecimalMark::Comma) => comma,
                        None => {
                            let fix = "pass --decimal point or --decimal comma";
                            return Err(grid.error(row, column, format!("could be {point} or {comma}; {fix}")));
                        }
                    }
                }
                _ => continue,
            };
        }
        match values.iter().position(|&value| (value as f32).is_infinite()) {
            Some(row) => Err(grid.error(row, column, "does not fit in an f32; rescale the column")),
            None => Ok(()),
        }
    }

    /// Keeps the first way of writing that a column shows, with its row, and refuses a second.
    fn agree<T: PartialEq>(
        &self,
        first: &mut Option<(T, usize)>,
        shown: Option<T>,
        (row, column): (usize, usize),
        what: &str,
    ) -> Result<()> {
        match (&*first, shown) {
            (None, Some(shown)) => *first = Some((shown, row)),
            (Some((earlier, other)), Some(shown)) if *earlier != shown => {
                let what = format!("{what} than {}; write the column one way", self.grid.mention(*other, column));
                return Err(self.grid.error(row, column, what));
            }
            _ => {}
        }
        Ok(())
    }

    /// What every cell of these columns shows that shows anything.
    fn common<T: PartialEq>(&self, columns: &[usize], shown: fn(Cell) -> Option<T>) -> Option<T> {
        let mut all =
            columns.iter().flat_map(|&column| self.grid.columns[column].iter()).map(Cell::read).filter_map(shown);
        all.next().filter(|first| all.all(|other| other == *first))
    }

    /// The decimal mark for a cell whose own column does not show it.
    fn mark_for(&self, cell: &str) -> Option<DecimalMark> {
        let common = || *self.common_mark.get_or_init(|| self.common(&self.quantities, mark_of));
        let usual = (self.grid.favours_point && cell.contains('.')).then_some(DecimalMark::Point);
        self.options.decimal.or_else(common).or(usual)
    }

    /// The order for a date whose own column does not show it. Nobody who writes dates with dots puts the month first.
    fn order_for(&self, cell: &str, kind: &Column) -> Option<DateOrder> {
        let common = || *self.common_order.get_or_init(|| self.common(&self.quantities, order_of));
        let dotted =
            cell.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.').then_some(DateOrder::DayFirst);
        self.options.date_order.or_else(|| match kind.date_order {
            Some(stored) => dotted.or_else(|| self.still_holds(stored).then_some(stored)),
            None => common().or(dotted),
        })
    }

    /// Whether an order of the training data can be trusted. If another column has turned from it, so may all have.
    fn still_holds(&self, stored: DateOrder) -> bool {
        let changed = |&(column, then): &(usize, _)| self.common(&[column], order_of).filter(|&now| now != then);
        let new_orders = self.new_orders.get_or_init(|| {
            let mut orders = Vec::from_iter(self.stored_orders.iter().filter_map(changed));
            orders.dedup();
            orders
        });
        new_orders.iter().all(|&order| order == stored)
    }

    /// Learns from the first `rows` what fills an input's gaps, and how its dates are scaled.
    pub fn fit(&self, column: usize, kind: &mut Column, rows: usize) -> Result<()> {
        let mut values = self.decode(column, kind)?;
        values.truncate(rows);
        values.retain(|value| !value.is_nan());
        if values.is_empty() {
            return Err(self
                .grid
                .column_error(column, "the rows to train on have no values in it; leave it out with --ignore"));
        }
        if matches!(kind.encoding, Encoding::Date | Encoding::Time) {
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
            let is_constant = values.iter().all(|&value| value == values[0]);
            kind.scale = Some([mean, if is_constant { 1.0 } else { variance.sqrt() }]);
            let is_open =
                |cell: &&str| matches!(Cell::read(cell), Cell::Date(date) if date.day_first != date.month_first);
            let settled = || self.order_for(self.grid.columns[column].iter().find(is_open)?, kind);
            kind.date_order = self.common(&[column], order_of).or(self.options.date_order).or_else(settled);
        }
        kind.fill =
            Some(if kind.categories.is_empty() { median(&mut values) } else { mode(&values, kind.categories.len()) });
        Ok(())
    }
}

fn median(values: &mut [f64]) -> f64 {
    let is_even = values.len().is_multiple_of(2);
    let (lower, &mut upper, _) = values.select_nth_unstable_by(values.len() / 2, f64::total_cmp);
    if is_even { lower.iter().copied().fold(f64::MIN, f64::max).midpoint(upper) } else { upper }
}

/// The commonest place, or of several the first.
fn mode(places: &[f64], categories: usize) -> f64 {
    let mut counts = vec![0usize; categories];
    places.iter().for_each(|&place| counts[place as usize] += 1);
    (0..categories).rev().max_by_key(|&place| counts[place]).unwrap_or(0) as f64
}
