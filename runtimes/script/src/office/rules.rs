//! What must hold for Office to open a package without offering to repair it.

use std::collections::{BTreeMap, HashSet};

use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node};

use super::has_extension;
use super::package::{CONTENT_TYPES, Package, attribute, tag};

/// Children that any element may have.
const ANYWHERE: [&str; 2] = ["AlternateContent", "extLst"];
#[rustfmt::skip]
const WORD_MARKS: [&str; 27] = [
    "sdt", "customXml", "bookmarkStart", "bookmarkEnd", "commentRangeStart", "commentRangeEnd", "permStart", "permEnd",
    "proofErr", "ins", "del", "moveFrom", "moveTo", "moveFromRangeStart", "moveFromRangeEnd", "moveToRangeStart",
    "moveToRangeEnd", "customXmlInsRangeStart", "customXmlInsRangeEnd", "customXmlDelRangeStart", "customXmlDelRangeEnd",
    "customXmlMoveFromRangeStart", "customXmlMoveFromRangeEnd", "customXmlMoveToRangeStart", "customXmlMoveToRangeEnd",
    "oMath", "oMathPara",
];
#[rustfmt::skip]
const OF_A_PRESENTATION: [&str; 14] = [
    "sldMasterIdLst", "notesMasterIdLst", "handoutMasterIdLst", "sldIdLst", "sldSz", "notesSz", "smartTags",
    "embeddedFontLst", "custShowLst", "photoAlbum", "custDataLst", "kinsoku", "defaultTextStyle", "modifyVerifier",
];

enum Place {
    Nowhere,
    Line(u32),
    /// In bytes. Finding its line takes as long as the text before it, so that waits until it is reported.
    Offset(usize),
}

pub struct Fault {
    part: String,
    place: Place,
    rule: &'static str,
    what: String,
}

impl Fault {
    pub fn of_part(part: &str, rule: &'static str, what: impl Into<String>) -> Self {
        Self { part: part.to_owned(), place: Place::Nowhere, rule, what: what.into() }
    }

    /// It stays the same when an edit moves the fault.
    pub fn key(&self) -> String {
        let what = if matches!(self.place, Place::Line(_)) { "" } else { &self.what };
        format!("{} [{}] {what}", self.part, self.rule)
    }

    /// As `part:line [rule] what is wrong`.
    pub fn described(&self, package: &Package) -> String {
        let Self { part, place, rule, what } = self;
        let line = match place {
            Place::Nowhere => return format!("{part} [{rule}] {what}"),
            Place::Line(line) => *line as usize,
            Place::Offset(offset) => package.text(part).map_or(0, |text| text[..*offset].matches('\n').count()) + 1,
        };
        format!("{part}:{line} [{rule}] {what}")
    }
}

struct Check<'a> {
    package: &'a Package,
    /// In lower case, as names of parts are compared.
    names: HashSet<String>,
    part: &'a str,
    found: Vec<Fault>,
    /// The ids of comments, and those that the text refers to, each with its place.
    comments: [BTreeMap<String, String>; 2],
}

pub fn faults(package: &Package) -> Vec<Fault> {
    let names = package.parts.keys().map(|name| name.to_lowercase()).collect();
    let mut check = Check { package, names, part: "", found: Vec::new(), comments: Default::default() };
    if !package.parts.contains_key(CONTENT_TYPES) {
        check.found.push(Fault::of_part(CONTENT_TYPES, "opc.ct.01", "it is missing"));
    }
    for part in package.parts.keys().filter(|part| is_xml(part)) {
        check.part = part;
        match package.text(part).as_deref().map(Document::parse) {
            None => check.found.push(Fault::of_part(part, "xml.01", "it is neither UTF-8 nor UTF-16")),
            Some(Err(cause)) => {
                let fault = Fault::of_part(part, "xml.01", format!("it is not well formed: {cause}"));
                check.found.push(Fault { place: Place::Line(cause.pos().row), ..fault })
            }
            Some(Ok(document)) => check.document(document.root_element()),
        }
    }
    let [comments, references] = &check.comments;
    for (own, other, lack) in [(references, comments, "does not exist"), (comments, references, "has no reference")] {
        let unmatched = own.iter().filter(|(id, _)| !other.contains_key(*id));
        check.found.extend(
            unmatched.map(|(id, part)| Fault::of_part(part, "wml.comments.01", format!("the comment {id} {lack}"))),
        );
    }
    check.found
}

