//! Numbers: their values, and their spelling where that is not the usual one.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

/// No `f64` has more significant digits.
const FLOAT_DIGITS_MAX: usize = 767;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Whole(i128),
    Float(f64),
}

impl Number {
    /// Up to here, an `f64` holds every whole number.
    pub const EXACT_FLOAT_MAX: f64 = (1_u64 << 53) as f64;

    /// `None` if it is no number, or one with more digits than can be computed with.
    pub fn of(value: &Value) -> Option<Self> {
        match Spelled::of(value) {
            Some(spelled) => spelled.exact,
            None if value.is_integer() => i128::try_from(value.clone()).ok().map(Self::Whole),
            None if value.is_number() => f64::try_from(value.clone()).ok().map(Self::Float),
            None => None,
        }
    }

    /// Exact, also between a large whole number and a float.
    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) => left.cmp(&right),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right).unwrap_or(Ordering::Equal),
            (Self::Whole(left), Self::Float(right)) => {
                Self::Float(left as f64).compare(other).then_with(|| left.cmp(&(right as i128)))
            }
            (Self::Float(_), Self::Whole(_)) => other.compare(self).reverse(),
        }
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Whole(whole) => i64::try_from(whole).map_or_else(|_| whole.into(), Value::from),
            Number::Float(float) => float.into(),
        }
    }
}

/// A number such as `3.10` or `1234e56`. It is computed with by its value, and written out as it came.
#[derive(Debug)]
pub struct Spelled {
    pub text: Box<str>,
    /// `None` if no [`Number`] has all its digits.
    exact: Option<Number>,
}

impl Spelled {
    pub fn of(value: &Value) -> Option<&Self> {
        value.downcast_object_ref()
    }

    /// The value of a JSON number that is no 64-bit integer, from its text and the nearest float.
    pub fn read(text: &str, nearest: f64) -> Value {
        let exact = match text.parse::<i128>() {
            Ok(0) => Some(Number::Whole(0)),
            Ok(whole) => return whole.into(),
            Err(_) if is_whole(text) => None,
            Err(_) if serde_json::Value::from(nearest).to_string().as_str() == text => return nearest.into(),
            Err(_) => is_print_of(text, nearest).then_some(Number::Float(nearest)),
        };
        Value::from_object(Self { text: text.into(), exact })
    }
}

impl Object for Spelled {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.exact.is_none_or(|number| number.compare(Number::Whole(0)).is_ne())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn is_whole(text: &str) -> bool {
    !text.contains(['.', 'e', 'E'])
}

/// Whether a 64-bit integer or float has all the digits of this JSON number.
pub(super) fn survives_parsing(text: &str) -> bool {
    match text.parse::<f64>() {
        Ok(_) if is_whole(text) => text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok(),
        Ok(nearest) => is_print_of(text, nearest),
        // It is no number, as the parser will say.
        Err(_) => true,
    }
}

/// Programs print one float as `0.1`, `0.10000000000000001` or `1.000000000000000056e-01`, and none of these is rounded.
fn is_print_of(text: &str, float: f64) -> bool {
    let digits = significant_digits(text);
    match digits.len() {
        0 => true,
        count if count > FLOAT_DIGITS_MAX => false,
        count => {
            let prints = [format!("{float:e}"), format!("{float:.*e}", count - 1)];
            prints.iter().any(|print| significant_digits(print) == digits)
        }
    }
}

fn significant_digits(text: &str) -> String {
    let significand = text.split(['e', 'E']).next().unwrap_or_default();
    significand.replace(['-', '.'], "").trim_matches('0').to_owned()
}
