use minijinja::Value;

use super::kind::{Kind, Place, Row, Source};
use crate::Data;
use crate::expression::Template;
use crate::expression::{Type, query_values};
use crate::machine::{Answer, Evaluator};
use crate::network::Rule;
use crate::parse::Problem;
use crate::parse::document::{Entry, Item, Tree};
use crate::parse::reader::Read;
use crate::parse::reader::{entries, only_keys_like, optional, required};
use crate::parse::settings::secret_name;
use crate::parse::shapes;
use crate::parse::templates::Templates;
use crate::task::{self, Task};
use crate::{Failure, Node};

pub const ROW: Row = Row {
    name: "http",
    meaning: "Makes one request from a worker; a status other than 2xx fails",
    place: Place::Worker,
    keys: &["cache", "network"],
    schema,
    read,
};

#[derive(Debug)]
struct Http {
    method: Template,
    url: Template,
    query: Vec<(String, Template)>,
    /// The name, the text, and the secret that follows the text.
    headers: Vec<(String, Template, Option<String>)>,
    body: Template,
    save: Option<Template>,
    network: Option<Vec<Rule>>,
}

fn schema() -> serde_json::Value {
    let secret = shapes::object([("secret", shapes::text()), ("prefix", shapes::text())], &["secret"]);
    let texts = ["method", "url", "save"].map(|key| (key, shapes::text()));
    let others = [
        ("query", shapes::map_of(shapes::one_or_many())),
        ("headers", shapes::map_of(shapes::any_of([shapes::scalar(), secret]))),
        ("body", shapes::any()),
    ];
    shapes::object(texts.into_iter().chain(others), &["url"])
}

fn read(Source { body: item, settings, templates, .. }: Source) -> Read<Box<dyn Kind>> {
    only_keys_like(item, &["method", "url", "query", "headers", "body", "save"], "{url: https://example.com/data}")?;
    let listed = |key| optional(item, key, entries).map(Option::unwrap_or_default);
    let usual_method = if item.get("body").is_some() { "POST" } else { "GET" };
    let written = required(item, "url")?;
    let url = templates.text(written)?;
    if let Template::Constant(url) = &url {
        task::http_url(url.as_str().unwrap_or_default()).map_err(|cause| Problem::new(&written.span, cause))?;
    }
    Ok(Box::new(Http {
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
    }))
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
    let name = entry.key.clone();
    let value = &entry.value;
    if !matches!(value.tree, Tree::Map(_)) {
        return Ok((name, templates.text_or_null(value)?, None));
    }
    only_keys_like(value, &["secret", "prefix"], r#"{secret: API_KEY, prefix: "Bearer "}"#)?;
    let prefix = optional(value, "prefix", |item| templates.text(item))?.unwrap_or(Template::Text(Vec::new()));
    Ok((name, prefix, Some(secret_name(required(value, "secret")?, templates.reader)?)))
}

impl Kind for Http {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let (request, body) = evaluator.request(node, self)?;
        evaluator.task(node, Task::Http(request), body, None)
    }

    fn fingerprint(&self) -> String {
        format!("{self:?}")
    }

    fn secrets(&self) -> Vec<&str> {
        self.headers.iter().filter_map(|(_, _, secret)| secret.as_deref()).collect()
    }
}

/// Parts of the content types whose servers would misread JSON text.
const NOT_JSON: [&str; 6] = ["form", "multipart", "ndjson", "jsonl", "csv", "xml"];

impl Evaluator<'_> {
    /// Returns the body too.
    fn request(&self, node: &Node, http: &Http) -> Result<(task::Http, Data), Failure> {
        let mut url = task::http_url(&self.text("url", &http.url)?)
            .map_err(|cause| Failure::expression(cause).within("`url`"))?;
        for (name, template) in &http.query {
            for value in self.values_of("query", name, &self.value("query", template)?)? {
                url.query_pairs_mut().append_pair(name, &value);
            }
        }
        let save = http.save.as_ref().map(|name| self.text("save", name)).transpose()?;
        if let Some(name) =
            save.as_deref().filter(|name| matches!(*name, "" | "." | "..") || name.contains('/') || name.len() > 255)
        {
            return Err(Failure::expression(format!("`save` gave {name:?}, not the name of a file")));
        }
        let mut headers = Vec::new();
        for (name, template, secret) in &http.headers {
            let text = self.text_unless_null("headers", template)?.or(secret.as_ref().map(|_| String::new()));
            headers.extend(text.map(|text| task::Header { name: name.clone(), text, secret: secret.clone() }));
        }
        let body = self.body_under(&headers, self.value("body", &http.body)?)?;
        let request = task::Http {
            method: self.text("method", &http.method)?.to_uppercase(),
            url: url.into(),
            headers,
            save,
            network: http.network.clone(),
            timeout: self.timeout(node)?,
        };
        Ok((request, self.as_data("body", &body)?))
    }

    /// A string is sent as it is, so a form is made into one.
    fn body_under(&self, headers: &[task::Header], body: Value) -> Result<Value, Failure> {
        let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-type"));
        let Some(content_type) = header.map(|header| header.text.to_ascii_lowercase()) else { return Ok(body) };
        match Type::of(&body) {
            Type::Map if content_type.contains("x-www-form-urlencoded") => self.form(&body).map(Value::from),
            found @ (Type::Map | Type::List) if NOT_JSON.iter().any(|name| content_type.contains(name)) => {
                Err(Failure::expression(format!(
                    "`body` gave {found}, which cannot be sent as {content_type}; give a string, as `| tojson` makes"
                )))
            }
            _ => Ok(body),
        }
    }

    fn form(&self, fields: &Value) -> Result<String, Failure> {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        for key in fields.try_iter().into_iter().flatten() {
            let name = self.as_text("body", &key)?;
            for value in self.values_of("body", &name, &fields.get_item(&key).unwrap_or_default())? {
                form.append_pair(&name, &value);
            }
        }
        Ok(form.finish())
    }

    fn values_of(&self, key: &str, name: &str, value: &Value) -> Result<Vec<String>, Failure> {
        let values = query_values(name, value).map_err(|cause| Failure::expression(format!("`{key}`: {cause}")))?;
        values.iter().map(|value| self.as_text(key, value)).collect()
    }
}
