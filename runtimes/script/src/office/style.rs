//! What makes a Word file look typed and not styled.

use regex_lite::Regex;
use roxmltree::{Document, Node};

use super::package::{Package, attribute, tag};

const UNHEADED_CHARS_MAX: usize = 600;
const PARAGRAPH_CHARS_MAX: usize = 500;
const TYPED_MARKER: &str = r"^\s*([•·●▪◦■]|[-*]\s|\d{1,2}([.)]\s|、|）)|[(（]\d{1,2}[)）])";

pub fn text_of(paragraph: Node) -> String {
    paragraph.descendants().filter(|node| tag(node) == "t").filter_map(|node| node.text()).collect()
}

fn find<'a, 'b>(node: Node<'a, 'b>, name: &str) -> Option<Node<'a, 'b>> {
    node.descendants().find(|inner| tag(inner) == name)
}

fn is_heading(paragraph: Node) -> bool {
    let style = find(paragraph, "pStyle").and_then(|style| attribute(&style, "val")).unwrap_or_default().to_lowercase();
    // Word in Chinese names its heading styles by their level alone.
    style.starts_with("heading")
        || style == "title"
        || style.parse::<u8>().is_ok()
        || find(paragraph, "outlineLvl").is_some()
}

/// `None` if the file cannot be read.
pub fn style_findings(file: &[u8]) -> Option<Vec<String>> {
    let package = Package::read("", file).ok()?;
    let (xml, styles) = (package.text("word/document.xml")?, package.text("word/styles.xml").unwrap_or_default());
    let document = Document::parse(&xml).ok()?;
    let marker = Regex::new(TYPED_MARKER).ok()?;
    let all = |name| document.descendants().filter(move |node| tag(node) == name);
    let paragraphs: Vec<_> = all("p").map(|paragraph| (paragraph, text_of(paragraph))).collect();
    let lengths = || paragraphs.iter().map(|(_, text)| text.chars().count());
    let is_cjk = |char| matches!(char, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}');
    let names_font = |xml: &str| {
        let mut fonts = xml.split("<w:rFonts").skip(1).filter_map(|rest| rest.split('>').next());
        fonts.any(|attributes| attributes.contains("eastAsia"))
    };
    let has_width = |table| {
        let width = find(table, "tblW");
        width.is_some_and(|width| attribute(&width, "type") != Some("auto") && attribute(&width, "w") != Some("0"))
    };
    let typed = paragraphs.iter().filter(|(node, text)| marker.is_match(text) && !is_heading(*node));
    let findings = [
        (
            lengths().sum::<usize>() > UNHEADED_CHARS_MAX && !all("p").any(is_heading),
            format!(
                "over {UNHEADED_CHARS_MAX} characters of text have no heading style; use `heading: HeadingLevel.HEADING_1`"
            ),
        ),
        (
            paragraphs.iter().any(|(_, text)| text.chars().any(is_cjk)) && !names_font(&xml) && !names_font(&styles),
            "CJK text has no eastAsia font; set `font: {eastAsia: ...}` in the default style".to_owned(),
        ),
        (
            lengths().any(|length| length > PARAGRAPH_CHARS_MAX),
            format!("a paragraph has over {PARAGRAPH_CHARS_MAX} characters; split it"),
        ),
        (typed.count() > 0, "bullets or numbers are typed by hand; use `bullet` or `numbering`".to_owned()),
        (!all("tbl").all(has_width), "a table has no width; set `width`".to_owned()),
        (
            all("tbl").any(|table| find(table, "gridCol").is_none()),
            "a table has no column grid; set `columnWidths`".to_owned(),
        ),
    ];
    Some(findings.into_iter().filter_map(|(holds, finding)| holds.then_some(finding)).collect())
}
