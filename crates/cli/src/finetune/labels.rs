//! What the labels in a table of texts stand for: one class, several, or numbers.

use tinsmith::data::TextTable;
use tinsmith::models::{Pretrained, ProblemType, TextTask};
use tinsmith::prelude::*;

use crate::output::tell;

/// A column with more different numbers than this, not all of them whole, holds scores and not classes.
const MOST_NUMBERED_CLASSES: usize = 10;
/// A new head gives about 0, and at a fine-tuning's rate it does not get much further than this.
const LARGE_TARGET: f32 = 20.0;
const SEPARATORS: [char; 3] = [',', ';', '|'];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Problem {
    /// Each text has one label
    SingleLabel,
    /// Each text has any number of labels: a list in one column, or a column of 0 and 1 for each
    MultiLabel,
    /// Each text has a number in each column of labels
    Regression,
}

/// As the training data shows them.
pub struct Labels {
    pub problem_type: ProblemType,
    /// One for each logit.
    pub names: Vec<String>,
}

/// Each row's.
pub enum Targets {
    Classes(Vec<usize>),
    Values(Vec<Vec<f32>>),
}

impl Labels {
    /// They are in the checkpoint's order if they are its own, since it then keeps its head.
    pub fn learn(
        table: &mut TextTable,
        columns: &[String],
        asked: Option<Problem>,
        source: &Pretrained,
    ) -> Result<Self> {
        let (problem_type, names) = match (columns, asked) {
            ([column], Some(Problem::Regression)) => (ProblemType::Regression, vec![column.clone()]),
            ([column], Some(Problem::MultiLabel)) => (ProblemType::MultiLabel, table.listed_classes(column)?),
            ([column], None) if table.has_lists(column) => (ProblemType::MultiLabel, table.listed_classes(column)?),
            ([column], _) => match table.classes(column)? {
                scores if asked.is_none() && are_scores(&scores) => (ProblemType::Regression, vec![column.clone()]),
                classes => (ProblemType::SingleLabel, classes),
            },
            (_, Some(Problem::SingleLabel)) => {
                return Err(Error::new(ErrorKind::Argument, "--label", "a single label is read from one column"));
            }
            (_, Some(Problem::MultiLabel)) => (ProblemType::MultiLabel, columns.to_vec()),
            (_, Some(Problem::Regression)) => (ProblemType::Regression, columns.to_vec()),
            (_, None) => {
                let are_flags = by_row(table, columns)?.iter().flatten().all(|value| [0.0, 1.0].contains(value));
                (if are_flags { ProblemType::MultiLabel } else { ProblemType::Regression }, columns.to_vec())
            }
        };
        let known = source.labels();
        // One number has no name to go by.
        let is_same_score = problem_type == ProblemType::Regression
            && source.text_task() == Some(TextTask::SequenceClassification)
            && known.len() == 1;
        let names = if is_same_score && names.len() == 1 { known.to_vec() } else { source.own_labels_or(names) };
        Ok(Self { problem_type, names })
    }

    pub fn targets(&self, table: &TextTable, columns: &[String]) -> Result<Targets> {
        match (self.problem_type, columns) {
            (ProblemType::SingleLabel, [column]) => table.class_numbers(column, &self.names).map(Targets::Classes),
            (ProblemType::MultiLabel, [column]) => table.multi_hot(column, &self.names).map(Targets::Values),
            (_, [_]) => by_row(table, columns).map(Targets::Values),
            (problem_type, _) => {
                let rows = by_row(table, &self.names)?;
                let mut cells = rows.iter().flat_map(|row| row.iter().zip(&self.names));
                match cells.find(|(value, _)| problem_type == ProblemType::MultiLabel && !(0.0..=1.0).contains(*value))
                {
                    Some((value, name)) => {
                        let reason = format!("it holds {value}, and whether a label holds is from 0 to 1");
                        Err(Error::new(ErrorKind::Data, format!("column {name:?}"), reason))
                    }
                    None => Ok(Targets::Values(rows)),
                }
            }
        }
    }

    /// Tells the user what will be learned, and refuses training data from which nothing can be.
    pub fn review(&self, targets: &Targets, columns: &[String]) -> Result<()> {
        let (names, some) = (&self.names, some_of(&self.names));
        let reason = match targets {
            Targets::Classes(_) if names.len() < 2 => "a classifier needs at least two",
            Targets::Classes(rows) => {
                warn_of_odd_classes(names, rows.len());
                tell(format_args!("{} texts with {} labels: {some}", rows.len(), names.len()));
                return Ok(());
            }
            Targets::Values(rows) if rows.iter().all(|row| *row == rows[0]) => {
                "every row has the same, so there is nothing to learn"
            }
            Targets::Values(_) if self.problem_type == ProblemType::MultiLabel && are_scores(names) => {
                "they look like lists of scores; for a regression, give each number a column of its own"
            }
            Targets::Values(rows) if self.problem_type == ProblemType::MultiLabel => {
                tell(format_args!("{} texts, each with any of {} labels: {some}", rows.len(), names.len()));
                return Ok(());
            }
            Targets::Values(rows) => {
                tell(format_args!("{} texts for a regression on {}", rows.len(), some_of(columns)));
                if let Some(large) = rows.iter().flatten().find(|value| value.abs() > LARGE_TARGET) {
                    tell(format_args!(
                        "warning: targets as large as {large} are learned slowly; scale them to about 1"
                    ));
                }
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::Data, format!("the labels {some}"), reason))
    }
}

/// Each row's number in each of these columns.
fn by_row(table: &TextTable, columns: &[String]) -> Result<Vec<Vec<f32>>> {
    let columns = columns.iter().map(|name| table.numbers(name)).collect::<Result<Vec<_>>>()?;
    Ok((0..columns[0].len()).map(|row| columns.iter().map(|column| column[row]).collect()).collect())
}

fn number(label: &str) -> Option<f64> {
    label.replacen(',', ".", 1).parse().ok().filter(|number: &f64| number.is_finite())
}

/// A few words among them are likelier mistakes than classes, and reading the numbers then names their rows.
fn are_scores(labels: &[String]) -> bool {
    let numbers = Vec::from_iter(labels.iter().filter_map(|label| number(label)));
    numbers.len() > MOST_NUMBERED_CLASSES.max(labels.len() * 9 / 10)
        && numbers.iter().any(|number| number.fract() != 0.0)
}

fn warn_of_odd_classes(labels: &[String], rows: usize) {
    if labels.len() > (rows / 2).max(20) {
        tell(format_args!("warning: {rows} texts have {} different labels; check --label and --problem", labels.len()));
    }
    let numbers = labels.iter().filter_map(|label| number(label)).count();
    if let Some(word) = labels.iter().find(|label| number(label).is_none()).filter(|_| numbers >= 2) {
        tell(format_args!("warning: the label {word:?} is not a number as others are, and counts as a class"));
    }
    let is_label = |part: &str| labels.iter().any(|label| label == part.trim());
    let is_list = |label: &&String| {
        label.contains(SEPARATORS) && (label.starts_with('[') || label.split(SEPARATORS).any(is_label))
    };
    if let Some(list) = labels.iter().find(is_list) {
        tell(format_args!("warning: {list:?} counts as one label; if it lists several, pass --problem multi-label"));
    }
}

fn some_of(labels: &[String]) -> String {
    const SHOWN: usize = 10;
    let shown = format!("{:?}", &labels[..labels.len().min(SHOWN)]);
    if labels.len() > SHOWN { format!("{shown} and {} more", labels.len() - SHOWN) } else { shown }
}
