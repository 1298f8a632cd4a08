use std::time::Duration;

use super::kind::{Kind, Place, Row, Source};
use crate::expression::Template;
use crate::inputs::Input;
use crate::machine;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::reader::{only_keys_like, optional};
use crate::parse::{schemas, shapes};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "approval",
    meaning: "Waits for `droveway approve` or `reject`",
    place: Place::Coordinator,
    keys: &[],
    schema: || {
        let of_the_value = serde_json::json!({"type": "object", "description": "A JSON Schema for `approve --value`"});
        shapes::object([("payload", shapes::any()), ("schema", of_the_value), ("timeout", shapes::duration())], &[])
    },
    read,
};

struct Approval {
    payload: Template,
    schema: Option<Input>,
    timeout: Option<Duration>,
}

fn read(Source { body, templates, .. }: Source) -> Read<Box<dyn Kind>> {
    only_keys_like(body, &["payload", "schema", "timeout"], "{payload: {version: 2}, timeout: 1d}")?;
    let payload = optional(body, "payload", |item| templates.value(item))?.unwrap_or(Template::Constant(().into()));
    let timeout = optional(body, "timeout", |item| templates.reader.period(item))?;
    let schema = optional(body, "schema", |item| schemas::input(item, templates.reader))?;
    Ok(Box::new(Approval { payload, schema, timeout }))
}

impl Kind for Approval {
    fn evaluate(&self, evaluator: &Evaluator, _: &Node) -> Result<Answer, Failure> {
        let json = evaluator.json("payload", &evaluator.value("payload", &self.payload)?)?;
        let schema = self.schema.as_ref().map(|input| input.schema.to_string());
        Ok(Answer::Approval(machine::Approval { schema, ..machine::Approval::of(json) }))
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {:?}", self.payload, self.schema.as_ref().map(|input| &input.schema))
    }

    fn approval_schema(&self) -> Option<&Input> {
        self.schema.as_ref()
    }

    fn is_an_approval(&self) -> bool {
        true
    }

    fn approval_timeout(&self) -> Option<Duration> {
        self.timeout
    }
}
