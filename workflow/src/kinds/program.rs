//! What all kinds share that may run in a container.

use std::sync::Arc;

use super::kind::Source;
use crate::definition::Variable;
use crate::expression::{OPEN, Template};
use crate::machine::{Answer, Evaluator};
use crate::network::Rule;
use crate::parse::Problem;
use crate::parse::reader::{Read, optional};
use crate::task::{Container, Resources, Task};
use crate::{Failure, Node};

pub struct Program {
    pub image: String,
    /// The task's input.
    pub with: Template,
    /// Those of `defaults` first, since the last of a name counts.
    env: Vec<Arc<Variable>>,
    pub secrets: Vec<String>,
    network: Vec<Rule>,
    pub resources: Resources,
    volumes: Vec<(String, String)>,
}

impl Program {
    /// `usual_image` is for a kind that does not take the image of `defaults`.
    pub fn read(source: &mut Source, usual_image: Option<&str>) -> Read<Self> {
        let Source { node, settings, templates, volumes, .. } = source;
        templates.uses.inputs.extend(settings.env.iter().filter_map(|variable| variable.inputs_depth));
        let own_image = optional(node, "image", |item| templates.reader.fixed(item))?;
        let image = usual_image.map_or(settings.image.as_str(), |usual| own_image.unwrap_or(usual));
        Ok(Self {
            image: image.to_owned(),
            with: optional(node, "with", |item| templates.value(item))?.unwrap_or_else(Template::empty_map),
            env: settings.env.clone(),
            secrets: settings.secrets.clone(),
            network: settings.network.clone().unwrap_or_default(),
            resources: settings.resources,
            volumes: std::mem::take(volumes),
        })
    }

    pub fn secrets(&self) -> Vec<&str> {
        self.secrets.iter().map(String::as_str).collect()
    }

    /// `task` says what is to run in the container.
    pub fn evaluate(
        &self,
        evaluator: &Evaluator,
        node: &Node,
        task: impl FnOnce(Container) -> Result<Task, Failure>,
    ) -> Result<Answer, Failure> {
        let files = evaluator.input_files(node)?;
        let task = task(self.container(evaluator, node)?)?;
        evaluator.task(node, task, evaluator.data("with", &self.with)?, Some(files))
    }

    fn container(&self, evaluator: &Evaluator, node: &Node) -> Result<Container, Failure> {
        let mut env = Vec::new();
        let mut unset = Vec::new();
        for variable in &self.env {
            let name = &variable.name;
            unset.retain(|other| other != name);
            match evaluator.variable(variable)? {
                Some(text) => env.push((name.clone(), text)),
                None => {
                    env.retain(|(other, _)| other != name);
                    unset.push(name.clone());
                }
            }
        }
        Ok(Container {
            env,
            unset,
            secrets: self.secrets.clone(),
            network: self.network.clone(),
            volumes: self.volumes.clone(),
            resources: self.resources,
            timeout: node.timeout,
        })
    }

    /// Its part of a kind's `fingerprint`.
    pub fn fingerprint(&self) -> String {
        format!("{} {:?}", self.fingerprint_without_input(), self.with)
    }

    pub fn fingerprint_without_input(&self) -> String {
        let Self { image, env, secrets, volumes, .. } = self;
        format!("{image:?} {env:?} {secrets:?} {volumes:?}")
    }
}

/// The body as code. `help` says how else to pass it a value.
pub fn read_code(source: &Source, kind: &str, help: &str) -> Read<String> {
    let code = source.templates.reader.written(source.body)?;
    if code.contains(OPEN) {
        let refusal = format!("`{kind}` cannot hold an expression, because its value would run as code");
        return Err(Problem::new(&source.templates.locate(source.body, OPEN), refusal).help(help));
    }
    Ok(code.to_owned())
}
