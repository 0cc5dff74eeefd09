//! What a model must remember about its data.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tinsmith_tensor::{Error, ErrorKind, Result};

const VERSION: u64 = 1;

/// How a table's columns became a model's inputs and targets, or which classes a folder of images had.
///
/// Store it with the model, and give it to [`Reader::schema`](crate::Reader::schema) to read new data the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// In the order in which they enter the model.
    pub(crate) inputs: Vec<Column>,
    pub(crate) labels: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Column {
    pub name: String,
    pub encoding: Encoding,
    /// Sorted. A column of numbers has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    Number,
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
}

impl Column {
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
        let stored = Stored { version: VERSION, inputs: self.inputs.clone(), labels: self.labels.clone() };
        serde_json::json!(stored).to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    #[track_caller]
    pub fn from_json(json: &str) -> Result<Self> {
        let parse = || {
            let value: serde_json::Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
            if let Some(version) = value["version"].as_u64().filter(|&version| version != VERSION) {
                return Err(format!("it is of version {version}, and this Tinsmith reads {VERSION}; upgrade Tinsmith"));
            }
            let Stored { inputs, labels, .. } = serde_json::from_value(value).map_err(|error| error.to_string())?;
            let mut names = BTreeSet::new();
            let bad = inputs.iter().chain(&labels).find(|Column { name, encoding, categories }| {
                !names.insert(name)
                    || categories.is_empty() != (*encoding == Encoding::Number)
                    || !categories.is_sorted_by(|a, b| a < b)
            });
            match bad.or(labels.iter().find(|label| label.encoding == Encoding::OneHot)) {
                Some(column) => Err(format!("its column {:?} is repeated or has the wrong categories", column.name)),
                None => Ok(Self { inputs, labels }),
            }
        };
        match parse() {
            Ok(schema) => Ok(schema),
            Err(reason) => Err(Error::new(ErrorKind::Data, "the data's schema", reason)),
        }
    }
}
