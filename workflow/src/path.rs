//! The paths that name work in a run: `load`, `count[17]` for an item or a round, `outer.inner` in a nested graph, and
//! `agent.sp1` for a sub-agent. The run itself has the empty path. No other code takes a path apart.

use std::sync::Arc;

const SEPARATORS: [char; 2] = ['[', '.'];

pub fn is_nested(path: &str) -> bool {
    path.contains(SEPARATORS)
}

/// The path of what holds this work.
pub fn parent(path: &str) -> &str {
    &path[..path.rfind(SEPARATORS).unwrap_or(0)]
}

/// The paths of all that holds this work but the run, outermost first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices(SEPARATORS).map(|(at, _)| &path[..at])
}

/// Those of its ancestors that are maps or loops.
pub fn maps_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('[').map(|(at, _)| &path[..at])
}

/// The id of the top-level node that it lies in.
pub fn top(path: &str) -> &str {
    path.split(SEPARATORS).next().unwrap_or_default()
}

/// At any depth.
pub fn is_inside(path: &str, holder: &str) -> bool {
    path.strip_prefix(holder).is_some_and(|rest| rest.starts_with(SEPARATORS))
}

/// Each path inside this work begins with one of these.
pub fn beginnings_inside(holder: &str) -> [String; 2] {
    SEPARATORS.map(|separator| format!("{holder}{separator}"))
}

/// `None` unless the path names an item or a round.
pub fn map_of_item(path: &str) -> Option<&str> {
    path.ends_with(']').then(|| parent(path))
}

/// The number of the item or round that the path names.
pub fn index_of(path: &str) -> Option<u64> {
    path.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()
}

pub fn of_item(map: &str, index: u64) -> String {
    format!("{map}[{index}]")
}

/// `graph` is empty for the run's own.
pub fn of_node(graph: &str, id: &str) -> String {
    if graph.is_empty() { id.to_owned() } else { format!("{graph}.{id}") }
}

/// Those of the nodes that lead to it, outermost first.
pub fn node_ids(path: &str) -> impl Iterator<Item = &str> {
    path.split('.').map(top)
}

/// Those of the items and rounds that lead to it, outermost first.
pub fn indices(path: &str) -> impl Iterator<Item = &str> {
    path.split('[').skip(1).filter_map(|rest| rest.split(']').next())
}

/// `count[]` for `count[17]`.
pub fn without_indices(path: &str) -> String {
    let parts = path.split('[').map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
    parts.collect::<Vec<_>>().join("[")
}

/// Where its files are among the run's artifacts.
pub fn folder_of(path: &str) -> String {
    path.replace(']', "").replace(SEPARATORS, "/")
}

pub fn of_subagent(task: &str, number: u32) -> Arc<str> {
    format!("{task}.sp{number}").into()
}

/// The task's path and the sub-agent's number, if the path has that form.
pub fn split_subagent(path: &str) -> Option<(&str, u32)> {
    let (task, number) = path.rsplit_once(".sp")?;
    Some((task, number.parse().ok()?))
}

/// The path of the work that the message of a graph's failure begins with, if it names any.
pub fn blamed_in(message: &str) -> Option<&str> {
    let is_of_a_path = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.[]".contains(&byte);
    message.split_once(": ").map(|(path, _)| path).filter(|path| path.bytes().all(is_of_a_path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_comes_apart() {
        let path = "outer[2].count[17]";
        assert_eq!((parent(path), top(path), map_of_item(path)), ("outer[2].count", "outer", Some("outer[2].count")));
        assert_eq!(node_ids(path).chain(indices(path)).collect::<Vec<_>>(), ["outer", "count", "2", "17"]);
        assert_eq!([folder_of(path), without_indices(path)], ["outer/2/count/17", "outer[].count[]"]);
        assert!(is_inside(path, "outer") && !is_inside(path, "out") && !is_inside(path, path));
        assert_eq!(split_subagent(&of_subagent("a[1]", 3)), Some(("a[1]", 3)));
    }
}
