use serde_json::json;

use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::Problem;
use crate::parse::document::Tree;
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::task::{self, Capture, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "run",
    meaning: "Starts a program in a container",
    place: Place::Container,
    keys: &["cache", "with", "network", "capture", "workdir", "services"],
    schema: || {
        shapes::any_of([json!({"type": "array", "items": shapes::scalar(), "minItems": 1}), shapes::expression()])
    },
    read,
};

struct Run {
    program: Program,
    argv: Template,
    capture: Option<Capture>,
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let program = Program::read_ordinary(&mut source)?;
    let Source { body, templates, settings, .. } = source;
    if matches!(&body.tree, Tree::List(items) if items.is_empty()) {
        return Err(Problem::new(&body.span, "`run` needs a program"));
    }
    let argv = templates.arguments(body, "write `run: [program, argument]`, or use `shell` for a command line")?;
    Ok(Box::new(Run { program, argv, capture: settings.capture }))
}

impl Kind for Run {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        self.program.evaluate(evaluator, node, |container| {
            let argv = evaluator.texts("run", &self.argv)?;
            if argv.is_empty() {
                return Err(Failure::expression("`run` gave an empty list"));
            }
            Ok(Task::Program(task::Program { argv, capture: self.capture, container }))
        })
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?} {}", self.argv, self.capture, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }
}
