use super::kind::{Kind, Place, Row, Source};
use super::program::{Program, read_code};
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::document::Tree;
use crate::parse::reader::Read;
use crate::parse::reader::{only_keys, optional, required};
use crate::parse::shapes;
use crate::task::{self, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "script",
    meaning: "Runs JavaScript with the Office libraries, in a container; it cannot hold expressions",
    place: Place::Container,
    keys: &["cache", "with"],
    schema,
    read,
};

struct Script {
    program: Program,
    code: Code,
    project: Option<Template>,
}

#[derive(Debug)]
enum Code {
    Text(String),
    Path(Template),
}

fn schema() -> serde_json::Value {
    shapes::any_of([shapes::code(), shapes::object([("path", shapes::text()), ("project", shapes::any())], &["path"])])
}

fn read(mut source: Source) -> Read<Box<dyn Kind>> {
    let program = Program::read(&mut source, Some("office"))?;
    if !matches!(source.body.tree, Tree::Map(_)) {
        let help = "pass the value in `with` and read it from `input`, or in `env` and read `process.env`";
        return Ok(Box::new(Script { program, code: Code::Text(read_code(&source, "script", help)?), project: None }));
    }
    let Source { body, templates, .. } = source;
    only_keys(body, &["path", "project"])?;
    let code = Code::Path(templates.text(required(body, "path")?)?);
    Ok(Box::new(Script { program, code, project: optional(body, "project", |item| templates.value(item))? }))
}

impl Kind for Script {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        self.program.evaluate(evaluator, node, |container| {
            let code = match &self.code {
                Code::Text(text) => task::Code::Text(text.clone()),
                Code::Path(path) => task::Code::Path(evaluator.text("path", path)?),
            };
            let project = self.project.as_ref().map(|project| evaluator.typed("project", project)).transpose()?;
            Ok(Task::Script(task::Script { code, project, container }))
        })
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?} {}", self.code, self.project, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn roams_its_source(&self) -> bool {
        self.project.is_some()
    }
}
