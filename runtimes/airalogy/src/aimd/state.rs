//! The records of a run: references into them, conditions on them, and writes to them.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value, json};

use super::javascript;

const SECTIONS: [&str; 5] = ["check", "quiz", "step", "var", "workflow"];
/// JSON parsers stop at 128, and the result wraps each value in some levels of its own.
const DEPTH_MAX: usize = 100;
const PATH: &str = r"\$\{([A-Za-z]\w*(?:\.[A-Za-z]\w*)+)\}";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a sound pattern")
}

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(PATH));
static WHOLE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^{PATH}$")));
static CONDITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\$\{[^}]+\})(?:[\s\xA0\x{3000}]*(==|!=|>=|<=|>|<)\s*(.+))?$"));

/// The error is the run's `message`.
pub type Step<T> = Result<T, String>;

/// As airalogy-engine's `isAimdWorkflowReference`, which is stricter than a run is.
pub fn is_reference(text: &str) -> bool {
    whole_reference(text).is_some_and(|path| {
        path.split_once('.').is_some_and(|(_, rest)| rest.contains('.') || ["status", "iteration"].contains(&rest))
    })
}

fn whole_reference(text: &str) -> Option<&str> {
    Some(WHOLE_REFERENCE.captures(text.trim())?.get(1)?.as_str())
}

pub struct State {
    pub records: Map<String, Value>,
    pub transition_outputs: Map<String, Value>,
    pub node_iterations: Map<String, Value>,
    /// Values can double with each pass, so all that a run makes is counted against this many bytes.
    pub limit: u64,
    pub spent: Cell<u64>,
}

