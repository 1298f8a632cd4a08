//! The dashboard's files, as they are written: there is no build step.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

macro_rules! embedded {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($(($name, $kind, include_str!(concat!("../../../dashboard/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = embedded! {
    "text/html; charset=utf-8": "index.html";
    "text/css": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "api.js", "app.js", "approvals.js", "cluster.js", "dom.js", "drawing.js", "format.js",
        "lists.js", "run.js", "streams.js", "values.js";
};

pub async fn file(uri: Uri) -> Response {
    let asked = if uri.path() == "/" { "index.html" } else { uri.path().trim_start_matches('/') };
    match FILES.iter().find(|(name, ..)| *name == asked) {
        Some((_, kind, content)) => ([(header::CONTENT_TYPE, *kind)], *content).into_response(),
        None => (StatusCode::NOT_FOUND, "there is no such page\n").into_response(),
    }
}
