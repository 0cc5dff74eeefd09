//! Reading data for a saved model.

use tinsmith_data::{Reader, Schema};
use tinsmith_formats::Value;
use tinsmith_formats::files::Extras;
use tinsmith_layers::{ANY, Layer};
use tinsmith_tensor::{DType, Result};

use crate::{Head, SavedModel};

/// The note that holds a [`Schema`]'s JSON, which has a version of its own. Both were 1 at first.
const SCHEMA: (&str, u64) = ("tinsmith/schema", 2);

/// The losses that compare a row of outputs with a one-hot row.
const ONE_HOT_LOSSES: [&str; 3] = ["CategoricalCrossentropy", "CategoricalFocalCrossentropy", "CategoricalHinge"];

pub(crate) fn store_schema(extras: &mut Extras, schema: &Schema) {
    extras.insert(SCHEMA.0, SCHEMA.1, Value::String(schema.to_json()));
}

impl SavedModel {
    /// A reader of data for this model. It checks the inputs' shapes, gives a table's columns and a folder's classes
    /// the meaning that they had in training, and makes class numbers one-hot where the loss needs that.
    pub fn reader(&self) -> Result<Reader> {
        let schema = || -> Result<_> {
            let note = self.extras.get(SCHEMA.0, 1).or_else(|_| self.extras.get(SCHEMA.0, SCHEMA.1))?;
            note.map(|note| Schema::from_json(note.as_str().unwrap_or_default())).transpose()
        };
        let mut reader = Reader::new().schema(schema().map_err(|error| error.within(self.path.display()))?);
        for input in self.model.inputs() {
            reader = match input.dtype {
                DType::I32 => reader.integer_input(input.name, input.shape),
                _ => reader.input(input.name, input.shape),
            };
        }
        // Inputs alone are enough for a model whose loss is missing or not supported.
        let (names, heads) = (self.model.output_names(), self.heads().unwrap_or_default());
        let shapes = self.model.graph().map(|graph| graph.output_shapes()).unwrap_or_default();
        for (at, name) in names.into_iter().enumerate() {
            reader = match (heads.get(at), shapes.get(at).and_then(Option::as_deref)) {
                (Some(head), _) if !head.needs_targets() => reader,
                (Some(head), Some(&[classes])) if classes != ANY && takes_one_hot(head) => {
                    reader.one_hot_output(name, classes)
                }
                (Some(head), Some(&[1])) if threshold(head).is_some() => reader.class_output(name, 2),
                (_, Some(&[classes])) if classes != ANY && classes > 1 => reader.class_output(name, classes),
                (_, Some(&[] | &[1])) => reader.amount_output(name),
                _ => reader.output(name),
            };
        }
        Ok(reader)
    }

    /// If the model has one output and a loss for two classes, the score that parts them: 0.5, or 0 for logits.
    pub fn threshold(&self) -> Option<f32> {
        let [head] = &self.heads()?[..] else { return None };
        threshold(head)
    }

    fn heads(&self) -> Option<Vec<Head>> {
        super::compile::read_heads(&self.compile_config, &self.model.output_names()).ok().filter(|_| self.is_compiled())
    }
}

fn threshold(head: &Head) -> Option<f32> {
    let spec = head.loss.as_ref()?.spec().ok()?;
    match spec.class_name() {
        "Hinge" | "SquaredHinge" => Some(0.0),
        "BinaryCrossentropy" | "BinaryFocalCrossentropy" => {
            Some(if spec.config().get("from_logits") == Some(&Value::Bool(true)) { 0.0 } else { 0.5 })
        }
        _ => None,
    }
}

fn takes_one_hot(head: &Head) -> bool {
    head.loss.as_ref().and_then(|loss| loss.spec().ok()).is_some_and(|spec| ONE_HOT_LOSSES.contains(&spec.class_name()))
}
