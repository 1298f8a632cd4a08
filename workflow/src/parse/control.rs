//! The keys that say whether, how often and beside what a node runs.

use std::time::Duration;

use super::Problem;
use super::document::{Item, Tree};
use super::reader::{Read, Reader, count, entries, only_keys, only_keys_like, optional, required};
use super::templates::Templates;
use crate::definition::{Assert, Keyed, Loop, Map, Over, Tolerance};
use crate::expression::Template;

const ROUNDS_MAX: u64 = 32;

pub fn map<'a>(node: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Option<Map>> {
    let Some(item) = node.get("map") else {
        return match ["parallel", "tolerate"].into_iter().find_map(|key| Some((key, node.get(key)?))) {
            Some((key, item)) => Err(Problem::new(&item.span, format!("`{key}` needs `map`"))),
            None => Ok(None),
        };
    };
    let over = if matches!(item.tree, Tree::Map(_)) {
        let matrix = required(only_keys(item, &["matrix"])?, "matrix")?;
        let axes: Vec<_> = entries(matrix)?
            .iter()
            .map(|axis| Ok((axis.key.clone(), templates.list(&axis.value)?)))
            .collect::<Read<_>>()?;
        if axes.is_empty() {
            return Err(Problem::new(&matrix.span, "`matrix` is empty"));
        }
        Over::Matrix(axes)
    } else {
        Over::List(templates.list(item)?)
    };
    let tolerate = optional(node, "tolerate", |item| tolerance(item, templates.reader))?.unwrap_or(Tolerance::Items(0));
    templates.locals.extend(["item", "index"]);
    Ok(Some(Map { over, parallel: optional(node, "parallel", count)?, tolerate }))
}

fn tolerance<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Tolerance> {
    let text = reader.fixed(item)?;
    let share = |percent: &str| percent.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    let tolerance = match text.strip_suffix('%') {
        Some(percent) => share(percent).map(|percent: f64| Tolerance::Share((percent * 10_000.0).round() as u64)),
        None => text.parse().ok().map(Tolerance::Items),
    };
    tolerance.ok_or_else(|| {
        Problem::new(&item.span, format!("`{text}` is neither a count nor a percentage such as \"10%\""))
    })
}

pub fn repeat<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Loop> {
    only_keys_like(item, &["state", "update", "until", "max"], r#"{state: 0, until: "${{ state > 9 }}"}"#)?;
    let state = optional(item, "state", |item| templates.value(item))?.unwrap_or(Template::Constant(().into()));
    templates.locals.extend(["state", "iteration", "result"]);
    let update = optional(item, "update", |item| templates.value(item))?;
    let until = templates.condition(required(item, "until")?)?;
    templates.locals.pop();
    Ok(Loop { state, update, until, max: optional(item, "max", count)?.unwrap_or(ROUNDS_MAX) })
}

/// `own_locals` are the names that the node's own `map` and `loop` have added.
pub fn assert<'a>(item: &'a Item, templates: &mut Templates<'a, '_>, own_locals: &[&str]) -> Read<Assert> {
    only_keys_like(item, &["that", "message"], r#"{that: "${{ inputs.n > 0 }}", message: n must be positive}"#)?;
    let used_before = std::mem::take(&mut templates.uses.locals);
    let that = templates.condition(required(item, "that")?)?;
    let message = optional(item, "message", |item| templates.text(item))?;
    let is_per_item = templates.uses.locals.iter().any(|name| own_locals.contains(name));
    templates.uses.locals.extend(used_before);
    Ok(Assert { that, message, is_per_item })
}

pub fn concurrency<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Keyed> {
    only_keys_like(item, &["key", "limit"], "{key: deploy, limit: 1}")?;
    Ok(Keyed { key: templates.text(required(item, "key")?)?, limit: optional(item, "limit", count)?.unwrap_or(1) })
}

pub fn rate<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<(Keyed, Duration)> {
    only_keys_like(item, &["key", "limit", "per"], "{key: api, limit: 10, per: 1s}")?;
    let keyed = Keyed { key: templates.text(required(item, "key")?)?, limit: count(required(item, "limit")?)? };
    Ok((keyed, templates.reader.period(required(item, "per")?)?))
}
