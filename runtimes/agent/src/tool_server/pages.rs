//! Turns a web page into Markdown. It is a stranger's text, so this happens under the task's limits.

use droveway_runtime_api::Refusal;
use rustix::process::{Resource, Rlimit};
use serde_json::json;

use super::Result;

/// The converter recurses once for each level of a page. Linux leaves a main thread's stack 128 MiB to grow into.
const STACK_BYTES: u64 = 120 << 20;
const TAGS_MAX: usize = 50_000;
const SKIPPED: [&str; 9] = ["head", "script", "style", "nav", "form", "footer", "aside", "svg", "noscript"];

/// Its title, its main content, and whether some was left out.
pub fn convert(page: &str) -> Result {
    let maximum = rustix::process::getrlimit(Resource::Stack).maximum;
    let current = Some(maximum.unwrap_or(STACK_BYTES).min(STACK_BYTES));
    rustix::process::setrlimit(Resource::Stack, Rlimit { current, maximum }).map_err(Refusal::new)?;
    let lower = page.to_ascii_lowercase();
    let end = page.match_indices('<').nth(TAGS_MAX).map_or(page.len(), |(at, _)| at);
    let element = |name: &str| page.get(lower.find(&format!("<{name}"))?..lower.rfind(&format!("</{name}"))?.min(end));
    let title = element("title").and_then(|title| title.split(['>', '<']).nth(2)).unwrap_or_default().trim();
    let content = element("main").or(element("article")).unwrap_or(&page[..end]);
    let converter = htmd::HtmlToMarkdown::builder().skip_tags(SKIPPED.into()).build();
    let markdown = converter.convert(content).map_err(|cause| Refusal(format!("the page cannot be read: {cause}")))?;
    Ok(json!({"title": title, "markdown": markdown, "truncated": end < page.len()}))
}
