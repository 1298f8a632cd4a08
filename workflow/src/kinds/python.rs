use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::choice::ImageChoice;
use crate::machine::{Answer, Evaluator};
use crate::parse::Problem;
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::task::{self, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "python",
    meaning: "Calls a Python function of the workflow's folder, given as MODULE:FUNCTION, in a container",
    place: Place::Container,
    keys: &["cache", "with", "network", "workdir", "services"],
    schema: shapes::text,
    read,
};

struct Python {
    program: Program,
    function: String,
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let mut program = Program::read_ordinary(&mut source)?;
    // The usual image has no Python.
    if source.node.get("image").is_none() && program.image.name.fixed().is_some_and(|name| name == "base") {
        program.image = ImageChoice::named("python");
    }
    let function = source.templates.reader.fixed(source.body)?;
    let is_sound = |(module, name): (&str, &str)| !module.is_empty() && !module.ends_with(".py") && !name.is_empty();
    if !function.rsplit_once(':').is_some_and(is_sound) {
        return Err(Problem::new(&source.body.span, format!("{function:?} does not name a Python function")).help(
            "for `score` in tasks.py write `tasks:score`, and for one in src/app/tasks.py `src/app.tasks:score`",
        ));
    }
    Ok(Box::new(Python { program, function: function.to_owned() }))
}

impl Kind for Python {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let task = |container| Ok(Task::Python(task::Python { function: self.function.clone(), container }));
        self.program.evaluate(evaluator, node, task)
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {}", self.function, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn roams_its_source(&self) -> bool {
        true
    }
}
