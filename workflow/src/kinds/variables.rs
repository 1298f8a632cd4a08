//! Evaluates the `env` of a task or a service.

use std::sync::Arc;

use crate::Failure;
use crate::choice::Variable;
use crate::machine::Evaluator;
use crate::task::Container;

/// A container that has these variables and nothing else. The last of a name counts.
pub fn with_variables(variables: &[Arc<Variable>], evaluator: &Evaluator) -> Result<Container, Failure> {
    let mut container = Container::default();
    for variable in variables {
        let name = &variable.name;
        container.unset.retain(|other| other != name);
        match evaluator.variable("env", variable)? {
            Some(text) => container.env.push((name.clone(), text)),
            None => {
                container.env.retain(|(other, _)| other != name);
                container.unset.push(name.clone());
            }
        }
    }
    Ok(container)
}
