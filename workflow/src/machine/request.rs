//! Turns the templates of an `http` node into its request.

use minijinja::Value;

use super::evaluator::Evaluator;
use crate::definition::{Http, Node};
use crate::expression::{Type, query_values};
use crate::{Data, Failure, task};

/// Parts of the content types whose servers would misread JSON text.
const NOT_JSON: [&str; 6] = ["form", "multipart", "ndjson", "jsonl", "csv", "xml"];

impl Evaluator<'_> {
    /// Returns the body too.
    pub(super) fn request(&self, node: &Node, http: &Http) -> Result<(task::Http, Data), Failure> {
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
            timeout: node.timeout,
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
