use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::{Read, only_keys_like};
use crate::parse::shapes;
use crate::recipe::Steps;
use crate::task::{self, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "build",
    meaning: "Installs packages and runs commands in its image, and keeps what has changed as a layer",
    place: Place::Container,
    keys: &[],
    schema: || shapes::object(Steps::KEYS.map(|key| (key, shapes::one_or_many())), &[]),
    read,
};

struct Build {
    program: Program,
    steps: Steps,
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let program = Program::read(&mut source, None)?;
    only_keys_like(source.body, &Steps::KEYS, "{apt: [git], pip: [pandas]}")?;
    Ok(Box::new(Build { program, steps: Steps::read(source.body, source.templates.reader)? }))
}

impl Kind for Build {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let task = |container| Ok(Task::Build(task::Build { steps: self.steps.clone(), container }));
        self.program.evaluate(evaluator, node, task)
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {}", self.steps, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }
}
