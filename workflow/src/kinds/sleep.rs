use super::kind::{Kind, Place, Row, Source};
use crate::expression::OPEN;
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::{Failure, Node, units};

pub const ROW: Row = Row {
    name: "sleep",
    meaning: "Waits, and holds no worker slot",
    place: Place::Coordinator,
    keys: &[],
    schema: || shapes::any_of([shapes::duration(), shapes::expression()]),
    read,
};

struct Sleep(Template);

fn read(Source { body, templates, .. }: Source) -> Read<Box<dyn Kind>> {
    if !templates.reader.written(body)?.contains(OPEN) {
        templates.reader.duration(body)?;
    }
    Ok(Box::new(Sleep(templates.text(body)?)))
}

impl Kind for Sleep {
    fn evaluate(&self, evaluator: &Evaluator, _: &Node) -> Result<Answer, Failure> {
        let text = evaluator.text("sleep", &self.0)?;
        let wrong = |_| Failure::expression(format!("`sleep` gave {text:?}, not a duration such as 30s"));
        units::duration(&text).map(Answer::Sleep).map_err(wrong)
    }

    fn fingerprint(&self) -> String {
        format!("{:?}", self.0)
    }
}
