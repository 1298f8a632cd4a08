use super::package::CONTENT_TYPES;
use super::*;

const WORD: &str = r#"xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main""#;
const TYPES: &str =
    r#"<Types><Default Extension="xml" ContentType="x"/><Default Extension="rels" ContentType="x"/></Types>"#;

fn package(parts: &[(&str, &str)]) -> Package {
    let parts =
        [(CONTENT_TYPES, TYPES)].iter().chain(parts).map(|(name, text)| (name.to_string(), text.as_bytes().to_vec()));
    Package { parts: parts.collect(), entries: 0 }
}

fn word(body: &str) -> Package {
    package(&[("word/document.xml", &format!("<w:document {WORD}><w:body>\n{body}</w:body></w:document>"))])
}

#[test]
fn each_violation_is_named_with_its_part_and_rule() {
    let space = |name| format!(r#"xmlns="http://schemas.openxmlformats.org/{name}/2006/main""#);
    let slides = space("presentationml");
    let sheets = space("spreadsheetml");
    let rels = |entries: &str| package(&[("a/_rels/b.xml.rels", &format!("<Relationships>{entries}</Relationships>"))]);
    let cases = [
        (word("<w:p>"), "word/document.xml:2 [xml.01]"),
        (word("<w:r/>"), "word/document.xml:2 [wml.body.01]"),
        (word("<w:sectPr/><w:p/>"), "wml.body.02"),
        (word("<w:tbl><w:tblPr/><w:tr><w:tc><w:p/></w:tc></w:tr></w:tbl>"), "wml.tbl.01"),
        (word("<w:tbl><w:tblPr/><w:tblGrid/><w:tr><w:tc/></w:tr></w:tbl>"), "wml.tc.01"),
        (word(r#"<w:p><w:r><w:commentReference w:id="4"/></w:r></w:p>"#), "the comment 4 does not exist"),
        (package(&[(CONTENT_TYPES, "<Types/>"), ("a.xml", "<a/>")]), "opc.ct.05"),
        (rels(r#"<R Id="1" Type="t" Target="../gone.xml"/>"#), "pkg.rels.01"),
        (rels(r#"<R Id="1" Type="t" Target="x" TargetMode="Far"/>"#), "opc.rels.04"),
        (rels(&r#"<R Id="1" Type="t" Target="x" TargetMode="External"/>"#.repeat(2)), "opc.rels.01"),
        (package(&[("p.xml", &format!("<presentation {slides}/>"))]), "pml.presentation.02"),
        (package(&[("p.xml", &format!("<sld {slides}><timing/></sld>"))]), "pml.sld.01"),
        (package(&[("s.xml", &format!("<workbook {sheets}><sheets/></workbook>"))]), "sml.sheets.01"),
        (
            package(&[("s.xml", &format!("<worksheet {sheets}><sheetData><c/></sheetData></worksheet>"))]),
            "sml.sheetData.01",
        ),
    ];
    for (package, expected) in cases {
        let found = rules::violations(&package);
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
    }
    assert_eq!(rules::violations(&word("<w:p/><w:sectPr/>")), [""; 0]);
}

#[test]
fn hostile_and_broken_archives_are_refused_by_name() {
    let zip = |parts: &[(&str, &str)]| package(parts).zip().unwrap();
    let mut lying = zip(&[("big", &" ".repeat(70_000))]);
    for at in 0..lying.len() - 4 {
        if lying[at..at + 4] == 70_000_u32.to_le_bytes() {
            lying[at + 2] = 0;
        }
    }
    let cases = [
        (zip(&[("big", &" ".repeat(17 << 20))]), "zip bomb"),
        (lying, "big"),
        (zip(&[("../evil", "")]), "leads outside"),
        (zip(&[])[..60].to_vec(), "corrupt"),
        (vec![0xd0, 0xcf, 0x11, 0xe0], "password"),
    ];
    for (bytes, cause) in cases {
        let refusal = Package::read("a.docx", &bytes).err().unwrap().0;
        assert!(refusal.starts_with("a.docx") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn style_findings_name_what_is_typed_by_hand() {
    let paragraph = |text: &str| format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>");
    let findings = |body: &str| style_findings(&word(body).zip().unwrap()).unwrap();
    for (body, expected) in [
        (paragraph(&"x".repeat(400)).repeat(2), "no heading"),
        (paragraph(&"x".repeat(501)), "a paragraph"),
        (paragraph("报告"), "eastAsia"),
        (paragraph("• one"), "by hand"),
        (paragraph("1. one"), "by hand"),
        ("<w:tbl><w:tblGrid><w:gridCol/></w:tblGrid></w:tbl>".to_owned(), "no width"),
    ] {
        assert!(matches!(&findings(&body)[..], [finding] if finding.contains(expected)), "{expected}");
    }
    assert_eq!(findings(&paragraph("1.5 litres")), [""; 0]);
}
