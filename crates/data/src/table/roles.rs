//! Which columns are a model's inputs and targets, and how each is encoded.

use std::collections::HashSet;

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::cell::tidy;
use super::columns::learn;
use super::grid::Grid;
use super::message::{bad, listed, quoted};
use crate::named::WEIGHTS;
use crate::reader::Port;
use crate::schema::{Column, Encoding};
use crate::{Purpose, Reader, Schema};

/// A text column with more is most likely names or free text.
const MAX_ONE_HOT: usize = 1000;

/// Works out the schema of one table.
pub(super) struct Roles<'a> {
    reader: &'a Reader,
    grid: &'a Grid,
    purpose: Purpose,
    ignored: HashSet<usize>,
    categorical: HashSet<usize>,
    notes: &'a mut Vec<String>,
}

fn same_name(a: &str, b: &str) -> bool {
    tidy(a).to_lowercase() == tidy(b).to_lowercase()
}

fn conflict(flag: &str, name: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Argument, format!("{flag} {}", quoted(name)), reason)
}

impl<'a> Roles<'a> {
    pub fn schema(reader: &'a Reader, grid: &'a Grid, purpose: Purpose, notes: &'a mut Vec<String>) -> Result<Schema> {
        let stored = reader.schema.as_ref().filter(|schema| !schema.inputs.is_empty());
        // A column that the model knows of need not be in every file.
        let known = stored
            .into_iter()
            .flat_map(|schema| schema.ignored.iter().chain(schema.labels.iter().map(|label| &label.name)));
        let known = HashSet::<String>::from_iter(known.map(|name| name.to_lowercase()));
        let places = |flag: &str, names: &[String]| {
            let wanted =
                names.iter().filter(|name| grid.find(name).is_some() || !known.contains(&tidy(name).to_lowercase()));
            wanted.map(|name| grid.need(name).map_err(|error| error.within(flag))).collect::<Result<_>>()
        };
        let (ignored, categorical) =
            (places("--ignore", &reader.ignored)?, places("--categorical", &reader.categorical)?);
        let mut roles = Self { reader, grid, purpose, ignored, categorical, notes };
        let mut schema = match stored {
            Some(schema) => roles.recall(schema.clone()),
            None => roles.learn(),
        }?;
        let labels = if purpose == Purpose::Predict { &[][..] } else { &schema.labels };
        let is_among =
            |places: &HashSet<usize>, column: &Column| grid.find(&column.name).is_some_and(|at| places.contains(&at));
        if let Some(column) = schema.inputs.iter().chain(labels).find(|column| is_among(&roles.ignored, column)) {
            return Err(conflict(
                "--ignore",
                &column.name,
                "the model needs this column; only a new model can do without it",
            ));
        }
        let mut columns = schema.inputs.iter().chain(labels);
        if let Some(column) =
            columns.find(|column| column.categories.is_empty() && is_among(&roles.categorical, column))
        {
            return Err(conflict(
                "--categorical",
                &column.name,
                "the model was not trained on categories in this column",
            ));
        }
        schema.ignored.extend(roles.ignored.iter().map(|&column| grid.name(column).to_owned()));
        Ok(schema)
    }

    /// The stored schema, which may have come from data without targets.
    fn recall(&mut self, mut schema: Schema) -> Result<Schema> {
        if schema.labels.is_empty() {
            let labels = if self.purpose == Purpose::Predict { Vec::new() } else { self.label_columns()? };
            schema.labels = self.learn_labels(&labels)?;
            return Ok(schema);
        }
        let (named, names) = (&self.reader.labels, Vec::from_iter(schema.labels.iter().map(|label| &label.name)));
        if !named.is_empty() && (named.len() != names.len() || named.iter().zip(&names).any(|(a, b)| !same_name(a, b)))
        {
            let reason = format!("the model was trained to predict {}; name that, or none", listed(names));
            return Err(Error::new(ErrorKind::Argument, format!("the label {}", listed(named)), reason));
        }
        self.reader.known_classes()?;
        Ok(schema)
    }

