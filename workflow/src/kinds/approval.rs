use std::time::Duration;

use super::kind::{Kind, Place, Row, Source};
use crate::expression::Template;
use crate::machine;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::reader::{only_keys_like, optional};
use crate::parse::shapes;
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "approval",
    meaning: "Waits for `droveway approve` or `reject`",
    place: Place::Coordinator,
    keys: &[],
    schema: || shapes::object([("payload", shapes::any()), ("timeout", shapes::duration())], &[]),
    read,
};

struct Approval {
    payload: Template,
    timeout: Option<Duration>,
}

fn read(Source { body, templates, .. }: Source) -> Read<Box<dyn Kind>> {
    only_keys_like(body, &["payload", "timeout"], "{payload: {version: 2}, timeout: 1d}")?;
    let payload = optional(body, "payload", |item| templates.value(item))?.unwrap_or(Template::Constant(().into()));
    let timeout = optional(body, "timeout", |item| templates.reader.period(item))?;
    Ok(Box::new(Approval { payload, timeout }))
}

impl Kind for Approval {
    fn evaluate(&self, evaluator: &Evaluator, _: &Node) -> Result<Answer, Failure> {
        let json = evaluator.json("payload", &evaluator.value("payload", &self.payload)?)?;
        Ok(Answer::Approval(machine::Approval::of(json)))
    }

    fn fingerprint(&self) -> String {
        format!("{:?}", self.payload)
    }

    fn is_an_approval(&self) -> bool {
        true
    }

    fn approval_timeout(&self) -> Option<Duration> {
        self.timeout
    }
}
