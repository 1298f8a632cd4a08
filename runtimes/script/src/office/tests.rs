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

fn violations(package: &Package) -> Vec<String> {
    rules::faults(package).iter().map(|fault| fault.described(package)).collect()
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
        let found = violations(&package);
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
    }
    assert_eq!(violations(&word("<w:p/><w:sectPr/>")), [""; 0]);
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

#[test]
fn only_the_faults_that_an_edit_brings_in_are_refused() {
    let place = tempfile::tempdir().unwrap();
    let open = || Project::new(droveway_runtime_api::Folder::open(place.path()).unwrap(), Vec::new(), "in".into());
    let old = word("<w:r/><w:p/>").zip().unwrap();
    std::fs::write(place.path().join("old.docx"), &old).unwrap();
    assert!(open().write("copy.docx", &old).unwrap_err().0.contains("wml.body.01"));
    let reader = open();
    reader.write("copy.docx", &reader.read("old.docx").unwrap()).unwrap();

    unpack(&open(), Unpack { path: "old.docx".into(), out_dir: Some("d".into()), merge_runs: None }).unwrap();
    let edited = |body: &str| {
        std::fs::write(place.path().join("d/word/document.xml"), &word(body).parts["word/document.xml"]).unwrap();
        pack(&open(), Pack { dir: "d".into(), out_path: "new.docx".into(), original: None })
    };
    edited("<w:p/>\n\n<w:r/>").unwrap();
    let packed = Package::read("", &open().read("new.docx").unwrap()).unwrap();
    assert_eq!(Vec::from_iter(packed.parts.keys()), [CONTENT_TYPES, "word/document.xml"]);
    let refusal = edited("<w:r/><w:sectPr/><w:p/>").unwrap_err().0;
    assert!(refusal.contains("wml.body.02") && !refusal.contains("wml.body.01"), "{refusal}");
    assert!(edited("<w:r/><w:r/>").unwrap_err().0.contains("wml.body.01"));
}

#[test]
fn neighbouring_runs_merge_only_if_their_formatting_is_equal() {
    let document = |runs: &str| format!("<w:p {WORD}>{runs}</w:p>");
    let run = |format: &str, content: &str| format!("<w:r><w:rPr>{format}</w:rPr>{content}</w:r>");
    let whole = |text: &str| format!(r#"<w:t xml:space="preserve">{text}</w:t>"#);
    let split = r#"<w:r w:rsidR="1"><w:t xml:space="preserve">Dear </w:t></w:r><w:proofErr w:type="spellStart"/>
        <w:r w:rsidR="2"><w:rPr/><w:t>S</w:t></w:r><w:bookmarkStart w:id="0" w:name="_GoBack"/><w:bookmarkEnd w:id="0"/>
        <w:r><w:lastRenderedPageBreak/><w:t>ir &amp;</w:t><w:tab/><w:t>a</w:t></w:r><w:r><w:t/></w:r><w:r><w:t>b</w:t></w:r>"#;
    let merged = format!(r#"<w:r w:rsidR="1">{}<w:tab/>{}</w:r>"#, whole("Dear Sir &amp;"), whole("ab"));
    assert_eq!(runs::merged(&document(split)), document(&merged));
    let [a, b] = ["<w:t>a</w:t>", "<w:t>b</w:t>"];
    let fonts = [r#"<w:rFonts w:ascii="A" w:cs="B"/>"#, r#"<w:rFonts w:cs="B" w:ascii="A"></w:rFonts>"#];
    assert_eq!(
        runs::merged(&document(&(run(fonts[0], a) + &run(fonts[1], b)))),
        document(&run(fonts[0], &whole("ab")))
    );
    for apart in [
        run("<w:b/>", a) + &run("", b),
        run(r#"<w:sz w:val="1"/>"#, a) + &run(r#"<w:sz w:val="2"/>"#, b),
        run("", a) + r#"<w:bookmarkStart w:id="1" w:name="mine"/>"# + &run("", b),
        run("", a) + &run("", r#"<w:fldChar w:fldCharType="begin"/>"#) + &run("", b),
        run("", a) + "<w:ins>" + &run("", b) + "</w:ins>",
    ] {
        assert_eq!(runs::merged(&document(&apart)), document(&apart));
    }
}
