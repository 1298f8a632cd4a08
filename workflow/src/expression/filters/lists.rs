//! The filters that look at each item of a list.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{State, Value};

use crate::expression::arguments::Arguments;
use crate::expression::budget::charge_bytes;
use crate::expression::compare::Key;
use crate::expression::operators::{Arithmetic, attribute};
use crate::expression::predicates;
use crate::expression::types::{Result, Type, boolean, items, number, refusal, spelled_out, text};

const LIST: &[Type] = &[Type::List];
/// A map stands for its keys.
const LIST_OR_MAP: &[Type] = &[Type::List, Type::Map];

/// The item itself, or its attribute if one is named.
fn picked(item: &Value, path: &Option<Value>) -> Result<Value> {
    path.as_ref().map_or_else(|| Ok(item.clone()), |path| attribute(item, path))
}

pub fn join(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let separator = arguments.next("d").unwrap_or_else(|| "".into());
    let separator = text("join", &separator)?;
    let path = arguments.next("attribute");
    let items = items(state, "join", LIST_OR_MAP, value)?;
    charge_bytes(state, separator.len().saturating_mul(items.len()))?;
    let texts = items.iter().map(|item| spelled_out(state, &picked(item, &path)?));
    Ok(texts.collect::<Result<Vec<_>>>()?.join(separator).into())
}

pub fn sum(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let path = arguments.next("attribute");
    let start = arguments.next("start").unwrap_or_else(|| 0.into());
    let terms = items(state, "sum", LIST, value)?.into_iter().map(|item| picked(&item, &path));
    if Type::of(&start) == Type::List {
        let mut all = items(state, "sum", LIST, &start)?;
        for term in terms {
            all.extend(items(state, "sum", LIST, &term?)?);
        }
        return Ok(all.into());
    }
    let mut total = number("sum", &start)?;
    for term in terms {
        total = Arithmetic::Add.compute(total, number("sum", &term?)?)?;
    }
    Ok(total.into())
}

/// An item, with its position and what it is compared by.
struct Keyed {
    key: Key,
    position: usize,
    item: Value,
}

fn keyed(
    state: &State,
    what: &str,
    items: Vec<Value>,
    is_case_sensitive: bool,
    key_of: impl Fn(&Value) -> Result<Value>,
) -> Result<Vec<Keyed>> {
    let with_key = |(position, item)| {
        let key = Key::of(state, what, &key_of(&item)?, !is_case_sensitive)?;
        Ok(Keyed { key, position, item })
    };
    items.into_iter().enumerate().map(with_key).collect()
}

/// Stable. Items of one type end up side by side, so a look at each pair of neighbours finds any two that differ in it.
fn sort_keyed(state: &State, items: &mut [Keyed], is_reversed: bool) -> Result<()> {
    state.consume_fuel(items.len() as u64 * u64::from(items.len().max(1).ilog2()) / 8)?;
    items.sort_by(|left, right| {
        let order = left.key.against(&right.key).order;
        if is_reversed { order.reverse() } else { order }
    });
    Ok(())
}

fn ordered(state: &State, what: &str, mut items: Vec<Keyed>, is_reversed: bool) -> Result<Value> {
    sort_keyed(state, &mut items, is_reversed)?;
    for pair in items.windows(2) {
        pair[0].key.against(&pair[1].key).ordering(what)?;
    }
    Ok(items.into_iter().map(|keyed| keyed.item).collect())
}

/// The sets of equal items, in the order of their keys.
fn grouped(state: &State, what: &str, mut items: Vec<Keyed>) -> Result<Vec<Vec<Keyed>>> {
    sort_keyed(state, &mut items, false)?;
    let mut groups: Vec<Vec<Keyed>> = Vec::new();
    for item in items {
        match groups.last_mut() {
            Some(group) if group[0].key.against(&item.key).is_equal(what)? => group.push(item),
            _ => groups.push(vec![item]),
        }
    }
    Ok(groups)
}

pub fn extreme(state: &State, name: &str, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let is_case_sensitive = arguments.flag("case_sensitive")?;
    let path = arguments.next("attribute");
    let mut best: Option<Keyed> = None;
    let items = items(state, name, LIST, value)?;
    for item in keyed(state, name, items, is_case_sensitive, |item| picked(item, &path))? {
        let order = best.as_ref().map(|best| item.key.against(&best.key).ordering(name)).transpose()?;
        if order.is_none_or(|order| if name == "min" { order.is_lt() } else { order.is_gt() }) {
            best = Some(item);
        }
    }
    Ok(best.map(|best| best.item).unwrap_or_default())
}

