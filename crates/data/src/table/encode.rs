//! A table as a model's inputs, targets and weights.

use std::path::Path;

use tinsmith_tensor::Result;

use super::Request;
use super::columns::Decoder;
use super::grid::Grid;
use super::message::{abridged, bad, listed, quoted};
use super::roles::{Roles, misfit};
use crate::bytes::no_room;
use crate::dataset::rows_to_train_on;
use crate::named::WEIGHTS;
use crate::reader::Port;
use crate::schema::{Column, Encoding};
use crate::values::Values;
use crate::{Array, Arrays, Contents, Purpose, Reader};

const MAX_ELEMENTS: usize = 1 << 30;

impl Reader {
    pub(crate) fn read_table(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        let mut notes = Vec::new();
        let stored = self.schema.iter().flat_map(|schema| schema.inputs.iter().chain(&schema.labels));
        let ports = [&self.inputs, &self.outputs].into_iter().filter(|ports| ports.len() > 1).flatten();
        let names = [&self.labels, &self.ignored, &self.categorical].into_iter().flatten();
        let names = names.chain(stored.map(|column| &column.name)).chain(ports.map(|port| &port.name));
        let request = Request { schema: self.schema.as_ref(), ..Request::new(&self.table_options, false, names) };
        let mut grid = request.read(path, &mut notes)?;
        if purpose != Purpose::Predict {
            grid.remove_empty_rows(&mut notes)?;
        }
        let (mut schema, grid) = (Roles::schema(self, &grid, purpose, &mut notes)?, &grid);

        let labels = if purpose == Purpose::Predict { &[][..] } else { &schema.labels };
        let mut is_used = Vec::from_iter(grid.columns.iter().map(|column| column.is_left_out));
        let known = schema.inputs.iter().chain(&schema.labels).map(|column| &column.name).chain(&schema.ignored);
        known.filter_map(|name| grid.find(name)).for_each(|column| is_used[column] = true);
        let weights = grid.find(WEIGHTS).filter(|&column| !std::mem::replace(&mut is_used[column], true));
        let quantities = schema.inputs.iter().chain(labels).filter(|column| column.categories.is_empty());
        let quantities = quantities.map(|column| grid.need(&column.name)).chain(weights.map(Ok));
        let decoder = Decoder::new(grid, &self.table_options, quantities.collect::<Result<_>>()?, &schema.inputs);
        if purpose == Purpose::Fit {
            let rows = rows_to_train_on(grid.len(), self.held_out).max(1);
            for column in schema.inputs.iter_mut().filter(|column| column.fill.is_none()) {
                decoder.fit(grid.need(&column.name)?, column, rows)?;
            }
        }
        let mut empty_rows = grid.empty_rows();
        if let Some(&first) = empty_rows.first() {
            let (count, first) = (empty_rows.len(), grid.number(first));
            notes.push(format!("rows that are empty and keep their places: {count}, such as row {first}"));
        }
        if schema.inputs.iter().all(|column| column.fill.is_some()) {
            empty_rows.clear();
        }
        let mut encoder = Encoder { grid, decoder, empty_rows: &empty_rows, filled: Vec::new(), rounded: Vec::new() };

        let mut contents = Contents::new(Arrays::new());
        if self.inputs.len() > 1 {
            for column in schema.inputs.chunks(1) {
                let port = self.inputs.iter().find(|port| port.name == column[0].name);
                contents.inputs = contents.inputs.with(&column[0].name, encoder.matrix(column, Role::of(port))?)?;
            }
        } else {
            let mut x = encoder.matrix(&schema.inputs, Role::of(self.inputs.first()))?;
            if let Some((port, shape)) = self.inputs.first().and_then(|port| Some((port, port.fixed_shape()?))) {
                x = x.reshape_samples(shape).map_err(|_| misfit(port, &schema.inputs))?;
            }
            contents.inputs = contents.inputs.with("x", x)?;
        }
        if self.outputs.len() > 1 && labels.len() == self.outputs.len() {
            let is_by_name = self.outputs.iter().all(|port| labels.iter().any(|label| label.name == port.name));
            for (label, port) in labels.chunks(1).zip(&self.outputs) {
                let name = if is_by_name { &label[0].name } else { &port.name };
                contents.targets =
                    contents.targets.with(name, encoder.matrix(label, Role::Target)?.reshape_samples([])?)?;
            }
        } else if !labels.is_empty() {
            let y = encoder.matrix(labels, Role::Target)?;
            contents.targets =
                contents.targets.with("y", if labels.len() == 1 { y.reshape_samples([])? } else { y })?;
        }
        if let Some(column) = weights.filter(|_| purpose != Purpose::Predict) {
            let column = Column::new(grid.name(column), Encoding::Number, Vec::new());
            contents.sample_weight =
                Some(encoder.matrix(&[column], Role::Target)?.reshape_samples([])?.divided_by(1.0));
        }

        let Encoder { filled, rounded, .. } = encoder;
        if !filled.is_empty() {
            notes.push(format!("missing values are filled in from the training data: {}", abridged(filled)));
        }
        if !rounded.is_empty() {
            notes.push(format!(
                "whole numbers in the columns {} are rounded to the 7 digits of an f32",
                listed(rounded)
            ));
        }
        let dated = schema.inputs.iter().filter(|column| column.scale.is_some() && purpose == Purpose::Fit);
        if let names @ [_, ..] = &Vec::from_iter(dated.map(|column| &column.name))[..] {
            notes.push(format!("the dates or times in {} each become one standardized number", listed(names)));
        }
        if is_used.contains(&false) {
            let unused = (0..is_used.len()).filter(|&column| !is_used[column]).map(|column| grid.name(column));
            notes.push(format!("the columns {} are not inputs of the model", listed(unused)));
        }
        Ok(Contents { schema: Some(schema), notes, empty_rows, ..contents })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Input,
    IntegerInput,
    /// Or a weight. Neither is ever filled in.
    Target,
}

impl Role {
    fn of(port: Option<&Port>) -> Self {
        if port.is_some_and(|port| port.is_integer) { Self::IntegerInput } else { Self::Input }
    }
}

struct Encoder<'a> {
    grid: &'a Grid,
    decoder: Decoder<'a>,
    /// The rows that cannot be filled in, but keep their places.
    empty_rows: &'a [usize],
    /// For each column that had gaps, how many and what filled them.
    filled: Vec<String>,
    /// The columns in which an f32 has changed a whole number.
    rounded: Vec<String>,
}

