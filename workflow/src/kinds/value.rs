use super::kind::{Kind, Place, Row, Source};
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "value",
    meaning: "Computes a value on the coordinator",
    place: Place::Coordinator,
    keys: &[],
    schema: shapes::any,
    read,
};

struct Value(Template);

fn read(source: Source) -> Read<Box<dyn Kind>> {
    Ok(Box::new(Value(source.templates.value(source.body)?)))
}

impl Kind for Value {
    fn evaluate(&self, evaluator: &Evaluator, _: &Node) -> Result<Answer, Failure> {
        evaluator.data("value", &self.0).map(Answer::Output)
    }

    fn fingerprint(&self) -> String {
        format!("{:?}", self.0)
    }

    fn hands_on_values(&self) -> bool {
        true
    }
}
