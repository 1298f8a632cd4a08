use super::kind::{Kind, Place, Row, Source};
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::task::Task;
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "echo",
    meaning: "Returns the value from a worker, with no container",
    place: Place::Worker,
    keys: &["cache"],
    schema: shapes::any,
    read,
};

struct Echo(Template);

fn read(source: Source) -> Read<Box<dyn Kind>> {
    Ok(Box::new(Echo(source.templates.value(source.body)?)))
}

impl Kind for Echo {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        evaluator.task(node, Task::Echo, evaluator.data("echo", &self.0)?, None)
    }

    fn fingerprint(&self) -> String {
        format!("{:?}", self.0)
    }

    fn hands_on_values(&self) -> bool {
        true
    }
}