    fn learn(&mut self) -> Result<Schema> {
        let (grid, reader, labels) = (self.grid, self.reader, self.label_columns()?);
        let mut inputs = Vec::new();
        if reader.inputs.len() > 1 {
            for port in &reader.inputs {
                let place =
                    grid.need(&port.name).map_err(|error| error.within("each of several inputs takes one column"))?;
                let mut column = vec![Column { name: port.name.clone(), ..self.learn_column(place)? }];
                choose_encoding(&mut column, Some(port))?;
                inputs.extend(column);
            }
        } else {
            let others = HashSet::<usize>::from_iter(labels.iter().copied().chain(grid.find(WEIGHTS)));
            let places = grid.data_columns().filter(|place| !others.contains(place) && !self.ignored.contains(place));
            let places = Vec::from_iter(places);
            inputs = places.iter().map(|&column| self.learn_column(column)).collect::<Result<_>>()?;
            if inputs.is_empty() {
                return Err(bad("no inputs", "it has no column besides the targets"));
            }
            let counters = places.iter().take_while(|&&column| self.is_counter(column)).count();
            let mut rest = if counters > 0 { inputs[counters..].to_vec() } else { Vec::new() };
            if !rest.is_empty() && !reader.as_version_1 && choose_encoding(&mut rest, reader.inputs.first()).is_ok() {
                let names = listed(places[..counters].iter().map(|&column| grid.name(column)));
                self.notes.push(format!("the columns {names} only number the rows, and are left out as an index"));
                self.ignored.extend(&places[..counters]);
                inputs = rest;
            } else {
                choose_encoding(&mut inputs, reader.inputs.first())?;
            }
        }
        let labels = self.learn_labels(if self.purpose == Purpose::Predict { &[] } else { &labels })?;
        for column in inputs.iter().chain(&labels).filter(|column| !column.categories.is_empty()) {
            let how = if column.encoding == Encoding::OneHot { "one-hot" } else { "numbered from 0" };
            let (name, count, categories) = (quoted(&column.name), column.categories.len(), listed(&column.categories));
            let doubt = if self.purpose == Purpose::Fit {
                ""
            } else {
                "; these must be the ones that the model was trained on"
            };
            self.notes.push(format!("column {name} has {count} categories, {how}: {categories}{doubt}"));
        }
        Ok(Schema { inputs, labels, ignored: Default::default() })
    }

    /// Whether it is what pandas's `reset_index` leaves: whole numbers, no two alike, under one of its names.
    fn is_counter(&self, column: usize) -> bool {
        let mut seen = HashSet::new();
        ["index", "level_0", "#"].iter().any(|name| self.grid.name(column).eq_ignore_ascii_case(name))
            && self.grid.columns[column].iter().all(|cell| cell.parse::<u64>().is_ok_and(|number| seen.insert(number)))
    }

    fn learn_column(&mut self, column: usize) -> Result<Column> {
        learn(self.grid, column, self.categorical.contains(&column), self.reader.as_version_1, self.notes)
    }

    fn learn_labels(&mut self, columns: &[usize]) -> Result<Vec<Column>> {
        let reader = self.reader;
        if let Some(classes) = reader.known_classes()? {
            return match *columns {
                [] => Ok(Vec::new()),
                [only] => Ok(vec![Column::new(self.grid.name(only), Encoding::Index, classes.to_vec())]),
                _ => Err(Error::new(ErrorKind::Argument, "--classes", "it is only for a model with one label")),
            };
        }
        let mut labels = Vec::new();
        for (at, &column) in columns.iter().enumerate() {
            let label = self.learn_column(column)?;
            if matches!(label.encoding, Encoding::Date | Encoding::Time) {
                return Err(self
                    .grid
                    .column_error(column, "a date or a time cannot be a target; turn it into a number"));
            }
            if label.encoding == Encoding::Index && columns.len() == reader.outputs.len() {
                let output = reader.outputs.iter().position(|port| port.name == label.name).unwrap_or(at);
                let place = format!("column {}", quoted(&label.name));
                reader.check_class_count(output, &label.categories).map_err(|error| error.within(place))?;
            } else if let ([Port { classes: Some(_), .. }], 3.., false) =
                (&reader.outputs[..], label.categories.len(), reader.as_version_1)
            {
                let reason = format!(
                    "it has the classes {}, but the model has one number for each label, which cannot tell them \
                     apart; turn them into numbers, or give the model an output for this column",
                    listed(&label.categories)
                );
                return Err(self.grid.column_error(column, reason));
            }
            labels.push(label);
        }
        Ok(labels)
    }