pub fn sort(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let is_reversed = arguments.flag("reverse")?;
    let is_case_sensitive = arguments.flag("case_sensitive")?;
    let path = arguments.next("attribute");
    let key_of = |item: &Value| match path.as_ref().and_then(Value::as_str).filter(|paths| paths.contains(',')) {
        Some(paths) => paths.split(',').map(|path| attribute(item, &path.trim().into())).collect(),
        None => picked(item, &path),
    };
    let items = items(state, "sort", LIST_OR_MAP, value)?;
    ordered(state, "sort", keyed(state, "sort", items, is_case_sensitive, key_of)?, is_reversed)
}

pub fn dictsort(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let is_case_sensitive = arguments.flag("case_sensitive")?;
    let part = match arguments.next("by").as_ref().map(|by| text("dictsort", by)).transpose()? {
        None | Some("key") => 0,
        Some("value") => 1,
        Some(_) => return Err(refusal("`dictsort` sorts by 'key' or by 'value'")),
    };
    let is_reversed = arguments.flag("reverse")?;
    let pair = |name: Value| Ok(vec![name.clone(), value.get_item(&name)?].into());
    let pairs = items(state, "dictsort", &[Type::Map], value)?.into_iter().map(pair).collect::<Result<_>>()?;
    let pairs = keyed(state, "dictsort", pairs, is_case_sensitive, |pair| pair.get_item_by_index(part))?;
    ordered(state, "dictsort", pairs, is_reversed)
}

pub fn unique(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let is_case_sensitive = arguments.flag("case_sensitive")?;
    let path = arguments.next("attribute");
    let items = items(state, "unique", LIST_OR_MAP, value)?;
    let groups =
        grouped(state, "unique", keyed(state, "unique", items, is_case_sensitive, |item| picked(item, &path))?)?;
    let mut firsts: Vec<Keyed> = groups.into_iter().filter_map(|group| group.into_iter().next()).collect();
    firsts.sort_by_key(|first| first.position);
    Ok(firsts.into_iter().map(|first| first.item).collect())
}

/// A pair, whose halves also have the names that Jinja gives them.
#[derive(Debug)]
pub struct Group([Value; 2]);

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let position = ["grouper", "list"].iter().position(|name| key.as_str() == Some(name));
        self.0.get(position.or_else(|| key.as_usize())?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}

pub fn groupby(state: &State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let path = arguments.required("groupby", "attribute")?;
    let fallback = arguments.next("default");
    let is_case_sensitive = arguments.flag("case_sensitive")?;
    let key_of = |item: &Value| attribute(item, &path).map(|found| or_fallback(found, &fallback));
    let items = keyed(state, "groupby", items(state, "groupby", LIST, value)?, is_case_sensitive, key_of)?;
    let group = |members: Vec<Keyed>| {
        let grouper = key_of(&members[0].item)?;
        Ok(Value::from_object(Group([grouper, members.into_iter().map(|member| member.item).collect()])))
    };
    grouped(state, "groupby", items)?.into_iter().map(group).collect()
}

fn or_fallback(found: Value, fallback: &Option<Value>) -> Value {
    fallback.clone().filter(|_| found.is_undefined()).unwrap_or(found)
}

/// All four of `select`, `reject`, `selectattr` and `rejectattr`.
pub fn select(state: &mut State, name: &str, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let path = name.ends_with("attr").then(|| arguments.required(name, "attribute")).transpose()?;
    let test = arguments.positional.pop_front();
    let test = test.as_ref().map(|test| text(name, test)).transpose()?;
    let rest = std::mem::take(arguments);
    let mut kept = Vec::new();
    for item in items(state, name, LIST_OR_MAP, value)? {
        let tested = picked(&item, &path)?;
        let passes = match test {
            Some(test) => predicates::holds(state, test, &tested, rest.clone())?,
            None if tested.is_undefined() => boolean(name, &tested)?,
            None => boolean(name, &tested).map_err(|_| {
                let found = Type::of(&tested);
                refusal(format!("`{name}` needs a boolean, and got {found}; name a test, such as 'none' or 'ne'"))
            })?,
        };
        if passes == name.starts_with("select") {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

pub fn map(state: &mut State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let items = items(state, "map", LIST_OR_MAP, value)?;
    let Some(filter) = arguments.positional.pop_front() else {
        let path = arguments.required("map", "attribute")?;
        let fallback = arguments.named("default");
        return items.iter().map(|item| attribute(item, &path).map(|found| or_fallback(found, &fallback))).collect();
    };
    let filter = text("map", &filter)?;
    let rest = std::mem::take(arguments);
    items.iter().map(|item| super::apply(state, filter, item, rest.clone())).collect()
}
