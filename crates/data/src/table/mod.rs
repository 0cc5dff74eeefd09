//! CSV and TSV tables.

mod cell;
mod columns;
mod grid;
mod text;
mod write;

use std::path::Path;

use tinsmith_tensor::{Error, ErrorKind, Result};

use self::columns::{Decoder, learn};
use self::grid::{Grid, bad, quoted};
pub use self::text::TextTable;
pub use self::write::{Predictions, as_text};
use crate::bytes::{open_maybe_gzipped, up_to};
use crate::named::WEIGHTS;
use crate::reader::Port;
use crate::schema::{Column, Encoding};
use crate::{Array, Arrays, Contents, Purpose, Reader, Schema};

const MAX_BYTES: usize = 1 << 30;
const MAX_ELEMENTS: usize = 1 << 30;

/// A text column with more is most likely names or free text.
const MAX_ONE_HOT: usize = 1000;

impl Reader {
    pub(crate) fn read_table(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let mut notes = Vec::new();
        let grid = Grid::parse(&read_bytes(path)?, false, &mut notes)?;
        let schema = match &self.schema {
            Some(schema) if !schema.inputs.is_empty() => self.recall(schema, &grid, purpose)?,
            _ => self.learn(&grid, purpose, &mut notes)?,
        };
        let labels = if purpose == Purpose::Predict { &[][..] } else { &schema.labels };
        let place = |column: &Column| need(&grid, &column.name);
        let numeric = schema.inputs.iter().chain(labels).filter(|column| column.encoding == Encoding::Number);
        let weights = grid.find(WEIGHTS).filter(|_| schema.inputs.iter().chain(labels).all(|c| c.name != WEIGHTS));
        let decoder = Decoder::new(&grid, numeric.map(place).chain(weights.map(Ok)).collect::<Result<_>>()?);
        let matrix = |columns: &[Column]| {
            let width: usize = columns.iter().map(Column::width).sum();
            if width.saturating_mul(grid.len()) > MAX_ELEMENTS {
                let reason = format!("{} rows of {width} numbers are past the limit of {MAX_ELEMENTS}", grid.len());
                return Err(bad("too large", reason));
            }
            let (mut values, mut offset) = (vec![0f32; grid.len() * width], 0);
            for column in columns {
                for (row, value) in values.chunks_mut(width).zip(decoder.decode(place(column)?, column)?) {
                    match column.encoding {
                        Encoding::OneHot => row[offset + value as usize] = 1.0,
                        _ => row[offset] = value,
                    }
                }
                offset += column.width();
            }
            Array::from_vec(values, [grid.len(), width])
        };

        let mut contents = Contents::new(Arrays::new());
        if self.inputs.len() > 1 {
            for column in schema.inputs.chunks(1) {
                contents.inputs = contents.inputs.with(&column[0].name, matrix(column)?)?;
            }
        } else {
            let mut x = matrix(&schema.inputs)?;
            if let Some((port, shape)) = self.inputs.first().and_then(|port| Some((port, port.fixed_shape()?))) {
                x = x.reshape_samples(shape).map_err(|_| misfit(port, &schema.inputs))?;
            }
            contents.inputs = contents.inputs.with("x", x)?;
        }
        if self.outputs.len() > 1 && labels.len() == self.outputs.len() {
            let is_by_name = self.outputs.iter().all(|port| labels.iter().any(|label| label.name == port.name));
            for (label, port) in labels.chunks(1).zip(&self.outputs) {
                let name = if is_by_name { &label[0].name } else { &port.name };
                contents.targets = contents.targets.with(name, matrix(label)?.reshape_samples([])?)?;
            }
        } else if !labels.is_empty() {
            let y = matrix(labels)?;
            contents.targets =
                contents.targets.with("y", if labels.len() == 1 { y.reshape_samples([])? } else { y })?;
        }
        if let Some(column) = weights.filter(|_| purpose != Purpose::Predict) {
            contents.sample_weight = Some(Array::from_vec(decoder.numbers(column)?, [grid.len()])?);
        }

        let mut is_used = Vec::from_iter(grid.names.iter().map(String::is_empty));
        let known = schema.inputs.iter().chain(&schema.labels).map(|column| &column.name).chain(&self.ignored);
        known.filter_map(|name| grid.find(name)).chain(weights).for_each(|column| is_used[column] = true);
        let unused =
            Vec::from_iter(grid.names.iter().zip(is_used).filter(|(_, used)| !used).map(|(name, _)| name.clone()));
        if !unused.is_empty() {
            notes.push(format!("the columns {} are not inputs of the model", listed(&unused)));
        }
        Ok(Contents { schema: Some(schema), notes, ..contents })
    }

