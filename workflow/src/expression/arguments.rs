//! The arguments of a filter, a test or a function, by position or by name.

use std::collections::VecDeque;

use minijinja::Value;
use minijinja::value::Kwargs;

use super::types::{Result, boolean, refusal};

#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: VecDeque<Value>,
    pub named: Vec<(String, Value)>,
}

impl Arguments {
    /// The next by position, or else the one of this name.
    pub fn next(&mut self, name: &str) -> Option<Value> {
        self.positional.pop_front().or_else(|| self.named(name))
    }

    pub fn named(&mut self, name: &str) -> Option<Value> {
        let position = self.named.iter().position(|(own, _)| own == name)?;
        Some(self.named.remove(position).1)
    }

    pub fn required(&mut self, what: &str, name: &str) -> Result<Value> {
        self.next(name).ok_or_else(|| refusal(format!("`{what}` lacks its argument `{name}`")))
    }

    /// The next, which is false if it is left out.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        self.next(name).map_or(Ok(false), |value| boolean(name, &value))
    }

    pub fn check_used(&self, what: &str) -> Result<()> {
        match self.named.first() {
            Some((name, _)) => Err(refusal(format!("`{what}` has no argument `{name}`"))),
            None if self.positional.is_empty() => Ok(()),
            None => Err(refusal(format!("`{what}` has too many arguments"))),
        }
    }

    /// All that are left, after `first`, as MiniJinja takes them.
    pub fn take_all(&mut self, first: Option<&Value>) -> Vec<Value> {
        let Self { positional, named } = std::mem::take(self);
        let named = (!named.is_empty()).then(|| Kwargs::from_iter(named).into());
        first.cloned().into_iter().chain(positional).chain(named).collect()
    }
}
