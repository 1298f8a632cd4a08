//! An `http` node.

use super::Problem;
use super::document::{Entry, Item, Tree};
use super::reader::{Read, entries, only_keys_like, optional, required};
use super::settings::{Settings, secret_name};
use super::templates::Templates;
use crate::definition::Http;
use crate::expression::Template;

pub fn read<'a>(item: &'a Item, settings: &Settings, templates: &mut Templates<'a, '_>) -> Read<Http> {
    only_keys_like(item, &["method", "url", "query", "headers", "body", "save"], "{url: https://example.com/data}")?;
    let listed = |key| optional(item, key, entries).map(Option::unwrap_or_default);
    let usual_method = if item.get("body").is_some() { "POST" } else { "GET" };
    let written = required(item, "url")?;
    let url = templates.text(written)?;
    if let Template::Constant(url) = &url {
        crate::task::http_url(url.as_str().unwrap_or_default()).map_err(|cause| Problem::new(&written.span, cause))?;
    }
    Ok(Http {
        method: optional(item, "method", |item| templates.text(item))?
            .unwrap_or(Template::Constant(usual_method.into())),
        url,
        query: listed("query")?
            .iter()
            .map(|entry| Ok((entry.key.clone(), query_value(&entry.value, templates)?)))
            .collect::<Read<_>>()?,
        headers: listed("headers")?.iter().map(|entry| header(entry, templates)).collect::<Read<_>>()?,
        body: optional(item, "body", |item| templates.value(item))?.unwrap_or(Template::Constant(().into())),
        save: optional(item, "save", |item| templates.text(item))?,
        network: settings.network.clone(),
    })
}

fn query_value<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Template> {
    match &item.tree {
        Tree::List(items) => {
            items.iter().map(|item| templates.text_or_null(item)).collect::<Read<_>>().map(Template::List)
        }
        _ => templates.text_or_null(item),
    }
}

fn header<'a>(entry: &'a Entry, templates: &mut Templates<'a, '_>) -> Read<(String, Template, Option<String>)> {
    let (name, value) = (entry.key.clone(), &entry.value);
    if !matches!(value.tree, Tree::Map(_)) {
        return Ok((name, templates.text_or_null(value)?, None));
    }
    only_keys_like(value, &["secret", "prefix"], r#"{secret: API_KEY, prefix: "Bearer "}"#)?;
    let prefix = optional(value, "prefix", |item| templates.text(item))?.unwrap_or(Template::Text(Vec::new()));
    Ok((name, prefix, Some(secret_name(required(value, "secret")?, templates.reader)?)))
}
