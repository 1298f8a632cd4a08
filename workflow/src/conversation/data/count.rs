//! A number that is shown as it came.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The masking of secrets can turn any number into text, and no other number must then take its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Count {
    Known(u64),
    Masked(String),
}

impl Default for Count {
    fn default() -> Self {
        Self::Known(0)
    }
}

impl From<u32> for Count {
    fn from(count: u32) -> Self {
        Self::Known(count.into())
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(count) => count.fmt(f),
            Self::Masked(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::conversation::data::{WorkflowStarted, lenient};

    #[test]
    fn a_masked_count_stays_masked() {
        for data in [json!({"stageCount": 3}), json!({"stageCount": "***"})] {
            assert_eq!(json!(lenient::<WorkflowStarted>(&data)), data);
        }
    }
}