    /// The columns that were named as labels, or else those whose names say that they are.
    fn label_columns(&self) -> Result<Vec<usize>> {
        let (grid, reader, purpose) = (self.grid, self.reader, self.purpose);
        let outputs = Vec::from_iter(reader.outputs.iter().map(|port| port.name.clone()));
        let named = if reader.labels.is_empty() && outputs.len() > 1 { &outputs } else { &reader.labels };
        if !named.is_empty() {
            let wanted = named.iter().filter(|name| purpose != Purpose::Predict || grid.find(name).is_some());
            return wanted.map(|name| grid.need(name)).collect();
        }
        // A `y` before other columns is likelier a coordinate.
        let is_last = |&y: &usize| grid.data_columns().all(|column| column <= y || grid.name(column) == WEIGHTS);
        let takes_all = reader.inputs.first().and_then(Port::width) == Some(grid.data_columns().count());
        let last = grid.find("y").filter(is_last).filter(|_| purpose != Purpose::Predict || !takes_all);
        let likely = ["label", "target", "class"].into_iter().filter_map(|name| grid.find(name)).chain(last);
        match Vec::from_iter(likely.filter(|column| !self.ignored.contains(column)))[..] {
            [column] => Ok(vec![column]),
            _ if purpose == Purpose::Predict => Ok(Vec::new()),
            _ => {
                let reason = format!("name one of {} with --label", grid.names());
                Err(Error::new(ErrorKind::Argument, "which column holds the targets?", reason))
            }
        }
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
            let reason = format!(
                "its {count} categories are past the one-hot limit of {MAX_ONE_HOT}; leave it out with --ignore"
            );
            return Err(bad(format!("column {}", quoted(&column.name)), reason));
        }
        column.encoding = Encoding::OneHot;
    }
    columns.sort_by_key(|column| column.encoding == Encoding::OneHot);
    let width: usize = columns.iter().map(Column::width).sum();
    match port.filter(|port| port.width().is_some_and(|wanted| wanted != width)) {
        Some(port) => Err(misfit(port, columns)),
        None => Ok(()),
    }
}

/// Explains a table's width to someone whose model has another.
pub(super) fn misfit(port: &Port, columns: &[Column]) -> Error {
    let width: usize = columns.iter().map(Column::width).sum();
    let (hot, plain): (Vec<_>, Vec<_>) = columns.iter().partition(|column| column.encoding == Encoding::OneHot);
    let names = listed(plain.iter().map(|column| &column.name));
    let mut parts = vec![format!("1 for each of the {} columns {names}", plain.len())];
    parts.extend(
        hot.iter().take(20).map(|column| format!("{} for the categories of {}", column.width(), quoted(&column.name))),
    );
    let other =
        if hot.is_empty() { String::new() } else { format!(" (or {}, to number the categories)", columns.len()) };
    let reason = format!(
        "the model takes {} numbers a sample, but the table gives {width}: {}; \
         give the model an input of {width}{other}, or choose the columns with --label and --ignore",
        port.width().unwrap_or(0),
        parts.join(", "),
    );
    Error::new(ErrorKind::Shape, format!("input {:?}", port.name), reason)
}
