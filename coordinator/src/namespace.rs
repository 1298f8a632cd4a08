use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use droveway_proto::subjects::is_name;

use crate::{Error, Result};

/// A tenant. It exists as soon as something is stored under its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Namespace(Arc<str>);

impl Namespace {
    pub fn parse(name: &str) -> Result<Self> {
        check_name("a namespace", name).map(|()| Self::stored(name))
    }

    /// For a name that was checked before it was stored.
    pub fn stored(name: &str) -> Self {
        Self(name.into())
    }
}

pub fn check_name(what: &str, name: &str) -> Result<()> {
    if is_name(name) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:?} cannot be the name of {what}: use 1 to 64 ASCII letters, digits, `_` and `-`",
        name = &name[..name.floor_char_boundary(80)]
    )))
}

impl Default for Namespace {
    fn default() -> Self {
        Self::stored("default")
    }
}

impl Deref for Namespace {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
