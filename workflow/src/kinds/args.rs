use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::task::{self, Capture, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "args",
    meaning: "Runs the image's ENTRYPOINT with these arguments, or with its CMD if there are none",
    place: Place::Container,
    keys: &["cache", "with", "network", "capture", "workdir", "services"],
    schema: shapes::arguments,
    read,
};

struct Args {
    program: Program,
    args: Template,
    capture: Option<Capture>,
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let program = Program::read_ordinary(&mut source)?;
    let args =
        source.templates.arguments(source.body, "write `args: [one, two]`, or `args: []` for the image's CMD")?;
    Ok(Box::new(Args { program, args, capture: source.settings.capture }))
}

impl Kind for Args {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        self.program.evaluate(evaluator, node, |container| {
            let argv = evaluator.texts("args", &self.args)?;
            Ok(Task::Args(task::Program { argv, capture: self.capture, container }))
        })
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?} {}", self.args, self.capture, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }
}
