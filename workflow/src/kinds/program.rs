//! What all kinds share that may run in a container.

use std::sync::Arc;

use super::kind::Source;
use super::services::Service;
use super::variables::with_variables;
use crate::choice::{Choice, ImageChoice, ResourceChoices, Variable};
use crate::expression::{OPEN, Template};
use crate::machine::{Answer, Evaluator};
use crate::network::Rule;
use crate::parse::Problem;
use crate::parse::reader::{Read, optional};
use crate::task::{Container, Task};
use crate::{Failure, Node};

pub struct Program {
    pub image: ImageChoice,
    /// The task's input.
    pub with: Template,
    /// Those of `defaults` first, since the last of a name counts.
    env: Vec<Arc<Variable>>,
    pub secrets: Vec<String>,
    network: Vec<Rule>,
    resources: ResourceChoices,
    volumes: Vec<(String, String)>,
    user: Option<String>,
    workdir: Option<Arc<Variable>>,
    pub services: Vec<Service>,
}

impl Program {
    /// `usual_image` is for a kind that does not take the image of `defaults`.
    pub fn read(source: &mut Source, usual_image: Option<&str>) -> Read<Self> {
        let Source { node, settings, templates, volumes, .. } = source;
        templates.uses.inputs.extend(settings.env.iter().filter_map(|variable| variable.inputs_depth));
        let image = match usual_image {
            Some(usual) if node.get("image").is_none() => ImageChoice::named(usual),
            _ => settings.image.clone(),
        };
        image.name.add_to(&mut templates.uses);
        settings.resources.add_to(&mut templates.uses);
        // A kind that does not take the image of `defaults` does not take its user either.
        let has_user = usual_image.is_none() || node.get("user").is_some();
        Ok(Self {
            image,
            with: optional(node, "with", |item| templates.value(item))?.unwrap_or_else(Template::empty_map),
            env: settings.env.clone(),
            secrets: settings.secrets.clone(),
            network: settings.network.clone().unwrap_or_default(),
            resources: settings.resources.clone(),
            volumes: std::mem::take(volumes),
            user: settings.user.clone().filter(|_| has_user),
            workdir: None,
            services: Vec::new(),
        })
    }

    /// For a kind that runs the user's own program, and so takes `workdir` and `services`.
    pub fn read_ordinary(source: &mut Source) -> Read<Self> {
        let program = Self::read(source, None)?;
        let workdir = source.settings.workdir.clone();
        source.templates.uses.inputs.extend(workdir.as_ref().and_then(|workdir| workdir.inputs_depth));
        let services = optional(source.node, "services", |item| Service::read_all(item, source.templates))?;
        Ok(Self { workdir, services: services.unwrap_or_default(), ..program })
    }

    /// With those of its services.
    pub fn secrets(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.secrets.iter().map(String::as_str).collect();
        for name in self.services.iter().flat_map(|service| &service.secrets) {
            if !names.contains(&name.as_str()) {
                names.push(name);
            }
        }
        names
    }

    /// What it and its services declare of one resource with no expression.
    pub fn reserved(&self, part: fn(&ResourceChoices) -> &Option<Choice<u64>>) -> u64 {
        let all = [&self.resources].into_iter().chain(self.services.iter().map(|service| &service.resources));
        all.filter_map(|resources| part(resources).as_ref()?.fixed().copied()).fold(0, u64::saturating_add)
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
        let workdir = self.workdir.as_ref().map(|workdir| evaluator.variable("workdir", workdir)).transpose()?;
        Ok(Container {
            secrets: self.secrets.clone(),
            network: self.network.clone(),
            volumes: self.volumes.clone(),
            resources: evaluator.resources(&self.resources)?,
            timeout: evaluator.timeout(node)?,
            user: self.user.clone(),
            workdir: workdir.flatten(),
            services: self.services.iter().map(|service| service.evaluate(evaluator)).collect::<Result<_, _>>()?,
            ..with_variables(&self.env, evaluator)?
        })
    }

    /// Its part of a kind's `fingerprint`.
    pub fn fingerprint(&self) -> String {
        format!("{} {:?}", self.fingerprint_without_input(), self.with)
    }

    pub fn fingerprint_without_input(&self) -> String {
        let Self { image, env, secrets, volumes, user, workdir, .. } = self;
        let services: Vec<String> = self.services.iter().map(Service::fingerprint).collect();
        let image = &image.name;
        format!("{image:?} {env:?} {secrets:?} {volumes:?} {user:?} {workdir:?} {}", services.join(" "))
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
