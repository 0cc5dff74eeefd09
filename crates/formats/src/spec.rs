//! A Keras object as JSON.

use std::io;

use crate::{Config, FromValue, Map, Result, ToValue, Value, invalid, json, unexpected, within};

/// A Keras object as Keras serializes it: its class, and its constructor's arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    module: String,
    class_name: String,
    config: Map<String, Value>,
}

impl Spec {
    /// A spec with no options, for a class such as `keras.layers.Dense`.
    pub fn new(class: impl AsRef<str>) -> Self {
        let (module, class_name) = class.as_ref().rsplit_once('.').unwrap_or(("keras", class.as_ref()));
        Self { module: module.into(), class_name: class_name.into(), config: Map::new() }
    }

    /// Sets an option.
    pub fn with(mut self, option: &str, value: &(impl ToValue + ?Sized)) -> Result<Self> {
        let value = value.to_value().map_err(|error| within(format_args!("option `{option}`"), error))?;
        self.config.insert(option.into(), value);
        Ok(self)
    }

    /// The Python module, such as `keras.layers`.
    pub fn module(&self) -> &str {
        &self.module
    }

    /// The class, such as `Dense`.
    pub fn class_name(&self) -> &str {
        &self.class_name
    }

    /// The options, to look at. To make something of them, use [`read`](Self::read).
    pub fn config(&self) -> &Map<String, Value> {
        &self.config
    }

    /// Makes something of the options. One that `read` leaves unaccounted for is an error.
    pub fn read<T, E: From<io::Error>>(&self, read: impl FnOnce(&mut Config<'_>) -> Result<T, E>) -> Result<T, E> {
        Config::read(&self.class_name, &self.config, read)
    }

    /// The error for a class that is not known as a `kind`, such as "layer".
    pub fn unsupported(&self, kind: &str) -> io::Error {
        invalid(format_args!("the {kind} `{}` is not supported", self.class_name))
    }
}

/// Refuses whatever is not Keras's own: its code is not in the file, or would have to be run.
impl FromValue for Spec {
    fn from_value(value: &Value) -> Result<Self> {
        let Some(class_name) = value["class_name"].as_str() else {
            return Err(unexpected(value, "an object with a `class_name`"));
        };
        if matches!(class_name, "Lambda" | "__lambda__") {
            return Err(invalid("a Lambda holds Python code, which is never run: replace it with stock layers"));
        }
        let module = value["module"].as_str().unwrap_or("keras");
        let registered = value["registered_name"].as_str().unwrap_or(class_name);
        if class_name == "function" {
            let name = value["config"].as_str().unwrap_or(registered);
            return Err(invalid(format_args!("`{name}` is a Python function, which is never run")));
        }
        // A custom class has no module at all if it was defined in a script.
        let is_ours = matches!(module.split('.').next(), Some("keras" | "tinsmith"));
        if !is_ours || registered != class_name || value.get("module").is_some_and(Value::is_null) {
            return Err(invalid(format_args!("`{registered}` is a custom object, whose Python code is never run")));
        }
        match &value["config"] {
            Value::Object(config) => {
                Ok(Self { module: module.into(), class_name: class_name.into(), config: config.clone() })
            }
            other => Err(within(class_name, unexpected(other, "an object of options"))),
        }
    }
}

impl ToValue for Spec {
    fn to_value(&self) -> Result<Value> {
        let Self { module, class_name, config } = self;
        let registered_name = module.starts_with("keras.src.").then_some(class_name);
        Ok(json!({"module": module, "class_name": class_name, "config": config, "registered_name": registered_name}))
    }
}
