//! Compiles the values that may hold expressions, and checks each name in them against what that place can see.

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexSet;
use minijinja::Value;
use minijinja::value::Serde;

use super::document::{Item, Tree};
use super::reader::{Read, Reader, expected};
use super::{Problem, suggest};
use crate::choice::ATTEMPT;
use crate::expression::{self, Expression, Mention, OPEN, Piece, Template, Uses};

/// Longer ones nest deeply enough to endanger the stack, and belong in a program.
const EXPRESSION_BYTES_MAX: usize = 4096;
const RESULT_KEYS: [&str; 3] = ["output", "status", "error"];
pub const RUN_KEYS: [&str; 4] = ["id", "name", "scheduled_at", "scheduled_date"];
const RUN_KEYS_AT_THE_END: [&str; 2] = ["status", "errors"];

pub struct Templates<'a, 's> {
    pub reader: Reader<'a>,
    /// `None` where they are known only when the run is under way.
    pub inputs: Option<&'s IndexSet<&'a str>>,
    /// Of the graph, from 0.
    pub depth: usize,
    pub nodes: &'s IndexSet<&'a str>,
    pub needs: BTreeSet<usize>,
    /// So many of the first nodes are seen without being needed, as from `finally` and `outputs`.
    pub all_before: usize,
    pub is_final: bool,
    /// Such as `item` and `index`.
    pub locals: Vec<&'static str>,
    pub uses: Uses,
}

