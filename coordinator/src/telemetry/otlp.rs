//! Where and how traces are sent, by the variables of OpenTelemetry's specification for OTLP exporters.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::{Error, Result};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";

/// It has no `Debug`, as the headers and the URL may hold credentials.
pub struct Otlp {
    pub(super) url: Url,
    pub(super) protocol: Protocol,
    pub(super) headers: HeaderMap,
    pub(super) service: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

struct Setting {
    name: String,
    value: String,
}

impl Otlp {
    /// `None` if no receiver is named. `flag` comes before the variables, and turns traces off if it is empty.
    pub fn from_environment(flag: Option<&str>) -> Result<Option<Self>> {
        Self::read(flag, |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn read(flag: Option<&str>, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let setting = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then(|| Setting { name: name.to_owned(), value })
        };
        let for_traces = |option: &str| {
            let own = setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"));
            own.or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{option}")))
        };
        let flag = flag.map(|url| Setting { name: "--otlp".to_owned(), value: url.to_owned() });
        let endpoint = flag.or_else(|| setting(TRACES_ENDPOINT)).or_else(|| setting(ENDPOINT));
        let Some(endpoint) = endpoint.filter(|endpoint| !endpoint.value.is_empty()) else { return Ok(None) };
        let protocol = for_traces("PROTOCOL").map_or(Ok(Protocol::HttpProtobuf), protocol)?;
        Ok(Some(Self {
            url: url(endpoint, protocol)?,
            protocol,
            headers: for_traces("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            service: setting("OTEL_SERVICE_NAME").map_or_else(|| "droveway".to_owned(), |name| name.value),
        }))
    }
}

fn protocol(Setting { name, value }: Setting) -> Result<Protocol> {
    match value.to_ascii_lowercase().as_str() {
        "grpc" => Ok(Protocol::Grpc),
        "http/protobuf" => Ok(Protocol::HttpProtobuf),
        "http/json" => Ok(Protocol::HttpJson),
        _ => Err(Error::Invalid(format!("{name} is {value:?}; it must be grpc, http/protobuf or http/json"))),
    }
}

fn url(Setting { name, value }: Setting, protocol: Protocol) -> Result<Url> {
    let port = if protocol == Protocol::Grpc { 4317 } else { 4318 };
    let url = Url::parse(&value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| Error::Invalid(format!("{name} must be a URL such as http://HOST:{port}")))?;
    if protocol != Protocol::Grpc && name != TRACES_ENDPOINT {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

/// A refusal quotes nothing: in an entry that is malformed, any part may be the secret.
fn headers(Setting { name, value }: Setting) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (entry, number) in value.split(',').zip(1..).filter(|(entry, _)| !entry.trim().is_empty()) {
        let malformed = || Error::Invalid(format!("entry {number} of {name} is not a header in the form NAME=VALUE"));
        let (key, value) = header(entry).ok_or_else(malformed)?;
        headers.try_append(key, value).map_err(|_| Error::Invalid(format!("{name} has too many headers")))?;
    }
    Ok(headers)
}

fn header(entry: &str) -> Option<(HeaderName, HeaderValue)> {
    let (key, value) = entry.split_once('=')?;
    let decoded: Vec<u8> = percent_decode_str(value.trim()).collect();
    let mut value = HeaderValue::from_bytes(&decoded).ok()?;
    value.set_sensitive(true);
    Some((key.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names lack their common beginning.
    fn read(flag: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<Otlp>> {
        Otlp::read(flag, |name| {
            let name = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
            variables.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn the_most_specific_endpoint_counts_and_only_a_base_gets_a_path() {
        let url = |flag, variables: &[_]| read(flag, variables).unwrap().map(|otlp| otlp.url.to_string());
        let base = ("ENDPOINT", "http://base:4318/mine/");
        let own = ("TRACES_ENDPOINT", "https://own");
        assert_eq!(url(None, &[base]).unwrap(), "http://base:4318/mine/v1/traces");
        assert_eq!(url(None, &[base, ("TRACES_ENDPOINT", "")]), url(None, &[base]));
        assert_eq!(url(None, &[base, own]).unwrap(), "https://own/");
        assert_eq!(url(Some("http://flag"), &[base, own]).unwrap(), "http://flag/v1/traces");
        assert_eq!(url(Some("http://flag"), &[("PROTOCOL", "GRPC")]).unwrap(), "http://flag/");
        assert_eq!(url(Some(""), &[base]), None);
        assert_eq!(url(None, &[("PROTOCOL", "unused")]), None);
    }

    #[test]
    fn the_settings_for_traces_replace_the_general_ones() {
        let general = [("PROTOCOL", "grpc"), ("HEADERS", "general=1")];
        let own = [("TRACES_PROTOCOL", "http/json"), ("TRACES_HEADERS", " Authorization = Basic%20YQ== ,b=1%2C2+3,")];
        let otlp = read(Some("http://flag"), &[general, own].concat()).unwrap().unwrap();
        assert_eq!((otlp.protocol, otlp.headers.len(), otlp.service.as_str()), (Protocol::HttpJson, 2, "droveway"));
        assert_eq!(otlp.headers["authorization"], "Basic YQ==");
        assert_eq!(otlp.headers["b"], "1,2+3");
    }

    #[test]
    fn a_refusal_names_the_variable_and_no_secret() {
        let refusal = |variable| read(None, &[variable, ("ENDPOINT", "http://base")]).err().unwrap().to_string();
        for headers in ["a=1,hunter2", "a=1,Authorization: Bearer hunter2==", "a=1,b=hunter2%0A"] {
            let expected = "entry 2 of OTEL_EXPORTER_OTLP_HEADERS is not a header in the form NAME=VALUE";
            assert_eq!(refusal(("HEADERS", headers)), expected);
        }
        assert!(refusal(("PROTOCOL", "thrift")).starts_with("OTEL_EXPORTER_OTLP_PROTOCOL is \"thrift\""));
        assert!(refusal(("TRACES_ENDPOINT", "user:hunter2@host")).ends_with("a URL such as http://HOST:4318"));
    }
}
