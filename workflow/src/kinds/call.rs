use std::sync::atomic::{AtomicBool, Ordering};

use super::kind::{Kind, Place, Row, Source};
use crate::expression::Template;
use crate::json::to_json;
use crate::machine::{self, Answer, Evaluator};
use crate::parse::Problem;
use crate::parse::document::Tree;
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::{Data, Failure, InputError, Node, Workflow};

pub const ROW: Row = Row {
    name: "call",
    meaning: "Runs a stored workflow, NAME or NAME:VERSION, as a run of its own; its inputs are this node's `with`",
    place: Place::Coordinator,
    keys: &["with", "files"],
    schema: shapes::text,
    read,
};

pub struct Call {
    /// `NAME` or `NAME:VERSION`.
    pub workflow: String,
    with: Template,
    /// The text of the caller does not say this of what it calls.
    has_at_most_once: AtomicBool,
}

fn read(Source { body, node, templates, .. }: Source) -> Read<Box<dyn Kind>> {
    let written = templates.reader.fixed(body)?;
    let workflow = written.strip_prefix('@').unwrap_or(written).to_owned();
    if workflow.is_empty() {
        return Err(Problem::new(&body.span, "`call` needs the name of a stored workflow"));
    }
    let with = match node.get("with") {
        None => Template::empty_map(),
        Some(item) if matches!(item.tree, Tree::Map(_)) => templates.value(item)?,
        Some(item) => templates.whole(item, "a map")?,
    };
    Ok(Box::new(Call { workflow, with, has_at_most_once: false.into() }))
}

impl Call {
    /// A resume then gives it a new run only on request.
    pub fn note_at_most_once(&self) {
        self.has_at_most_once.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_at_most_once(&self) -> bool {
        self.has_at_most_once.load(Ordering::Relaxed)
    }

    /// As far as `with` is known before the run: its names, and the values that hold no expression.
    pub fn check_inputs(&self, called: &Workflow) -> Result<(), InputError> {
        let Template::Map(entries) = &self.with else { return Ok(()) };
        for (name, template) in entries {
            let name = name.as_str().unwrap_or_default();
            let input = called.inputs.get(name)?;
            if let Some(json) = constant(template) {
                let object = format!("{{{}:{json}}}", serde_json::Value::from(name));
                let given = called.inputs_from_json(&object, |_| false)?;
                if let Some(cause) = given.values().find_map(|value| input.objection(value)) {
                    return Err(InputError::Wrong { name: name.to_owned(), cause: cause.to_string() });
                }
            }
        }
        let is_given = |name: &str| entries.iter().any(|(given, _)| given.as_str() == Some(name));
        match called.inputs.0.iter().find(|(name, input)| input.default.is_none() && !is_given(name)) {
            Some((name, _)) => Err(InputError::Missing { name: name.clone() }),
            None => Ok(()),
        }
    }
}

/// Its JSON, unless it holds an expression.
fn constant(template: &Template) -> Option<String> {
    let limit = crate::Limits::default().value_bytes;
    to_json(&template.constant()?, "the value", limit).ok()
}

impl Kind for Call {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let inputs = Data::inline(evaluator.json("with", &evaluator.map("with", &self.with)?)?);
        let mounts = evaluator.mounts_for_a_child(node)?;
        let call = machine::Call {
            workflow: self.workflow.clone(),
            inputs,
            mounts,
            child: None,
            has_begun: false,
            is_spent: false,
        };
        Ok(Answer::Call(Box::new(call)))
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?}", self.workflow, self.with)
    }

    fn call(&self) -> Option<&Call> {
        Some(self)
    }
}