    /// The stored schema, which may have come from data without targets.
    fn recall(&self, schema: &Schema, grid: &Grid, purpose: Purpose) -> Result<Schema> {
        let mut schema = schema.clone();
        if purpose == Purpose::Predict {
            return Ok(schema);
        }
        if schema.labels.is_empty() {
            let labels = self.label_columns(grid, purpose)?.into_iter();
            schema.labels = labels.map(|column| self.learn_column(grid, column)).collect::<Result<_>>()?;
        }
        let names = Vec::from_iter(schema.labels.iter().map(|label| label.name.clone()));
        let lower = |names: &[String]| Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
        if !self.labels.is_empty() && lower(&self.labels) != lower(&names) {
            let reason = format!("the model was trained to predict {}; name that, or none", listed(&names));
            return Err(Error::new(ErrorKind::Argument, format!("the label {}", listed(&self.labels)), reason));
        }
        Ok(schema)
    }

    fn learn(&self, grid: &Grid, purpose: Purpose, notes: &mut Vec<String>) -> Result<Schema> {
        let labels = self.label_columns(grid, purpose)?;
        self.categorical.iter().try_for_each(|name| need(grid, name).map(drop))?;
        let mut inputs = Vec::new();
        if self.inputs.len() > 1 {
            for port in &self.inputs {
                let place =
                    need(grid, &port.name).map_err(|error| error.within("each of several inputs takes one column"))?;
                let mut column = vec![Column { name: port.name.clone(), ..self.learn_column(grid, place)? }];
                choose_encoding(&mut column, Some(port))?;
                inputs.extend(column);
            }
        } else {
            let mut others = self.ignored.iter().map(|name| need(grid, name)).collect::<Result<Vec<_>>>()?;
            others.extend(labels.iter().copied().chain(grid.find(WEIGHTS)));
            let places =
                (0..grid.names.len()).filter(|place| !grid.names[*place].is_empty() && !others.contains(place));
            inputs = places.map(|column| self.learn_column(grid, column)).collect::<Result<_>>()?;
            if inputs.is_empty() {
                return Err(bad("no inputs", "it has no column besides the targets"));
            }
            choose_encoding(&mut inputs, self.inputs.first())?;
        }
        let labels = labels.into_iter().filter(|_| purpose != Purpose::Predict);
        let labels = labels.map(|column| self.learn_column(grid, column)).collect::<Result<Vec<_>>>()?;
        for column in inputs.iter().chain(&labels).filter(|column| column.encoding != Encoding::Number) {
            let how = if column.encoding == Encoding::OneHot { "one-hot" } else { "numbered from 0" };
            let (name, count, categories) = (quoted(&column.name), column.categories.len(), listed(&column.categories));
            let doubt =
                if purpose == Purpose::Fit { "" } else { "; these must be the ones that the model was trained on" };
            notes.push(format!("column {name} has {count} categories, {how}: {categories}{doubt}"));
        }
        Ok(Schema { inputs, labels })
    }

    fn learn_column(&self, grid: &Grid, column: usize) -> Result<Column> {
        learn(grid, column, self.categorical.iter().any(|name| grid.find(name) == Some(column)))
    }

