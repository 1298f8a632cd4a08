//! Merges neighbouring runs of text. Word splits them as one types, so a phrase is seldom in one piece.

use roxmltree::{Document, Node};

use super::package::{attribute, tag};

/// PowerPoint's notes to its spelling checker.
const NO_FORMATTING: [&str; 3] = ["dirty", "err", "smtClean"];

fn elements<'a, 'b>(node: Node<'a, 'b>) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(Node::is_element)
}

fn is_word(node: Node) -> bool {
    node.tag_name().namespace().is_some_and(|space| space.contains("/wordprocessingml"))
}

fn is_run(node: &Node) -> bool {
    let is_drawing = node.tag_name().namespace().is_some_and(|space| space.contains("/drawingml"));
    tag(node) == "r" && (is_word(*node) || is_drawing)
}

/// Equal for two elements that mean the same.
fn meaning(node: Node) -> String {
    let attributes = node.attributes().filter(|attribute| !NO_FORMATTING.contains(&attribute.name()));
    let mut attributes: Vec<_> =
        attributes.map(|attribute| format!("{}={:?} ", attribute.name(), attribute.value())).collect();
    attributes.sort();
    let children = elements(node).map(|child| format!("<{} {}>", tag(&child), meaning(child)));
    attributes.into_iter().chain(children).collect()
}

fn formatting(run: Node) -> String {
    elements(run).find(|child| tag(child) == "rPr").map(meaning).unwrap_or_default()
}

/// The next run, if only Word's own notes lie between: of the spelling checker, and of where the cursor was.
fn next_run<'a, 'b>(run: Node<'a, 'b>) -> Option<Node<'a, 'b>> {
    let mut next = run.next_sibling_element()?;
    loop {
        next = match tag(&next) {
            "proofErr" => next.next_sibling_element()?,
            "bookmarkStart" if attribute(&next, "name") == Some("_GoBack") => {
                let closes = |end: &Node| tag(end) == "bookmarkEnd" && attribute(end, "id") == attribute(&next, "id");
                next.next_sibling_element().filter(closes)?.next_sibling_element()?
            }
            _ => return Some(next).filter(is_run),
        };
    }
}

/// The text that goes on from this one in the next run.
fn continuation<'a, 'b>(text: Node<'a, 'b>) -> Option<Node<'a, 'b>> {
    let run = text.parent_element().filter(|run| is_run(run) && text.next_sibling_element().is_none())?;
    let next = next_run(run).filter(|next| formatting(*next) == formatting(run))?;
    // Its start tag goes, and its end tag closes the other.
    let is_alike = next.namespaces().eq(run.namespaces()) && next.tag_name() == run.tag_name();
    let first = elements(next).find(|child| !["rPr", "lastRenderedPageBreak"].contains(&tag(child)))?;
    (is_alike && tag(&first) == "t").then_some(first)
}

/// As it is written, with its entities.
fn content<'a>(xml: &'a str, text: Node) -> &'a str {
    let element = &xml[text.range()];
    let inside = element.split_once('>').and_then(|(_, rest)| rest.rsplit_once("</"));
    inside.map_or("", |(content, _)| content)
}

/// All else stays byte for byte. So does all of it, if it is not well formed.
pub fn merged(xml: &str) -> String {
    let Ok(document) = Document::parse(xml) else { return xml.to_owned() };
    let mut merged = String::with_capacity(xml.len());
    let mut copied = 0;
    for first in document.descendants().filter(|node| tag(node) == "t") {
        if first.range().start < copied {
            continue;
        }
        let pieces: Vec<_> = std::iter::successors(Some(first), |text| continuation(*text)).collect();
        let [_, .., last] = pieces[..] else { continue };
        let name = xml[first.range()][1..].split(['>', '/', ' ', '\t', '\r', '\n']).next().unwrap_or_default();
        let spaces = if is_word(first) { r#" xml:space="preserve""# } else { "" };
        let text: String = pieces.iter().map(|piece| content(xml, *piece)).collect();
        merged += &xml[copied..first.range().start];
        merged += &format!("<{name}{spaces}>{text}</{name}>");
        copied = last.range().end;
    }
    merged + &xml[copied..]
}
