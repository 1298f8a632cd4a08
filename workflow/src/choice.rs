//! Settings that are either written out, or given by an expression for each attempt.

use std::sync::Arc;
use std::time::Duration;

use crate::expression::{Template, Uses};
use crate::units::Parse;

/// The name under which these expressions see the number of the attempt.
pub const ATTEMPT: &str = "attempt";

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub value: Template,
    /// For one in `defaults` that reads `inputs`: the depth of the graph whose inputs those are.
    pub inputs_depth: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum Choice<T> {
    Fixed(T),
    /// The variable has the name of its key.
    Computed {
        variable: Arc<Variable>,
        reads_attempt: bool,
        parse: Parse<T>,
    },
}

impl<T> Choice<T> {
    pub fn fixed(&self) -> Option<&T> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    /// One from `defaults` was compiled apart from the node that uses it.
    pub fn add_to(&self, uses: &mut Uses) {
        if let Self::Computed { variable, reads_attempt, .. } = self {
            uses.inputs.extend(variable.inputs_depth);
            uses.locals.extend(reads_attempt.then_some(ATTEMPT));
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ImageChoice {
    pub name: Choice<String>,
    /// What an expression may give.
    pub listed: Arc<[String]>,
}

impl ImageChoice {
    pub fn named(name: &str) -> Self {
        Self { name: Choice::Fixed(name.to_owned()), listed: Arc::new([]) }
    }

    pub fn candidates(&self) -> &[String] {
        self.name.fixed().map_or(&self.listed, std::slice::from_ref)
    }
}

#[derive(Clone, Default)]
pub(crate) struct ResourceChoices {
    pub memory_bytes: Option<Choice<u64>>,
    pub cpu_millis: Option<Choice<u64>>,
    pub pids: Option<Choice<u64>>,
    pub disk_bytes: Option<Choice<u64>>,
}

impl ResourceChoices {
    pub fn add_to(&self, uses: &mut Uses) {
        let all = [&self.memory_bytes, &self.cpu_millis, &self.pids, &self.disk_bytes];
        all.into_iter().flatten().for_each(|choice| choice.add_to(uses));
    }
}

#[derive(Clone, Default)]
pub(crate) struct RetryChoices {
    pub attempts: Option<Choice<u64>>,
    pub backoff: Option<Choice<Duration>>,
    pub max_backoff: Option<Choice<Duration>>,
    /// Error codes, and exit codes or HTTP statuses in digits. `None` means every failure.
    pub on: Option<Arc<[String]>>,
}

impl RetryChoices {
    pub fn add_to(&self, uses: &mut Uses) {
        self.attempts.iter().for_each(|choice| choice.add_to(uses));
        self.backoff.iter().chain(&self.max_backoff).for_each(|choice| choice.add_to(uses));
    }
}
