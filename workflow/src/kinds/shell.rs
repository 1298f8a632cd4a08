use super::kind::{Kind, Place, Row, Source};
use super::program::{Program, read_code};
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::task::{self, Capture, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "shell",
    meaning: "Runs a shell script in a container, and fails if any command of a pipe does; it cannot hold expressions",
    place: Place::Container,
    keys: &["cache", "with", "network", "capture", "workdir", "services"],
    schema: shapes::code,
    read,
};

struct Shell {
    program: Program,
    script: String,
    capture: Option<Capture>,
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let program = Program::read_ordinary(&mut source)?;
    let help = "pass the value in `env` and read it as \"$NAME\", or in `with` and read the file $DROVEWAY_INPUT";
    Ok(Box::new(Shell { program, script: read_code(&source, "shell", help)?, capture: source.settings.capture }))
}

impl Kind for Shell {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        self.program.evaluate(evaluator, node, |container| {
            let script = evaluator.as_text("shell", &self.script.as_str().into())?;
            Ok(Task::Shell(task::Shell { script, capture: self.capture, container }))
        })
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?} {}", self.script, self.capture, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }
}
