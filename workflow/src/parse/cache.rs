//! A node's `cache`.

use super::Problem;
use super::document::Item;
use super::reader::{Read, one_or_many, only_keys_like, optional, required};
use super::templates::Templates;
use crate::definition::Cache;
use crate::selection::glob;

pub fn read<'a>(item: &'a Item, node: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Cache> {
    let reader = templates.reader;
    only_keys_like(item, &["ttl", "key", "files"], "{ttl: 1d}")?;
    let pattern = |item: &'a Item| {
        let pattern = reader.fixed(item)?;
        glob(pattern).map(|_| pattern.to_owned()).map_err(|cause| Problem::new(&item.span, cause.to_string()))
    };
    let cache = Cache {
        ttl: reader.period(required(item, "ttl")?)?,
        key: optional(item, "key", |item| templates.text(item))?,
        files: optional(item, "files", |item| one_or_many(item).iter().map(pattern).collect())?,
    };
    if cache.key.is_some() || reader.is_stored {
        return Ok(cache);
    }
    if node.get("volumes").is_some() {
        return Err(Problem::new(&item.span, "`cache` cannot tell when the content of a volume changes")
            .help("give `cache.key` a value that stands for the version of the node's `volumes`"));
    }
    if ["model", "stages"].iter().any(|kind| node.get(kind).is_some_and(|call| call.get("model").is_none())) {
        return Err(Problem::new(&item.span, "`cache` cannot tell which model a worker would choose")
            .help("name the `model`, or give `cache.key` a value that stands for it"));
    }
    Ok(cache)
}
