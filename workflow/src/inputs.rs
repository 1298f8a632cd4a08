//! A run's inputs, checked against their JSON Schemas.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::parse::suggest;
use crate::{Data, Failure, Workflow};

pub(crate) struct Input {
    pub validator: jsonschema::Validator,
    pub default: Option<Value>,
    /// Whether a value that was typed, as on a command line, is the text itself and not JSON.
    pub is_text: bool,
}

impl Input {
    /// What is wrong with `value`, if anything.
    pub fn objection(&self, value: &Value) -> Option<String> {
        let error = self.validator.validate(value).err()?;
        let quoted =
            Some(error.to_string()).filter(|text| text.len() < 200).unwrap_or_else(|| error.masked().to_string());
        Some(match error.instance_path().as_str() {
            "" => quoted,
            inner => format!("at {inner}, {quoted}"),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("there is no input `{name}`; {hint}")]
    Unknown { name: String, hint: String },
    #[error("the input `{name}` is required")]
    Missing { name: String },
    #[error("the input `{name}` is wrong: {cause}")]
    Wrong { name: String, cause: String },
    #[error(transparent)]
    TooLarge(Failure),
}

/// The inputs of a workflow, or of a graph in a file of its own.
#[derive(Default)]
pub(crate) struct Inputs(pub IndexMap<String, Input>);

impl Inputs {
    pub fn bind(&self, mut given: Map<String, Value>) -> Result<Data, InputError> {
        given.keys().try_for_each(|name| self.get(name).map(drop))?;
        let mut bound = Map::new();
        for (name, input) in &self.0 {
            let value = given.swap_remove(name).or_else(|| input.default.clone());
            let value = value.ok_or_else(|| InputError::Missing { name: name.clone() })?;
            if let Some(cause) = input.objection(&value) {
                return Err(InputError::Wrong { name: name.clone(), cause });
            }
            bound.insert(name.clone(), value);
        }
        Ok(Data::inline(Value::Object(bound).to_string()))
    }

    pub fn get(&self, name: &str) -> Result<&Input, InputError> {
        let hint = || suggest(name, self.0.keys().map(String::as_str));
        self.0.get(name).ok_or_else(|| InputError::Unknown { name: name.to_owned(), hint: hint() })
    }
}

impl Workflow {
    pub fn check_input_name(&self, name: &str) -> Result<(), InputError> {
        self.inputs.get(name).map(drop)
    }

    /// Reads typed text as the value of an input: as it is for a string, and as JSON for any other type.
    pub fn input_from_text(&self, name: &str, text: &str) -> Result<Value, InputError> {
        if self.inputs.get(name)?.is_text {
            return Ok(text.into());
        }
        serde_json::from_str(text).map_err(|cause| {
            let shown: String = text.chars().take(60).collect();
            InputError::Wrong {
                name: name.to_owned(),
                cause: format!("its type is not string, so it must be JSON, and {shown:?} is not ({cause})"),
            }
        })
    }

    /// The same for a spreadsheet's cell, where booleans are in capitals and an empty cell asks for the default.
    pub fn input_from_cell(&self, name: &str, cell: &str) -> Result<Option<Value>, InputError> {
        let input = self.inputs.get(name)?;
        match cell.trim().to_ascii_lowercase().as_str() {
            _ if input.is_text => Ok((!cell.is_empty() || input.default.is_none()).then(|| cell.into())),
            "" => Ok(None),
            word @ ("true" | "false") => Ok(Some((word == "true").into())),
            _ => self.input_from_text(name, cell).map(Some),
        }
    }

    /// Checks a run's inputs and adds the defaults.
    pub fn bind_inputs(&self, given: Map<String, Value>) -> Result<Data, InputError> {
        let (data, limit) = (self.inputs.bind(given)?, self.limits.value_bytes);
        if data.size() > limit {
            return Err(InputError::TooLarge(Failure::too_large("the run's input", data.size(), limit)));
        }
        Ok(data)
    }
}