impl State {
    /// Counts a value that stands `depth` levels down.
    pub fn spend(&self, value: &Value, depth: usize) -> Step<()> {
        if depth > DEPTH_MAX {
            return Err(format!("a value of the workflow nests more than {DEPTH_MAX} levels deep"));
        }
        let own = match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().try_for_each(|item| self.spend(item, depth + 1)).map(|()| 0)?,
            Value::Object(map) => {
                map.iter().map(|(key, item)| self.spend(item, depth + 1).map(|()| key.len())).sum::<Step<usize>>()?
            }
            _ => 0,
        };
        self.spent.set(self.spent.get() + own as u64 + 4);
        if self.spent.get() > self.limit {
            return Err(format!("the workflow has made over {} bytes of values, which is the limit", self.limit));
        }
        Ok(())
    }

    /// Lists and maps are not searched for references.
    pub fn resolve(&self, value: &Value, depth: usize) -> Step<Value> {
        let counted = |value: Cow<Value>| self.spend(&value, depth).map(|()| value.into_owned());
        let Value::String(text) = value else { return counted(Cow::Borrowed(value)) };
        if let Some(path) = whole_reference(text) {
            return counted(self.look_up(path)?);
        }
        self.spend(value, depth)?;
        let mut filled = String::new();
        let mut from = 0;
        for found in REFERENCE.find_iter(text) {
            let part = self.look_up(&text[found.start() + 2..found.end() - 1])?;
            self.spend(&part, 0)?;
            filled.extend([&text[from..found.start()], &javascript::text(&part)]);
            from = found.end();
        }
        Ok((filled + &text[from..]).into())
    }

    fn look_up(&self, reference: &str) -> Step<Cow<'_, Value>> {
        let steps: Vec<&str> = reference.split('.').collect();
        let record = |node: &str| match self.records.get(node) {
            Some(record @ Value::Object(_)) => Ok(record),
            Some(_) => Err(format!("Record for node {node} must be a mapping/object")),
            None => Err(format!("Record not available for node: {node}")),
        };
        let (start, path) = match steps[..] {
            [transition, "outputs", ref path @ ..] => {
                let missing = || format!("Transition output not available: {transition}.outputs");
                (self.transition_outputs.get(transition).ok_or_else(missing)?, path)
            }
            [node, "iteration"] => return Ok(Cow::Owned(self.iteration(node).into())),
            [node, "status"] => {
                let record = self.records.get(node).map_or_else(|| record(node), Ok)?;
                return Ok(Cow::Borrowed(record.get("status").unwrap_or(&record["metadata"]["status"])));
            }
            [node, first, ..] => {
                let record = record(node)?;
                let is_section = SECTIONS.contains(&first) && record["data"].get(first).is_some();
                (if is_section { &record["data"] } else { record }, &steps[1..])
            }
            _ => return Err(format!("Cannot resolve {reference}")),
        };
        let missing = |step| format!("Cannot resolve {reference}: missing {step}");
        path.iter().try_fold(start, |value, step| value.get(step).ok_or_else(|| missing(step))).map(Cow::Borrowed)
    }

    pub fn iteration(&self, node: &str) -> i64 {
        self.node_iterations.get(node).and_then(Value::as_f64).unwrap_or(0.0) as i64
    }

    pub fn holds(&self, condition: &str) -> Step<bool> {
        let parts = CONDITION.captures(condition);
        let parts = parts.ok_or_else(|| format!("Unsupported workflow condition: {condition}"))?;
        // What only looks like a reference is text.
        let left = whole_reference(&parts[1]).map_or(Ok(Cow::Owned(parts[1].into())), |path| self.look_up(path))?;
        let Some(right) = parts.get(3) else { return Ok(javascript::is_true(&left)) };
        let right = literal(self.resolve(&right.as_str().into(), 0)?);
        let order = || javascript::order(&left, &right);
        Ok(match &parts[2] {
            "==" => javascript::is_same(&left, &right),
            "!=" => !javascript::is_same(&left, &right),
            ">=" => order().is_some_and(Ordering::is_ge),
            "<=" => order().is_some_and(Ordering::is_le),
            ">" => order().is_some_and(Ordering::is_gt),
            _ => order().is_some_and(Ordering::is_lt),
        })
    }

    /// The values see the target's old record, which stays as it is if any fails. Returns what was written.
    pub fn assign(&mut self, target: &str, fields: &Map<String, Value>) -> Step<Map<String, Value>> {
        let mut record = match self.records.get(target) {
            None => json!({"data": SECTIONS.into_iter().map(|section| (section, json!({}))).collect::<Value>()}),
            Some(record @ Value::Object(_)) => record.clone(),
            Some(_) => return Err(format!("Record for target node {target} must be a mapping/object")),
        };
        let mut written = Map::new();
        for (path, value) in fields {
            let value = self.resolve(value, path.split('.').count() + 1)?;
            write(&mut record, path, value.clone())?;
            written.insert(path.clone(), value);
        }
        self.records.insert(target.to_owned(), record);
        Ok(written)
    }
}

/// The right side of a comparison.
fn literal(value: Value) -> Value {
    let Some(text) = value.as_str().filter(|text| whole_reference(text).is_none()).map(str::trim) else { return value };
    let word = ["true", "false", "null"].into_iter().find(|word| word.eq_ignore_ascii_case(text));
    serde_json::from_str(word.unwrap_or(text)).unwrap_or_else(|_| text.into())
}

fn write(record: &mut Value, path: &str, value: Value) -> Step<()> {
    fn level<'a>(holder: &'a mut Value, key: &str) -> Option<&'a mut Value> {
        Some(holder.as_object_mut()?.entry(key).or_insert_with(|| json!({}))).filter(|inner| inner.is_object())
    }
    let (levels, last) = path.rsplit_once('.').unwrap_or_default();
    let mut holder = record;
    if levels.split('.').next().is_some_and(|first| SECTIONS.contains(&first)) {
        holder = level(holder, "data").ok_or("record.data must be a mapping/object")?;
    }
    for step in levels.split('.') {
        holder = level(holder, step).ok_or_else(|| format!("Cannot assign {path} through non-object field {step}"))?;
    }
    holder[last] = value;
    Ok(())
}
