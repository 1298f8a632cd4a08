use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::Value;

use crate::json::{self, Document};
use crate::{Failure, code};

/// A JSON value, cheap to clone. One that is inline is parsed once, and only if an expression reads it.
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

    pub(crate) fn value(&self, loaded: &Loaded) -> Result<Value, Failure> {
        let (form, parsed) = &*self.0;
        match (form, parsed.get()) {
            (_, Some(value)) => Ok(value.clone()),
            (Form::Inline(json), None) => {
                let value = json::parse(json).map_err(not_json)?;
                Ok(parsed.get_or_init(|| value).clone())
            }
            (Form::Stored { digest, .. }, None) => {
                let unloaded = || Failure::new(code::INTERNAL, "a stored value was read before it was loaded");
                loaded.get(digest).cloned().ok_or_else(unloaded)
            }
        }
    }
}

fn not_json(cause: impl std::fmt::Display) -> Failure {
    Failure::expression(format!("a value is not JSON: {cause}"))
}

/// Reads the content of a stored value's blob.
pub fn read_stored(json: Vec<u8>) -> Result<Document, Failure> {
    Document::read(String::from_utf8(json).map_err(not_json)?).map_err(not_json)
}

/// The stored values that some expressions can read, by their digests. A [`Data`] keeps none of them, or a run would
/// hold all that it has ever read.
#[derive(Clone, Default)]
pub(crate) struct Loaded(Option<Arc<HashMap<Box<str>, Value>>>);

impl Loaded {
    pub fn get(&self, digest: &str) -> Option<&Value> {
        self.0.as_ref()?.get(digest)
    }

    pub fn add(&mut self, digest: &str, document: &Document) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(digest.into(), document.value());
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.form() == other.form()
    }
}
