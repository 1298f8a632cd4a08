use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::Value;

use crate::{Failure, code};

/// A JSON value, cheap to clone. It is parsed once, and only if an expression reads it.
#[derive(Clone, Debug)]
pub struct Data(Arc<(Form, OnceLock<Value>)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Inline(Box<str>),
    /// In the blob store.
    Stored {
        digest: Box<str>,
        size: u64,
    },
}

impl Data {
    pub fn inline(json: impl Into<Box<str>>) -> Self {
        Self(Arc::new((Form::Inline(json.into()), OnceLock::new())))
    }

    pub fn stored(digest: impl Into<Box<str>>, size: u64) -> Self {
        Self(Arc::new((Form::Stored { digest: digest.into(), size }, OnceLock::new())))
    }

    pub fn null() -> Self {
        static NULL: LazyLock<Data> = LazyLock::new(|| Data::inline("null"));
        NULL.clone()
    }

    pub fn form(&self) -> &Form {
        &self.0.0
    }

    /// The same for equal values: the JSON, or the digest of a stored one.
    pub fn identity(&self) -> &str {
        let (Form::Inline(identity) | Form::Stored { digest: identity, .. }) = self.form();
        identity
    }

    pub fn size(&self) -> u64 {
        match self.form() {
            Form::Inline(json) => json.len() as u64,
            Form::Stored { size, .. } => *size,
        }
    }

    /// The digest of the blob to [`Data::load`] before an expression can read this value.
    pub fn unloaded(&self) -> Option<&str> {
        match self.form() {
            Form::Stored { digest, .. } if self.0.1.get().is_none() => Some(digest),
            _ => None,
        }
    }

    pub fn load(&self, json: &[u8]) -> Result<(), Failure> {
        let not_json = |cause: &dyn std::fmt::Display| Failure::expression(format!("a value is not JSON: {cause}"));
        let text = str::from_utf8(json).map_err(|cause| not_json(&cause))?;
        let value = crate::json::parse(text).map_err(|cause| not_json(&cause))?;
        self.0.1.get_or_init(|| value);
        Ok(())
    }

    pub(crate) fn value(&self) -> Result<Value, Failure> {
        if let (Form::Inline(json), None) = &(self.form(), self.0.1.get()) {
            self.load(json.as_bytes())?;
        }
        self.0
            .1
            .get()
            .cloned()
            .ok_or_else(|| Failure::new(code::INTERNAL, "a stored value was read before it was loaded"))
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.form() == other.form()
    }
}