fn is_i32(value: f64) -> bool {
    f64::from(value as i32) == value
}

impl Encoder<'_> {
    /// The columns side by side: as floats, unless those would round whole numbers that integers can hold.
    fn matrix(&mut self, columns: &[Column], role: Role) -> Result<Array> {
        let shape = [self.grid.len(), columns.iter().map(Column::width).sum()];
        if shape[0].saturating_mul(shape[1]) > MAX_ELEMENTS {
            let reason = format!("{} rows of {} numbers are past the limit of {MAX_ELEMENTS}", shape[0], shape[1]);
            return Err(bad("too large", reason));
        }
        if role != Role::IntegerInput {
            let (noted, mut rounded, mut are_integers) = (self.filled.len(), Vec::new(), true);
            let floats = self.lay_out(
                columns,
                role,
                shape,
                |value| value as f32,
                |column, values| {
                    are_integers &= values.iter().all(|&value| is_i32(value));
                    let is_rounded = |&value: &f64| value.fract() == 0.0 && f64::from(value as f32) != value;
                    rounded.extend(values.iter().any(is_rounded).then(|| column.name.clone()));
                },
            )?;
            if rounded.is_empty() || !are_integers {
                self.rounded.extend(rounded);
                return Ok(Array::from_values(Values::F32(floats), &shape));
            }
            self.filled.truncate(noted);
        }
        Ok(Array::from_values(
            Values::I32(self.lay_out(columns, role, shape, |value| value as i32, |_, _| {})?),
            &shape,
        ))
    }

    fn lay_out<T: Copy>(
        &mut self,
        columns: &[Column],
        role: Role,
        [rows, width]: [usize; 2],
        convert: fn(f64) -> T,
        mut inspect: impl FnMut(&Column, &[f64]),
    ) -> Result<Vec<T>> {
        let (mut matrix, mut offset) = (Vec::new(), 0);
        matrix.try_reserve_exact(rows * width).map_err(no_room)?;
        matrix.resize(rows * width, convert(0.0));
        for column in columns {
            let values = self.values(column, role)?;
            inspect(column, &values);
            for (row, value) in matrix.chunks_mut(width).zip(values) {
                match column.encoding {
                    Encoding::OneHot if value.is_nan() => {}
                    Encoding::OneHot => row[offset + value as usize] = convert(1.0),
                    _ => row[offset] = convert(value),
                }
            }
            offset += column.width();
        }
        Ok(matrix)
    }

    /// A column's values, filled in and scaled.
    fn values(&mut self, column: &Column, role: Role) -> Result<Vec<f64>> {
        let (grid, place) = (self.grid, self.grid.need(&column.name)?);
        let mut values = self.decoder.decode(place, column)?;
        if matches!(column.encoding, Encoding::Date | Encoding::Time)
            && (column.scale.is_none() || role == Role::IntegerInput)
        {
            let reason = "it holds dates or times, and the model was not trained on this column of a table; \
                turn them into the numbers that it expects, or leave them out with --ignore";
            return Err(grid.column_error(place, reason));
        }
        let (fill, mut gaps) =
            (column.fill.map(|fill| if role == Role::IntegerInput { fill.floor() } else { fill }), 0);
        for (row, value) in values.iter_mut().enumerate() {
            if value.is_nan() {
                *value = match fill {
                    _ if self.empty_rows.binary_search(&row).is_ok() => continue,
                    Some(fill) => fill,
                    None if role == Role::Target => {
                        return Err(grid.error(row, place, "is a missing value; fill it in, or remove the row"));
                    }
                    None => {
                        let what = "is a missing value, and the model has no value from its training to put there; \
                            fill it in, or first fit the model on the table that it was trained on";
                        return Err(grid.error(row, place, what));
                    }
                };
                gaps += 1;
            }
            if let Some([mean, deviation]) = column.scale {
                *value = (*value - mean) / deviation;
            }
            if role == Role::IntegerInput && !is_i32(*value) {
                return Err(grid.error(
                    row,
                    place,
                    "is not a whole number within ±2,147,483,647, as the model's input must be",
                ));
            }
        }
        if let Some(fill) = fill.filter(|_| gaps > 0) {
            let with = match column.encoding {
                Encoding::Number => (fill as f32).to_string(),
                Encoding::Date | Encoding::Time => "the median".into(),
                Encoding::Index | Encoding::OneHot => quoted(&column.categories[fill as usize]),
            };
            self.filled.push(format!("{gaps} in {} with {with}", quoted(&column.name)));
        }
        Ok(values)
    }
}