    /// The columns that were named as labels, or else those whose names say that they are.
    fn label_columns(&self, grid: &Grid, purpose: Purpose) -> Result<Vec<usize>> {
        let outputs = Vec::from_iter(self.outputs.iter().map(|port| port.name.clone()));
        let named = if self.labels.is_empty() && outputs.len() > 1 { &outputs } else { &self.labels };
        if !named.is_empty() {
            let found = named.iter().map(|name| need(grid, name));
            return found.filter(|column| column.is_ok() || purpose != Purpose::Predict).collect();
        }
        // A `y` before other columns is likelier a coordinate.
        let last = grid.find("y").filter(|&column| grid.names[column + 1..].iter().all(|name| name == WEIGHTS));
        let likely = ["label", "target", "class"].into_iter().filter_map(|name| grid.find(name));
        let likely =
            Vec::from_iter(likely.chain(last.filter(|_| purpose != Purpose::Predict || !self.takes_all(grid))));
        match likely[..] {
            [column] => Ok(vec![column]),
            _ if purpose == Purpose::Predict => Ok(Vec::new()),
            _ => {
                let reason = format!("name one of {} as the label", listed(&grid.names));
                Err(Error::new(ErrorKind::Argument, "which column holds the targets?", reason))
            }
        }
    }

    /// Whether the model's one input is as wide as the table.
    fn takes_all(&self, grid: &Grid) -> bool {
        self.inputs.first().and_then(Port::width) == Some(grid.names.iter().filter(|name| !name.is_empty()).count())
    }
}

/// Makes categories one-hot and puts them last, as `pandas.get_dummies` does, unless the input has just one number
/// for each column.
fn choose_encoding(columns: &mut [Column], port: Option<&Port>) -> Result<()> {
    if port.and_then(Port::width) == Some(columns.len()) {
        return Ok(());
    }
    for column in columns.iter_mut().filter(|column| column.encoding == Encoding::Index) {
        if column.categories.len() > MAX_ONE_HOT {
            let count = column.categories.len();
            let reason =
                format!("its {count} categories are past the one-hot limit of {MAX_ONE_HOT}; remove the column");
            return Err(bad(format!("column {}", quoted(&column.name)), reason));
        }
        column.encoding = Encoding::OneHot;
    }
    columns.sort_by_key(|column| column.encoding == Encoding::OneHot);
    match port
        .filter(|port| port.width().is_some_and(|width| width != columns.iter().map(Column::width).sum::<usize>()))
    {
        Some(port) => Err(misfit(port, columns)),
        None => Ok(()),
    }
}

/// Explains a table's width to someone whose model has another.
fn misfit(port: &Port, columns: &[Column]) -> Error {
    let width: usize = columns.iter().map(Column::width).sum();
    let (hot, plain): (Vec<_>, Vec<_>) = columns.iter().partition(|column| column.encoding == Encoding::OneHot);
    let names = Vec::from_iter(plain.iter().map(|column| column.name.clone()));
    let mut parts = vec![format!("1 for each of the {} columns {}", plain.len(), listed(&names))];
    parts.extend(
        hot.iter().take(20).map(|column| format!("{} for the categories of {}", column.width(), quoted(&column.name))),
    );
    let other =
        if hot.is_empty() { String::new() } else { format!(" (or {}, to number the categories)", columns.len()) };
    let reason = format!(
        "the model takes {} numbers a sample, but the table gives {width}: {}; \
         give the model an input of {width}{other}, or check the columns and which is the label",
        port.width().unwrap_or(0),
        parts.join(", "),
    );
    Error::new(ErrorKind::Shape, format!("input {:?}", port.name), reason)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let bytes = up_to(&mut open_maybe_gzipped(path)?, MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES {
        return Err(bad("too large", "a table may have 1 GiB; split it, or save it as .npy files, which stream"));
    }
    Ok(bytes)
}

fn need(grid: &Grid, name: &str) -> Result<usize> {
    grid.find(name).ok_or_else(|| bad(format!("no column {}", quoted(name)), format!("it has {}", listed(&grid.names))))
}

/// Some names for a message: the first ones and the last, if they are many.
fn listed(names: &[String]) -> String {
    let mut names = Vec::from_iter(names.iter().filter(|name| !name.is_empty()).map(|name| quoted(name)));
    if names.len() > 24 {
        names.splice(20..names.len() - 2, ["…".into()]);
    }
    format!("[{}]", names.join(", "))
}