impl<'a> Templates<'a, '_> {
    /// Any JSON value.
    pub fn value(&mut self, item: &'a Item) -> Read<Template> {
        Ok(match &item.tree {
            Tree::Text(_) => self.text(item)?,
            Tree::List(items) => Template::List(items.iter().map(|item| self.value(item)).collect::<Read<_>>()?),
            Tree::Map(entries) => Template::Map(
                entries
                    .iter()
                    .map(|entry| Ok((entry.key.as_str().into(), self.value(&entry.value)?)))
                    .collect::<Read<_>>()?,
            ),
            Tree::Number(number) => Template::Constant(self.reader.spelled_number(item, number)?),
            _ => Template::Constant(Value::from(Serde(self.reader.json(item)?))),
        })
    }

    /// The same, but that in a map, the entries of these names become text whatever their expressions give.
    pub fn value_with_texts(&mut self, item: &'a Item, names: &[&str]) -> Read<Template> {
        let mut template = self.value(item)?;
        if let Template::Map(entries) = &mut template {
            for (key, entry) in entries {
                if let (Template::Whole(expression), Some(name)) = (&mut *entry, key.as_str())
                    && names.contains(&name)
                {
                    expression.make_text();
                }
            }
        }
        Ok(template)
    }

    /// The same as [`Templates::text`], but that null stays null.
    pub fn text_or_null(&mut self, item: &'a Item) -> Read<Template> {
        match item.tree {
            Tree::Null => self.reader.written(item).map(|_| Template::Constant(().into())),
            _ => self.text(item),
        }
    }

    /// A scalar as it was written, apart from its expressions.
    pub fn text(&mut self, item: &'a Item) -> Read<Template> {
        let unclosed = || Problem::new(&item.span, "an expression opens with `${{` and is not closed with `}}`");
        let mut parts = Vec::new();
        let written = self.reader.written(item)?;
        let pieces = match expression::split(written.trim()) {
            Some(alone) if matches!(alone[..], [Piece::Expression(_)]) && !self.reader.is_quoted(item) => alone,
            _ => expression::split(written).ok_or_else(unclosed)?,
        };
        for piece in pieces {
            parts.push(match piece {
                Piece::Text(text) => Template::Constant(text.into()),
                Piece::Expression(source) => {
                    Template::Whole(Box::new(self.expression(source).map_err(|mut problem| {
                        problem.span = self.locate(item, source);
                        problem
                    })?))
                }
            });
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Template::Text(parts) })
    }

    /// One expression and nothing else, around which a YAML block may leave white space.
    pub fn whole(&mut self, item: &'a Item, what: &str) -> Read<Template> {
        let is_blank = |part: &Template| matches!(part, Template::Constant(text) if text.as_str().is_some_and(|text| text.trim().is_empty()));
        let mut parts = match self.value(item)? {
            Template::Text(parts) => parts,
            single => vec![single],
        };
        parts.retain(|part| !is_blank(part));
        match (parts.pop(), parts.is_empty()) {
            (Some(whole @ Template::Whole(_)), true) => Ok(whole),
            _ => Err(expected(item, &format!("{what} or one whole `${{{{ ... }}}}` expression"))),
        }
    }

    pub fn condition(&mut self, item: &'a Item) -> Read<Template> {
        if matches!(item.tree, Tree::Bool(_)) { self.value(item) } else { self.whole(item, "true, false") }
    }

    pub fn list(&mut self, item: &'a Item) -> Read<Template> {
        if matches!(item.tree, Tree::List(_)) { self.value(item) } else { self.whole(item, "a list") }
    }

    /// A list of texts, or one expression that gives such a list.
    pub fn arguments(&mut self, item: &'a Item, help: &str) -> Read<Template> {
        match &item.tree {
            Tree::List(items) => Ok(Template::List(items.iter().map(|item| self.text(item)).collect::<Read<_>>()?)),
            Tree::Text(text) if text.trim_start().starts_with(OPEN) => self.whole(item, "a list"),
            _ => Err(expected(item, "a list").help(help)),
        }
    }

    /// Where `part` of a scalar stands in the file; the scalar's own place if escapes or folding hide it.
    pub fn locate(&self, item: &Item, part: &str) -> Range<usize> {
        let within = self.reader.source.get(item.span.clone()).and_then(|text| text.find(part));
        within.map_or(item.span.clone(), |at| item.span.start + at..item.span.start + at + part.len())
    }

    fn expression(&mut self, source: &str) -> Read<Expression> {
        if source.len() > EXPRESSION_BYTES_MAX {
            return Err(unplaced(format!(
                "the expression is {} bytes; the limit is {EXPRESSION_BYTES_MAX} bytes",
                source.len()
            )));
        }
        let compiled = Expression::compile(source).map_err(unplaced)?;
        for mention in expression::mentions(source).into_iter().rev() {
            match mention {
                Mention::Path(path) => self.check_path(&path.iter().map(String::as_str).collect::<Vec<_>>())?,
                Mention::Filter(name) if !expression::is_filter(&name) => {
                    return Err(unplaced(format!("unknown filter `{name}`")));
                }
                Mention::Test(name) if !expression::is_test(&name) => {
                    return Err(unplaced(format!("unknown test `{name}`")));
                }
                _ => {}
            }
        }
        Ok(compiled)
    }

    fn check_path(&mut self, path: &[&str]) -> Read<()> {
        match *path {
            ["inputs", ref keys @ ..] => {
                self.uses.inputs.insert(self.depth);
                match (self.inputs, keys.first()) {
                    (Some(known), Some(name)) if !known.contains(name) => {
                        let problem = unknown("input", "inputs", name, known);
                        Err(if self.depth > 0 && known.is_empty() {
                            problem.help("a graph's inputs are its `with`")
                        } else {
                            problem
                        })
                    }
                    _ => Ok(()),
                }
            }
            ["nodes"] => {
                let seen: Vec<usize> = (0..self.all_before).chain(self.needs.iter().copied()).collect();
                self.uses.nodes.extend(&seen);
                self.uses.outputs.extend(seen);
                Ok(())
            }
            ["nodes", id, ref keys @ ..] => self.check_node(id, keys.first().copied()),
            ["run", key, ..] if RUN_KEYS_AT_THE_END.contains(&key) => {
                if self.is_final {
                    Ok(())
                } else {
                    Err(unplaced(format!("`run.{key}` is known only in `finally`")))
                }
            }
            ["run", key, ..] if !RUN_KEYS.contains(&key) => {
                Err(unplaced(format!("`run` has no `{key}`")).help(suggest(key, RUN_KEYS)))
            }
            ["run", ..] | [] => Ok(()),
            [name, ..] if self.locals.contains(&name) => {
                self.uses.locals.extend(self.locals.iter().find(|local| **local == name));
                Ok(())
            }
            [name, ..] if expression::is_global(name) => Ok(()),
            [name @ ("state" | "iteration" | "result"), ..] => Err(unplaced(format!("`{name}` is not known here"))
                .help(
                    "a node with `loop` sees `state` and `iteration`, and its `update` and `until` also see `result`",
                )),
            [ATTEMPT, ..] => Err(unplaced(format!("`{ATTEMPT}` is not known here"))
                .help("it exists in `queue`, `resources`, `timeout`, `retry` and `image`")),
            [name @ ("item" | "index"), ..] => Err(unplaced(format!("`{name}` is not known here"))
                .help("it exists in a node with `map`, but not in its `when` or `map`")),
            [name, ..] => {
                let known = ["inputs", "nodes", "run"].into_iter().chain(self.locals.iter().copied());
                Err(unplaced(format!("unknown name `{name}`")).help(suggest(name, known)))
            }
        }
    }

    fn check_node(&mut self, id: &str, key: Option<&str>) -> Read<()> {
        let index = self.nodes.get_index_of(id).ok_or_else(|| unknown("node", "nodes", id, self.nodes))?;
        if index >= self.all_before && !self.needs.contains(&index) {
            return Err(unplaced(format!("this node reads `{id}` but does not need it"))
                .help(format!("add `{id}` to its `needs`")));
        }
        if let Some(key) = key.filter(|key| !RESULT_KEYS.contains(key)) {
            return Err(unplaced(format!("a node has no `{key}`")).help(suggest(key, RESULT_KEYS)));
        }
        self.uses.nodes.insert(index);
        if matches!(key, None | Some("output")) {
            self.uses.outputs.insert(index);
        }
        Ok(())
    }
}

fn unplaced(message: String) -> Problem {
    Problem::new(&(0..0), message)
}

fn unknown(what: &str, holder: &str, name: &str, known: &IndexSet<&str>) -> Problem {
    let hyphenated = known.iter().find(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with('-')));
    unplaced(format!("unknown {what} `{name}`")).help(match hyphenated {
        Some(meant) => format!("`-` subtracts; write {holder}['{meant}']"),
        None => suggest(name, known.iter().copied()),
    })
}
