//! Office files as plain text and values, for agents that need no script.

use std::io::Cursor;

use calamine::{Data, Reader, Xlsx};
use droveway_runtime_api::Refusal;
use droveway_workflow::conversation::text;
use roxmltree::{Document, Node};
use serde_json::{Value, json};

use super::package::{CONTENT_TYPES, Package, attribute, tag};

const SCHEMAS: &str = "http://schemas.openxmlformats.org";
const READ_ROWS_MAX: u32 = 2000;
const READ_COLUMNS_MAX: u32 = 256;

type Result<T> = std::result::Result<T, Refusal>;

fn listed(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn escaped(value: &Value) -> String {
    let text =
        value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned);
    let text = text.replace(|c: char| (c < ' ' && !"\t\n".contains(c)) || "\u{fffe}\u{ffff}".contains(c), "");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Each part has its name in `folder`, its kind and its XML. The first is the main one, and leads to the others.
fn zipped(folder: &str, family: &str, parts: Vec<(String, &str, String)>) -> Result<Vec<u8>> {
    let relation = |id, kind: &str, target: &str| {
        format!(
            r#"<Relationship Id="r{id}" Type="{SCHEMAS}/officeDocument/2006/relationships/{kind}" Target="{target}"/>"#
        )
    };
    let relations = |inner: String| {
        format!(r#"<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{inner}</Relationships>"#)
    };
    let typed = |(name, kind, _): &(String, &str, _)| {
        format!(
            r#"<Override PartName="/{folder}/{name}" ContentType="application/vnd.openxmlformats-officedocument.{family}.{kind}+xml"/>"#
        )
    };
    let (main, types): (_, String) = (parts[0].0.clone(), parts.iter().map(typed).collect());
    let usual = r#"<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/><Default Extension="xml" ContentType="application/xml"/>"#;
    let around = [
        (
            CONTENT_TYPES.to_owned(),
            format!(r#"<Types xmlns="{SCHEMAS}/package/2006/content-types">{usual}{types}</Types>"#),
        ),
        ("_rels/.rels".to_owned(), relations(relation(0, "officeDocument", &format!("{folder}/{main}")))),
        (
            format!("{folder}/_rels/{main}.rels"),
            relations(parts.iter().enumerate().skip(1).map(|(id, part)| relation(id, part.1, &part.0)).collect()),
        ),
    ];
    let all = around.into_iter().chain(parts.into_iter().map(|(name, _, xml)| (format!("{folder}/{name}"), xml)));
    let parts = all
        .map(|(name, xml)| (name, format!(r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>{xml}"#).into()))
        .collect();
    Package { parts, entries: 0 }.zip().map_err(Refusal::new)
}

pub fn docx(blocks: &Value) -> Result<Vec<u8>> {
    let paragraph = |properties: &str, text: &Value| {
        let text = escaped(text).replace('\n', r#"</w:t><w:br/><w:t xml:space="preserve">"#);
        format!(r#"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t xml:space="preserve">{text}</w:t></w:r></w:p>"#)
    };
    let table = |rows: &Value| {
        let columns = listed(rows).map(|row| listed(row).count()).max().unwrap_or(0).max(1);
        let cells = |row: &Value| {
            (0..columns).map(|at| format!("<w:tc>{}</w:tc>", paragraph("", &row[at]))).collect::<String>()
        };
        let borders = ["top", "left", "bottom", "right", "insideH", "insideV"]
            .map(|side| format!(r#"<w:{side} w:val="single" w:sz="4"/>"#))
            .concat();
        let grid = format!(r#"<w:gridCol w:w="{}"/>"#, 9000 / columns).repeat(columns);
        let rows: String = listed(rows).map(|row| format!("<w:tr>{}</w:tr>", cells(row))).collect();
        format!(
            r#"<w:tbl><w:tblPr><w:tblW w:w="9000" w:type="dxa"/><w:tblBorders>{borders}</w:tblBorders></w:tblPr><w:tblGrid>{grid}</w:tblGrid>{rows}</w:tbl>"#
        )
    };
    let block = |block: &Value| match text(block, "type") {
        "heading" => paragraph(
            &format!(r#"<w:pStyle w:val="Heading{}"/>"#, block["level"].as_u64().unwrap_or(1)),
            &block["text"],
        ),
        "list_item" => paragraph(r#"<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>"#, &block["text"]),
        "table" if listed(&block["rows"]).next().is_some() => table(&block["rows"]),
        _ => paragraph("", &block["text"]),
    };
    let heading = |level: u32| {
        format!(
            r#"<w:style w:type="paragraph" w:styleId="Heading{level}"><w:name w:val="heading {level}"/><w:pPr><w:keepNext/><w:spacing w:before="240" w:after="80"/><w:outlineLvl w:val="{}"/></w:pPr><w:rPr><w:b/><w:sz w:val="{}"/></w:rPr></w:style>"#,
            level - 1,
            40 - 4 * level
        )
    };
    let bullets = r#"<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:numFmt w:val="bullet"/><w:lvlText w:val="•"/><w:pPr><w:ind w:left="720" w:hanging="360"/></w:pPr></w:lvl></w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>"#;
    let part = |name: &str, kind, inner: String| {
        (
            format!("{name}.xml"),
            kind,
            format!(r#"<w:{name} xmlns:w="{SCHEMAS}/wordprocessingml/2006/main">{inner}</w:{name}>"#),
        )
    };
    let body = format!("<w:body>{}<w:sectPr/></w:body>", listed(blocks).map(block).collect::<String>());
    let parts = vec![
        part("document", "document.main", body),
        part("styles", "styles", (1..=4).map(heading).collect()),
        part("numbering", "numbering", bullets.to_owned()),
    ];
    zipped("word", "wordprocessingml", parts)
}

pub fn xlsx(sheets: &Value) -> Result<Vec<u8>> {
    let space = format!(r#"xmlns="{SCHEMAS}/spreadsheetml/2006/main""#);
    let mut names = String::new();
    let mut parts = Vec::new();
    for (sheet, id) in listed(sheets).zip(1..) {
        let (name, listed_as) = (text(sheet, "name"), format!(r#"<sheet name="{}""#, escaped(&sheet["name"])));
        if !(1..=31).contains(&name.chars().count())
            || name.contains(['[', ']', ':', '*', '?', '/', '\\'])
            || names.to_lowercase().contains(&listed_as.to_lowercase())
        {
            return Err(Refusal(format!(
                "{name:?} cannot name a sheet: use 1 to 31 characters but []:*?/\\, and each name once"
            )));
        }
        names += &format!(r#"{listed_as} sheetId="{id}" r:id="r{id}"/>"#);
        // Text is written as text, so a cell that starts with = is no formula.
        let cell = |value: &Value| match value {
            Value::Null => "<c/>".to_owned(),
            Value::Number(number) => format!("<c><v>{number}</v></c>"),
            Value::Bool(holds) => format!(r#"<c t="b"><v>{}</v></c>"#, u8::from(*holds)),
            text => format!(r#"<c t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>"#, escaped(text)),
        };
        let rows = listed(&sheet["rows"])
            .zip(1..)
            .map(|(row, number)| format!(r#"<row r="{number}">{}</row>"#, listed(row).map(cell).collect::<String>()));
        parts.push((
            format!("worksheets/sheet{id}.xml"),
            "worksheet",
            format!("<worksheet {space}><sheetData>{}</sheetData></worksheet>", rows.collect::<String>()),
        ));
    }
    let book = format!(
        r#"<workbook {space} xmlns:r="{SCHEMAS}/officeDocument/2006/relationships"><sheets>{names}</sheets></workbook>"#
    );
    parts.insert(0, ("workbook.xml".to_owned(), "sheet.main", book));
    zipped("xl", "spreadsheetml", parts)
}

fn with_part<T>(name: &str, package: &Package, part: &str, read: impl FnOnce(Node) -> T) -> Result<T> {
    let xml =
        package.text(part).ok_or_else(|| Refusal(format!("{name} has no {part}, so it is another kind of file")))?;
    Document::parse(&xml)
        .map(|document| read(document.root()))
        .map_err(|cause| Refusal(format!("{name} is corrupt: {part}: {cause}")))
}

/// With its tabs and line breaks. The paragraphs of a cell are set apart by a space.
fn text_of(node: Node) -> String {
    let piece = |inner: Node| match tag(&inner) {
        "t" => inner.text().unwrap_or_default().to_owned(),
        // Elsewhere it is a tab stop.
        "tab" if inner.parent().is_some_and(|parent| tag(&parent) == "r") => "\t".to_owned(),
        "br" | "cr" => "\n".to_owned(),
        "p" if inner.prev_sibling_element().is_some_and(|before| inner != node && tag(&before) == "p") => {
            " ".to_owned()
        }
        _ => String::new(),
    };
    node.descendants().map(piece).collect()
}

/// A date is in ISO 8601, and not the number of days that the file holds.
fn cell_text(data: Data) -> String {
    match data {
        Data::DateTime(at) if at.is_datetime() => {
            let (year, month, day, hour, minute, second, _) = at.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            let time = format!("{hour:02}:{minute:02}:{second:02}");
            match at.as_f64() {
                ..1.0 => time,
                days if days.fract() == 0.0 => date,
                _ => format!("{date}T{time}"),
            }
        }
        other => other.to_string(),
    }
}

/// One for each paragraph, and for each row of a table.
fn lines(root: Node) -> String {
    let is_outermost = |node: &Node| {
        ["p", "tr"].contains(&tag(node)) && !node.ancestors().skip(1).any(|above| ["p", "tr"].contains(&tag(&above)))
    };
    let line = |node: Node| match tag(&node) {
        "tr" => node.children().filter(|cell| tag(cell) == "tc").map(text_of).collect::<Vec<_>>().join(" | "),
        _ => text_of(node),
    };
    root.descendants().filter(is_outermost).map(line).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn read_docx(name: &str, file: &[u8]) -> Result<Value> {
    Ok(json!({"text": with_part(name, &Package::read(name, file)?, "word/document.xml", lines)?}))
}

pub fn read_pptx(name: &str, file: &[u8]) -> Result<Value> {
    let package = Package::read(name, file)?;
    let ids = with_part(name, &package, "ppt/presentation.xml", |root| {
        let relation = |slide: Node| {
            slide.attributes().find(|id| id.name() == "id" && id.namespace().is_some()).map(|id| id.value().to_owned())
        };
        root.descendants().filter(|node| tag(node) == "sldId").filter_map(relation).collect::<Vec<_>>()
    })?;
    let parts = with_part(name, &package, "ppt/_rels/presentation.xml.rels", |root| {
        let target = |id: &String| {
            root.descendants()
                .find(|node| attribute(node, "Id") == Some(id))
                .and_then(|node| attribute(&node, "Target"))
        };
        ids.iter()
            .filter_map(target)
            .map(|target| format!("ppt/{}", target.trim_start_matches("/ppt/")))
            .collect::<Vec<_>>()
    })?;
    Ok(json!({"slides": parts.iter().map(|part| with_part(name, &package, part, lines)).collect::<Result<Vec<_>>>()?}))
}

pub fn read_xlsx(name: &str, file: &[u8], sheet: Option<&str>) -> Result<Value> {
    let corrupt = |cause| Refusal(format!("{name} cannot be read: {cause}"));
    let mut book = Package::read(name, file).and_then(|_| Xlsx::new(Cursor::new(file)).map_err(corrupt))?;
    let sheets = book.sheet_names();
    let chosen = sheets.iter().find(|own| sheet.is_none_or(|wanted| wanted == *own));
    let chosen = chosen.ok_or_else(|| Refusal(format!("{name} has no such sheet, but: {}", sheets.join(", "))))?;
    // Cell by cell, as one in a far corner would make the whole range huge.
    let mut cells = book.worksheet_cells_reader(chosen).map_err(corrupt)?;
    let mut rows = Vec::<Vec<String>>::new();
    let mut truncated = false;
    while let Some(cell) = cells.next_cell().map_err(corrupt)? {
        let (row, column) = cell.get_position();
        truncated |= row >= READ_ROWS_MAX || column >= READ_COLUMNS_MAX;
        if row < READ_ROWS_MAX && column < READ_COLUMNS_MAX {
            let row = row as usize;
            let column = column as usize;
            rows.resize(rows.len().max(row + 1), Vec::new());
            let width = rows[row].len().max(column + 1);
            rows[row].resize(width, String::new());
            rows[row][column] = cell_text(cell.get_value().clone().into());
        }
    }
    Ok(json!({"sheets": sheets, "sheet": chosen, "rows": rows, "truncated": truncated}))
}
