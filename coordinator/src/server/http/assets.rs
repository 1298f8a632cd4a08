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
    "text/javascript": "api.js", "app.js", "decision.js", "dom.js", "format.js", "frame.js",
        "pointer.js", "schema-form.js", "token.js", "updates.js", "values.js", "widgets.js",
        "pages/approvals.js", "pages/batches.js", "pages/chart.js", "pages/cluster.js", "pages/runs.js",
        "pages/schedules.js", "pages/sessions.js", "pages/workflows.js", "run/artifacts.js", "run/conversation.js",
        "run/graph.js", "run/log.js", "run/page.js", "run/step.js", "run/timeline.js";
};

pub async fn file(uri: Uri) -> Response {
    let asked = if uri.path() == "/" { "index.html" } else { uri.path().trim_start_matches('/') };
    match FILES.iter().find(|(name, ..)| *name == asked) {
        Some((_, kind, content)) => ([(header::CONTENT_TYPE, *kind)], *content).into_response(),
        None => (StatusCode::NOT_FOUND, "there is no such page\n").into_response(),
    }
}
