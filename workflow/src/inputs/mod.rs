//! A run's inputs, checked against their JSON Schemas.

mod integers;
mod long_lists;

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::parse::suggest;
use crate::{Data, Failure, Workflow, json};

pub(crate) struct Input {
    pub schema: Value,
    pub validator: jsonschema::Validator,
    pub default: Option<Value>,
}

/// How a value that was typed, as on a command line or in a spreadsheet, is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputType {
    /// As the text itself. All others are read as JSON.
    Text,
    Integer,
    Number,
    Other,
}

impl InputType {
    pub(crate) fn of(schema: &Value) -> Self {
        let is_text = match &schema["type"] {
            Value::Null => schema["enum"].as_array().is_some_and(|choices| choices.iter().all(Value::is_string)),
            Value::Array(types) => types.iter().all(|name| name == "string" || name == "null"),
            name => name == "string",
        };
        if is_text {
            Self::Text
        } else if integers::is_integer(schema) {
            Self::Integer
        } else if integers::declares_a_number(schema) {
            Self::Number
        } else {
            Self::Other
        }
    }
}

/// What is wrong with a value.
pub(crate) struct Objection {
    /// The JSON pointer of the part that is wrong.
    pointer: String,
    cause: String,
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.pointer.as_str() {
            "" => f.write_str(&self.cause),
            pointer => write!(f, "at {pointer}, {}", self.cause),
        }
    }
}

impl Input {
    pub fn bind(&self, mut value: Value) -> Result<Value, Objection> {
        self.objection(&value).map_or(Ok(()), Err)?;
        integers::normalise(&self.schema, &mut value).map_err(|float| Objection {
            pointer: String::new(),
            cause: format!("{float:e} is not an exact integer; write all its digits"),
        })?;
        Ok(value)
    }

    pub fn objection(&self, value: &Value) -> Option<Objection> {
        // An empty default is how a date or an address is made optional.
        if *value == "" && self.default.as_ref() == Some(value) && self.schema.get("format").is_some() {
            return None;
        }
        let error = self.validator.validate(value).err()?;
        let quoted =
            Some(error.to_string()).filter(|text| text.len() < 200).unwrap_or_else(|| error.masked().to_string());
        Some(Objection { pointer: error.instance_path().to_string(), cause: quoted })
    }
}

/// The value, or an item of it, if that is a number such as `3.10` which its schema does not call a number.
fn respelled(schema: &Value, value: &minijinja::Value) -> Option<String> {
    if value.kind() == minijinja::value::ValueKind::Seq {
        return value.try_iter().ok()?.find_map(|item| respelled(&schema["items"], &item));
    }
    json::Spelled::of(value).filter(|_| InputType::of(schema) == InputType::Other).map(|number| number.text.to_string())
}

fn would_be_respelled(number: &str) -> String {
    format!(
        "{number} would lose its spelling; quote it, or give it `type: string` or `type: number` in the input's schema"
    )
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("there is no input `{name}`; {hint}")]
    Unknown { name: String, hint: String },
    #[error("the input `{name}` is required")]
    Missing { name: String },
    #[error("the input `{name}` is wrong: {cause}")]
    Wrong { name: String, cause: String },
    #[error("it is not a JSON object: {0}")]
    NotAnObject(serde_json::Error),
    #[error(transparent)]
    TooLarge(Failure),
}

/// The inputs of a workflow, or of a graph in a file of its own.
#[derive(Default)]
pub(crate) struct Inputs(pub IndexMap<String, Input>);

enum Given<'a> {
    Parsed(Value),
    LongList(&'a RawValue),
}

impl Inputs {
    pub fn bind(&self, given: Map<String, Value>) -> Result<Data, InputError> {
        self.bind_given(given.into_iter().map(|(name, value)| (name, Given::Parsed(value))).collect())
    }

    fn bind_given(&self, mut given: IndexMap<String, Given>) -> Result<Data, InputError> {
        given.keys().try_for_each(|name| self.get(name).map(drop))?;
        let mut json = String::from("{");
        for (index, (name, input)) in self.0.iter().enumerate() {
            json.extend([if index > 0 { "," } else { "" }, &Value::from(name.as_str()).to_string(), ":"]);
            let value = given.swap_remove(name).or_else(|| input.default.clone().map(Given::Parsed));
            let bound = match value.ok_or_else(|| InputError::Missing { name: name.clone() })? {
                Given::Parsed(value) => {
                    input.bind(value).map(|value| json += &value.to_string()).map_err(|wrong| wrong.to_string())
                }
                Given::LongList(list) => input.bind_items(list, &mut json),
            };
            bound.map_err(|cause| InputError::Wrong { name: name.clone(), cause })?;
        }
        Ok(Data::inline(json + "}"))
    }

    /// Binding gives each number its usual spelling. That must be the one it has, unless its input has a type.
    pub fn check_spelling(&self, given: &minijinja::Value) -> Result<(), InputError> {
        for (name, input) in &self.0 {
            if let Some(number) = respelled(&input.schema, &given.get_attr(name).unwrap_or_default()) {
                return Err(InputError::Wrong { name: name.clone(), cause: would_be_respelled(&number) });
            }
        }
        Ok(())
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

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.0.keys().map(String::as_str)
    }

