//! A run's inputs, checked against their JSON Schemas.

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
    #[error("the workflow has no input `{name}`; {hint}")]
    Unknown { name: String, hint: String },
    #[error("the input `{name}` is required")]
    Missing { name: String },
    #[error("the input `{name}` is wrong: {cause}")]
    Wrong { name: String, cause: String },
    #[error(transparent)]
    TooLarge(Failure),
}

impl Workflow {
    /// Reads typed text as the value of an input: as it is for a string, and as JSON for any other type.
    pub fn input_from_text(&self, name: &str, text: &str) -> Result<Value, InputError> {
        if self.input(name)?.is_text {
            return Ok(text.into());
        }
        serde_json::from_str(text).map_err(|cause| InputError::Wrong {
            name: name.to_owned(),
            cause: format!("its type is not string, so it must be JSON ({cause})"),
        })
    }

    /// Checks a run's inputs and adds the defaults.
    pub fn bind_inputs(&self, mut given: Map<String, Value>) -> Result<Data, InputError> {
        given.keys().try_for_each(|name| self.input(name).map(drop))?;
        let mut bound = Map::new();
        for (name, input) in &self.inputs {
            let value = given.swap_remove(name).or_else(|| input.default.clone());
            let value = value.ok_or_else(|| InputError::Missing { name: name.clone() })?;
            if let Some(cause) = input.objection(&value) {
                return Err(InputError::Wrong { name: name.clone(), cause });
            }
            bound.insert(name.clone(), value);
        }
        let data = Data::inline(Value::Object(bound).to_string());
        if data.size() > self.limits.value_bytes {
            return Err(InputError::TooLarge(Failure::too_large(
                "the run's input",
                data.size(),
                self.limits.value_bytes,
            )));
        }
        Ok(data)
    }

    fn input(&self, name: &str) -> Result<&Input, InputError> {
        let hint = || suggest(name, self.inputs.keys().map(String::as_str));
        self.inputs.get(name).ok_or_else(|| InputError::Unknown { name: name.to_owned(), hint: hint() })
    }
}
