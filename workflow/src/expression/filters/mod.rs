//! Filters. Those that convert, compare or compute are here; MiniJinja's others are called once the types are checked.

mod convert;
mod date;
mod lists;
mod stock;

use minijinja::{ErrorKind, State, Value};

pub use self::convert::query_values;
pub use self::lists::Group;
use super::arguments::Arguments;
use super::budget::charge_whole;
use super::operators::index;
use super::types::Result;

/// Those that MiniJinja lacks.
pub const OWN: [&str; 2] = ["date", "fromjson"];

pub fn apply(state: &mut State, name: &str, value: &Value, mut arguments: Arguments) -> Result<Value> {
    let given = &mut arguments;
    let result = match name {
        "default" | "d" => default(value, given)?,
        _ if value.is_undefined() => return Err(ErrorKind::UndefinedError.into()),
        "attr" => index(value, &given.required(name, "name")?)?,
        "bool" => convert::bool(value)?,
        "int" => convert::int(value, given)?,
        "float" => convert::float(value, given)?,
        "string" => convert::string(state, value)?,
        "tojson" | "pprint" => convert::tojson(state, value)?,
        "fromjson" => convert::fromjson(state, value)?,
        "format" => convert::format(state, value, given)?,
        "urlencode" => convert::urlencode(state, value)?,
        "date" => date::date(value, given)?,
        "join" => lists::join(state, value, given)?,
        "sum" => lists::sum(state, value, given)?,
        "min" | "max" => lists::extreme(state, name, value, given)?,
        "sort" => lists::sort(state, value, given)?,
        "dictsort" => lists::dictsort(state, value, given)?,
        "unique" => lists::unique(state, value, given)?,
        "groupby" => lists::groupby(state, value, given)?,
        "select" | "reject" | "selectattr" | "rejectattr" => lists::select(state, name, value, given)?,
        "map" => lists::map(state, value, given)?,
        _ => stock::apply(state, name, value, given)?,
    };
    arguments.check_used(name)?;
    let can_repeat_a_value = matches!(name, "batch" | "chain" | "groupby" | "map" | "slice" | "zip");
    if can_repeat_a_value { charge_whole(state, result) } else { Ok(result) }
}

fn default(value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let fallback = arguments.next("default_value").unwrap_or_else(|| "".into());
    let replaces_empty = arguments.flag("boolean")?;
    Ok(if value.is_undefined() || (replaces_empty && !value.is_true()) { fallback } else { value.clone() })
}
