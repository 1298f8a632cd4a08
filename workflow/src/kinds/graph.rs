use std::sync::Arc;

use serde_json::json;

use super::kind::{Kind, Place, Row, Source};
use crate::Data;
use crate::definition::Graph;
use crate::expression::Template;
use crate::inputs::Inputs;
use crate::json::check_digits;
use crate::machine::{Answer, Evaluator};
use crate::parse::reader::Read;
use crate::parse::shapes;
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "graph",
    meaning: "A nested graph, or the path of a file that holds one; its inputs are this node's `with`",
    place: Place::Coordinator,
    keys: &["timeout", "with", "files"],
    schema: || shapes::any_of([shapes::text(), json!({"$ref": "#/$defs/graph"})]),
    read,
};

pub struct Nested {
    pub graph: Arc<Graph>,
    pub with: Template,
    /// Those that its own file declares.
    pub inputs: Option<Inputs>,
}

fn read(source: Source) -> Read<Box<dyn Kind>> {
    Ok(Box::new((source.read_graph)(source.templates)?))
}

impl Nested {
    fn bind_inputs(&self, evaluator: &Evaluator) -> Result<Data, Failure> {
        let with = evaluator.map("with", &self.with)?;
        let json = evaluator.json("with", &with)?;
        let Some(inputs) = &self.inputs else { return Ok(Data::inline(json)) };
        let wrong = |cause: &dyn std::fmt::Display| Failure::expression(format!("`with`: {cause}"));
        check_digits(&json).map_err(|lost| wrong(&lost))?;
        let given = serde_json::from_str(&json).map_err(|cause| wrong(&cause))?;
        inputs.check_spelling(&with).and_then(|()| inputs.bind(given)).map_err(|error| wrong(&error))
    }
}

impl Kind for Nested {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let inputs = self.bind_inputs(evaluator)?;
        Ok(Answer::Graph { inputs, mounts: evaluator.mounts(node)?, timeout: evaluator.timeout(node)? })
    }

    /// The nodes inside it are compared one by one.
    fn fingerprint(&self) -> String {
        let inputs = self.inputs.iter().flat_map(|inputs| &inputs.0);
        let defaults: Vec<_> = inputs.map(|(name, input)| (name, &input.default)).collect();
        format!("{:?} {defaults:?}", self.with)
    }

    fn hands_on_values(&self) -> bool {
        true
    }

    fn nested(&self) -> Option<&Nested> {
        Some(self)
    }
}
