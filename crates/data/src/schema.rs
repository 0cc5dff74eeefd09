//! What a model must remember about its data.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::DateOrder;

/// Version 1 had no dates, times, fill values or ignored columns, and its categories were always in the order of text.
const VERSION: u64 = 2;

/// How a table's columns became a model's inputs and targets, or which classes a folder of images had.
///
/// Store it with the model, and give it to [`Reader::schema`](crate::Reader::schema) to read new data the same way.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// In the order in which they enter the model.
    pub(crate) inputs: Vec<Column>,
    pub(crate) labels: Vec<Column>,
    /// The columns that were left out, which other files need not have.
    pub(crate) ignored: BTreeSet<String>,
}

// Its floats are never NaN.
impl Eq for Schema {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Column {
    pub name: String,
    pub encoding: Encoding,
    /// In the order of their numbers. A column of numbers, dates or times has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
    /// What takes the place of a missing input: a number, days before scaling, or the place of a category.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<f64>,
    /// The mean and standard deviation of the training data's dates or times, in days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<[f64; 2]>,
    /// How the training data wrote its dates, for a file that does not show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    Number,
    /// Days since the start of 1970, standardized.
    Date,
    /// A time of day as a share of a day, standardized.
    Time,
    /// One 0 or 1 for each category.
    OneHot,
    /// The category's place in the list.
    Index,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u64,
    inputs: Vec<Column>,
    labels: Vec<Column>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    ignored: BTreeSet<String>,
}

impl Column {
    pub fn new(name: &str, encoding: Encoding, categories: Vec<String>) -> Self {
        Self { name: name.into(), encoding, categories, fill: None, scale: None, date_order: None }
    }

    /// Whether its parts fit together, as those from a file may not.
    fn is_sound(&self) -> bool {
        let count = self.categories.len();
        let is_place = |fill: f64| fill.fract() == 0.0 && (0.0..count as f64).contains(&fill);
        match self.encoding {
            Encoding::Number => count == 0 && self.scale.is_none(),
            Encoding::Date | Encoding::Time => count == 0 && self.scale.is_some_and(|[_, deviation]| deviation > 0.0),
            Encoding::OneHot | Encoding::Index => {
                let is_distinct = BTreeSet::from_iter(&self.categories).len() == count;
                count > 0 && is_distinct && self.scale.is_none() && self.fill.is_none_or(is_place)
            }
        }
    }

    /// How many numbers it becomes.
    pub fn width(&self) -> usize {
        if self.encoding == Encoding::OneHot { self.categories.len() } else { 1 }
    }
}

impl Schema {
    /// The name of each number of a table's input, in order: `Age`, or `Month_Feb` for a one-hot category.
    pub fn features(&self) -> Vec<String> {
        let names = self.inputs.iter().map(|column| match column.encoding {
            Encoding::OneHot => column.categories.iter().map(|name| format!("{}_{name}", column.name)).collect(),
            _ => vec![column.name.clone()],
        });
        names.flatten().collect()
    }

    /// The names of the classes in the order of their numbers, if there is one target and it was text.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.labels[..] {
            [label] if label.encoding == Encoding::Index => Some(&label.categories),
            _ => None,
        }
    }

    /// The schema as JSON, with its format's version.
    pub fn to_json(&self) -> String {
        let Self { inputs, labels, ignored } = self.clone();
        let stored = Stored { version: VERSION, inputs, labels, ignored };
        serde_json::json!(stored).to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this version or an earlier one.
    #[track_caller]
    pub fn from_json(json: &str) -> Result<Self> {
        let parse = || {
            let value: serde_json::Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
            if let Some(version) = value["version"].as_u64().filter(|version| !(1..=VERSION).contains(version)) {
                return Err(format!(
                    "it is of version {version}, and this Tinsmith reads 1 to {VERSION}; upgrade Tinsmith"
                ));
            }
            let Stored { inputs, labels, ignored, .. } =
                serde_json::from_value(value).map_err(|error| error.to_string())?;
            let mut names = BTreeSet::new();
            let bad = inputs.iter().chain(&labels).find(|column| !names.insert(&column.name) || !column.is_sound());
            let is_bad_label =
                |label: &&Column| !matches!(label.encoding, Encoding::Number | Encoding::Index) || label.fill.is_some();
            match bad.or(labels.iter().find(is_bad_label)) {
                Some(column) => Err(format!("its column {:?} is repeated or has the wrong categories", column.name)),
                None => Ok(Self { inputs, labels, ignored }),
            }
        };
        match parse() {
            Ok(schema) => Ok(schema),
            Err(reason) => Err(Error::new(ErrorKind::Data, "the data's schema", reason)),
        }
    }
}