fn is_xml(part: &str) -> bool {
    has_extension(part, &["xml"]) || part.ends_with(".rels")
}

fn elements<'a, 'b>(node: Node<'a, 'b>) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(Node::is_element)
}

fn named<'a, 'b>(node: Node<'a, 'b>, name: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    elements(node).filter(move |child| tag(child) == name)
}

fn has(node: Node, attributes: &[&str]) -> bool {
    attributes.iter().all(|name| attribute(&node, name).is_some_and(|value| !value.is_empty()))
}

impl Check<'_> {
    fn require(&mut self, holds: bool, node: Node, rule: &'static str, what: impl std::fmt::Display) {
        if !holds {
            let fault = Fault::of_part(self.part, rule, what.to_string());
            self.found.push(Fault { place: Place::Offset(node.range().start), ..fault });
        }
    }

    fn only(&mut self, node: Node, allowed: &[&[&str]], rule: &'static str) {
        for child in elements(node) {
            let is_allowed =
                allowed.iter().any(|names| names.contains(&tag(&child))) || ANYWHERE.contains(&tag(&child));
            self.require(is_allowed, child, rule, format_args!("`{}` cannot hold `{}`", tag(&node), tag(&child)));
        }
    }

    fn one(&mut self, node: Node, name: &str, rule: &'static str) {
        self.require(
            named(node, name).count() == 1,
            node,
            rule,
            format_args!("`{}` must have one `{name}`", tag(&node)),
        );
    }

    fn document(&mut self, root: Node) {
        if self.part == CONTENT_TYPES {
            return self.content_types(root);
        }
        if self.part.ends_with(".rels") {
            return self.relationships(root);
        }
        for node in root.descendants() {
            match node.tag_name().namespace().unwrap_or_default().strip_suffix("/main") {
                Some(space) if space.contains("/wordprocessingml") => self.word(node),
                Some(space) if space.contains("/presentationml") => self.presentation(node),
                Some(space) if space.contains("/spreadsheetml") && !space.contains("microsoft") => {
                    self.spreadsheet(node)
                }
                _ => {}
            }
        }
    }

    fn content_types(&mut self, root: Node) {
        self.require(tag(&root) == "Types", root, "opc.ct.01", "its root must be `Types`");
        let mut covered = HashSet::new();
        for (kind, key, rule) in [("Default", "Extension", "opc.ct.02"), ("Override", "PartName", "opc.ct.03")] {
            for entry in named(root, kind) {
                self.require(
                    has(entry, &[key, "ContentType"]),
                    entry,
                    rule,
                    format_args!("it needs `{key}` and `ContentType`"),
                );
                let name = attribute(&entry, key).unwrap_or_default();
                self.require(
                    covered.insert(name.to_lowercase()),
                    entry,
                    "opc.ct.04",
                    format_args!("{name} is listed twice"),
                );
            }
        }
        for part in self.package.parts.keys().filter(|part| *part != CONTENT_TYPES && is_xml(part)) {
            let name = format!("/{}", part.to_lowercase());
            let is_covered =
                covered.contains(&name) || name.rsplit('.').next().is_some_and(|end| covered.contains(end));
            self.require(is_covered, root, "opc.ct.05", format_args!("{part} has no content type"));
        }
    }

    fn relationships(&mut self, root: Node) {
        let mut ids = HashSet::new();
        let folder = self.part.rsplit_once("_rels/").map_or("", |(folder, _)| folder);
        for entry in elements(root) {
            let is_new = has(entry, &["Id"]) && ids.insert(attribute(&entry, "Id"));
            self.require(is_new, entry, "opc.rels.01", "a relationship needs an `Id` of its own");
            self.require(has(entry, &["Type"]), entry, "opc.rels.02", "a relationship needs a `Type`");
            self.require(has(entry, &["Target"]), entry, "opc.rels.03", "a relationship needs a `Target`");
            let mode = attribute(&entry, "TargetMode").unwrap_or("Internal");
            self.require(
                ["Internal", "External"].contains(&mode),
                entry,
                "opc.rels.04",
                "`TargetMode` is Internal or External",
            );
            let target = attribute(&entry, "Target").and_then(|target| target.split('#').next()).unwrap_or_default();
            if mode == "Internal" && !target.is_empty() {
                let mut steps = Vec::new();
                for step in if target.starts_with('/') { "" } else { folder }.split('/').chain(target.split('/')) {
                    match step {
                        "" | "." => {}
                        ".." => drop(steps.pop()),
                        step => steps.push(step),
                    }
                }
                let name = steps.join("/").to_lowercase();
                let exists =
                    self.names.contains(&name) || self.names.contains(&*percent_decode_str(&name).decode_utf8_lossy());
                self.require(exists, entry, "pkg.rels.01", format_args!("the target {target} does not exist"));
            }
        }
    }

    fn word(&mut self, node: Node) {
        match tag(&node) {
            "body" => {
                self.only(node, &[&["p", "tbl", "altChunk", "sectPr"], &WORD_MARKS], "wml.body.01");
                for section in named(node, "sectPr") {
                    let is_last = section.next_sibling_element().is_none();
                    self.require(is_last, section, "wml.body.02", "the body may have one `sectPr`, at its end");
                }
            }
            "tbl" => {
                let before_rows =
                    |name| elements(node).take_while(|child| tag(child) != "tr").any(|child| tag(&child) == name);
                let holds = before_rows("tblPr") && before_rows("tblGrid");
                self.require(holds, node, "wml.tbl.01", "a table needs `tblPr` and `tblGrid` before its rows");
            }
            "tr" => {
                self.only(node, &[&["tblPrEx", "trPr", "tc"], &WORD_MARKS], "wml.tr.01");
                self.require(
                    node.descendants().any(|inner| tag(&inner) == "tc"),
                    node,
                    "wml.tr.01",
                    "a row needs a cell",
                );
            }
            "tc" => self.require(
                node.descendants().any(|inner| tag(&inner) == "p"),
                node,
                "wml.tc.01",
                "a cell needs a paragraph",
            ),
            kind @ ("comment" | "commentReference") => {
                let id = attribute(&node, "id").unwrap_or_default().to_owned();
                self.comments[usize::from(kind != "comment")].insert(id, self.part.to_owned());
            }
            _ => {}
        }
    }

    fn presentation(&mut self, node: Node) {
        match (tag(&node), node.parent_element()) {
            ("presentation", None) => {
                self.only(node, &[&OF_A_PRESENTATION], "pml.presentation.01");
                self.one(node, "notesSz", "pml.presentation.02");
            }
            ("sldSz", _) => self.require(has(node, &["cx", "cy"]), node, "pml.sldSz.01", "it needs `cx` and `cy`"),
            ("sld", None) => {
                let holds = node.first_element_child().is_some_and(|first| tag(&first) == "cSld");
                self.require(holds, node, "pml.sld.01", "a slide must start with `cSld`");
            }
            _ => {}
        }
    }

    fn spreadsheet(&mut self, node: Node) {
        match (tag(&node), node.parent_element().as_ref().map(tag)) {
            ("workbook", None) => self.one(node, "sheets", "sml.workbook.01"),
            ("sheets", Some("workbook")) => {
                self.require(named(node, "sheet").next().is_some(), node, "sml.sheets.01", "a workbook needs a sheet")
            }
            ("sheet", Some("sheets")) => self.require(
                has(node, &["name", "sheetId", "id"]),
                node,
                "sml.sheet.01",
                "it needs `name`, `sheetId` and `r:id`",
            ),
            ("worksheet", None) => self.one(node, "sheetData", "sml.worksheet.01"),
            ("sheetData", Some("worksheet")) => {
                self.only(node, &[&["row"]], "sml.sheetData.01");
                named(node, "row").for_each(|row| self.only(row, &[&["c"]], "sml.row.01"));
            }
            _ => {}
        }
    }
}
