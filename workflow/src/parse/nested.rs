//! A `graph` node: written in place, or in a file of its own.

use std::sync::Arc;

use super::document::{Item, Tree};
use super::graph::Setting;
use super::reader::{Read, entries, expected, only_keys};
use super::templates::Templates;
use super::{Parser, Problem, keys, parse_file};

use crate::expression::Template;
use crate::kinds::Nested;

impl<'a> Parser<'a, '_, '_> {
    pub(super) fn nested(
        &mut self,
        body: &'a Item,
        with: Option<&'a Item>,
        around: &Setting<'a>,
        templates: &mut Templates<'a, '_>,
    ) -> Read<Nested> {
        let (depth, limit) = (around.depth + 1, self.shared.limits.depth);
        if depth as u64 > limit {
            self.shared.must_stop = true;
            return Err(Problem::new(&body.span, format!("graphs are nested {depth} deep; the limit is {limit}")));
        }
        let (given, template) = match with {
            None => (Some(&[][..]), Template::empty_map()),
            Some(item) if matches!(item.tree, Tree::Map(_)) => (Some(entries(item)?), templates.value(item)?),
            Some(item) => (None, templates.whole(item, "a map")?),
        };
        let inner = Setting {
            inputs: None,
            depth,
            locals: Vec::new(),
            defaults: around.defaults.clone(),
            fail_fast: around.fail_fast,
        };
        match body.tree {
            Tree::Map(_) => {
                let inputs = given.map(|given| given.iter().map(|entry| entry.key.as_str()).collect());
                let graph = self.graph(
                    only_keys(body, keys::OF_A_GRAPH)?,
                    Setting { inputs, locals: templates.locals.clone(), ..inner },
                )?;
                Ok(Nested { graph: Arc::new(graph), with: template, inputs: None })
            }
            Tree::Text(_) => {
                let nested = self.included(body, inner, template)?;
                if let (Some(given), Some(inputs)) = (given, &nested.inputs) {
                    given.iter().try_for_each(|entry| {
                        inputs
                            .get(&entry.key)
                            .map(drop)
                            .map_err(|error| Problem::new(&entry.key_span, error.to_string()))
                    })?;
                    let is_given = |name: &String| given.iter().any(|entry| entry.key == *name);
                    if let Some((name, _)) =
                        inputs.0.iter().find(|(name, input)| input.default.is_none() && !is_given(name))
                    {
                        return Err(Problem::new(&body.span, format!("this graph needs the input `{name}`"))
                            .help("give it in `with`"));
                    }
                }
                Ok(nested)
            }
            _ => Err(expected(body, "a map with `nodes`, or the path of a file")),
        }
    }

    fn included(&mut self, path: &'a Item, setting: Setting<'static>, with: Template) -> Read<Nested> {
        let name = beside(self.shared.open_files.last().map_or("", String::as_str), self.reader.fixed(path)?);
        let problem = |message| Problem::new(&path.span, message);
        if self.shared.open_files.contains(&name) {
            return Err(problem(format!("{name} includes itself")));
        }
        let text = (self.shared.read)(&name).map_err(|cause| problem(format!("cannot read {name}: {cause}")))?;
        let shown = beside(&self.shared.main_file, &name);
        self.shared.open_files.push(name);
        let parsed = parse_file(&text, &shown, self.shared, |parser, root| {
            let (inputs, setting) = parser.file_setting(only_keys(root, keys::OF_ANY_FILE)?, setting)?;
            Ok(Nested { graph: Arc::new(parser.graph(root, setting)?), with, inputs: Some(inputs) })
        });
        self.shared.open_files.pop();
        parsed.map_err(|invalid| {
            self.shared.must_stop = true;
            self.shared.invalid_file.get_or_insert(invalid);
            problem(format!("{shown} is not valid"))
        })
    }
}

/// `path` as seen from the folder of `file`, without the steps that cancel out.
fn beside(file: &str, path: &str) -> String {
    let mut steps: Vec<&str> = if path.starts_with('/') {
        vec![""]
    } else {
        file.rsplit_once('/').map_or(Vec::new(), |(folder, _)| folder.split('/').collect())
    };
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if step != ".." || steps.pop_if(|last| !matches!(*last, "" | "." | "..")).is_none() {
            steps.push(step);
        }
    }
    steps.join("/")
}