    /// The JSON Schema of the object that holds its inputs.
    pub fn inputs_schema(&self) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for (name, Input { schema, default, .. }) in &self.inputs.0 {
            let mut schema = schema.as_object().cloned().unwrap_or_default();
            match default {
                Some(default) => drop(schema.insert("default".to_owned(), default.clone())),
                None => required.push(name),
            }
            properties.insert(name.clone(), schema.into());
        }
        serde_json::json!({"type": "object", "properties": properties, "required": required})
    }

    pub fn input_type(&self, name: &str) -> Result<InputType, InputError> {
        Ok(InputType::of(&self.inputs.get(name)?.schema))
    }

    /// Reads typed text as the value of an input: as it is for a string, and as JSON for any other type.
    pub fn input_from_text(&self, name: &str, text: &str) -> Result<Value, InputError> {
        let kind = self.input_type(name)?;
        if kind == InputType::Text {
            return Ok(text.into());
        }
        let wrong = |cause| InputError::Wrong { name: name.to_owned(), cause };
        let value: Value = serde_json::from_str(text).map_err(|cause| {
            let shown: String = text.chars().take(60).collect();
            wrong(match kind {
                InputType::Other => {
                    format!("its type is not string, so it must be JSON, and {shown:?} is not ({cause})")
                }
                _ => {
                    format!("{shown:?} is no plain number; it must be JSON, with no thousands separator, unit or leading zero")
                }
            })
        })?;
        json::check_digits(text).map_err(|lost| wrong(lost.to_string()))?;
        let text = text.trim();
        match kind {
            // Spreadsheets shorten a long id like this.
            InputType::Integer if value.is_f64() && text.contains('.') && text.contains(['e', 'E']) => {
                Err(wrong(format!("{text} is a rounded number; write all its digits")))
            }
            InputType::Other if value.is_number() || value.is_array() => {
                let spelled =
                    json::parse(text).ok().and_then(|given| respelled(&self.inputs.get(name).ok()?.schema, &given));
                spelled.map_or(Ok(value), |number| Err(wrong(would_be_respelled(&number))))
            }
            _ => Ok(value),
        }
    }

    /// Reads a JSON object of inputs, under the same rules for numbers.
    pub fn inputs_from_json(
        &self,
        json: &str,
        ignores: impl Fn(&str) -> bool,
    ) -> Result<Map<String, Value>, InputError> {
        let mut inputs = Map::new();
        for (name, written) in json::entries(json).map_err(InputError::NotAnObject)? {
            if ignores(&name) {
                continue;
            }
            let value = match self.input_type(&name)? {
                InputType::Text => serde_json::from_str(written.get()).map_err(InputError::NotAnObject)?,
                _ => self.input_from_text(&name, written.get())?,
            };
            inputs.insert(name, value);
        }
        Ok(inputs)
    }

    /// Reads a spreadsheet's cell, where booleans are in capitals and an empty cell asks for the default.
    pub fn input_from_cell(&self, name: &str, cell: &str) -> Result<Option<Value>, InputError> {
        let input = self.inputs.get(name)?;
        let is_text = InputType::of(&input.schema) == InputType::Text;
        match cell.trim().to_ascii_lowercase().as_str() {
            _ if is_text => Ok((!cell.is_empty() || input.default.is_none()).then(|| cell.into())),
            "" => Ok(None),
            word @ ("true" | "false") => Ok(Some((word == "true").into())),
            _ => self.input_from_text(name, cell).map(Some),
        }
    }

    /// Checks a run's inputs and adds the defaults.
    pub fn bind_inputs(&self, given: Map<String, Value>) -> Result<Data, InputError> {
        self.within_the_limit(self.inputs.bind(given)?)
    }

    /// The same for the text of an object, whose numbers fit 64 bits. The inputs that it `ignores` are dropped.
    pub fn bind_json(&self, json: &str, ignores: impl Fn(&str) -> bool) -> Result<Data, InputError> {
        // Raw values are only skipped, which finds neither too deep a nesting nor the place of a fault in the whole.
        json::check_syntax(json).map_err(InputError::NotAnObject)?;
        let written: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(InputError::NotAnObject)?;
        let mut given = IndexMap::new();
        for (name, written) in written.into_iter().filter(|(name, _)| !ignores(name)) {
            let value = match self.inputs.get(&name)?.is_a_long_list(written) {
                true => Given::LongList(written),
                false => Given::Parsed(serde_json::from_str(written.get()).map_err(InputError::NotAnObject)?),
            };
            given.insert(name, value);
        }
        self.within_the_limit(self.inputs.bind_given(given)?)
    }

    fn within_the_limit(&self, data: Data) -> Result<Data, InputError> {
        let limit = self.limits.value_bytes;
        if data.size() > limit {
            return Err(InputError::TooLarge(Failure::too_large("the run's input", data.size(), limit)));
        }
        Ok(data)
    }
}
