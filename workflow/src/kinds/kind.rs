//! What a kind of node must say about itself.

use std::time::Duration;

use super::call::Call;
use super::graph::Nested;
use super::program::Program;
use crate::agent::Family;
use crate::choice::ImageChoice;
use crate::inputs::Input;
use crate::machine::{Answer, Evaluator};
use crate::parse::document::Item;
use crate::parse::reader::Read;
use crate::parse::settings::Settings;
use crate::parse::templates::Templates;
use crate::{Failure, Node};

pub struct Row {
    /// The key that gives a node this kind.
    pub name: &'static str,
    /// For editors to show.
    pub meaning: &'static str,
    pub place: Place,
    /// Those keys of a node that it takes beside the ones that come with its place.
    pub keys: &'static [&'static str],
    /// The JSON Schema of the value under its name.
    pub schema: fn() -> serde_json::Value,
    pub read: fn(Source) -> Read<Box<dyn Kind>>,
}

/// Where a node's work is done. Each place has the keys of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Place {
    Coordinator,
    Worker,
    /// On a worker, which may start a container for it.
    Container,
}

/// A node as its file has it.
pub struct Source<'a, 's, 'r> {
    /// The value under the kind's name.
    pub body: &'a Item,
    pub node: &'a Item,
    /// Its own, over those of `defaults`.
    pub settings: &'r Settings,
    /// The name of each volume, and where it is mounted.
    pub volumes: Vec<(String, String)>,
    /// Compiles the expressions in a value.
    pub templates: &'r mut Templates<'a, 's>,
    /// Reads the body as a graph.
    pub read_graph: &'r mut dyn FnMut(&mut Templates<'a, 's>) -> Read<Nested>,
}

/// A checked node of one kind. Most kinds have only the first two methods.
pub trait Kind: Send + Sync {
    /// What one item or round of the node does, with its expressions evaluated.
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure>;

    /// A text of all that decides its result. A `resume` runs the node again if it has changed. It is never stored.
    fn fingerprint(&self) -> String;

    /// For a kind whose place is a container.
    fn program(&self) -> Option<&Program> {
        None
    }

    fn image(&self) -> Option<&ImageChoice> {
        self.program().map(|program| &program.image)
    }

    fn secrets(&self) -> Vec<&str> {
        self.program().map(Program::secrets).unwrap_or_default()
    }

    /// The path of the folder that is its /src, in place of the workflow's.
    fn package(&self) -> Option<&str> {
        None
    }

    /// Whether its output may be the path of a file, for another task to read.
    fn hands_on_values(&self) -> bool {
        false
    }

    /// Whether its task may read any file of /src, whatever its definition names.
    fn roams_its_source(&self) -> bool {
        false
    }

    /// For a kind that has a conversation.
    fn family(&self) -> Option<Family> {
        None
    }

    fn nested(&self) -> Option<&Nested> {
        None
    }

    fn call(&self) -> Option<&Call> {
        None
    }

    /// For an approval that takes a value.
    fn approval_schema(&self) -> Option<&Input> {
        None
    }

    fn is_an_approval(&self) -> bool {
        false
    }

    fn approval_timeout(&self) -> Option<Duration> {
        None
    }
}
