use std::os::unix::fs::symlink;

use droveway_tests::{Cluster, Place, Ran, tool};
use serde_json::json;

use crate::installed;

const FONT: &str = "font=/usr/share/fonts/truetype/droid/DroidSansFallbackFull.ttf";

fn place() -> Place {
    let place = Place::new();
    place.build_image("office");
    place
}

fn script(place: &Place, code: &str, options: &[&str]) -> Ran {
    place.write("s.js", code);
    place.cli(&[&["script", "s.js"], options].concat())
}

#[test]
fn a_cluster_writes_and_amends_a_report_that_other_readers_confirm() {
    let cluster = Cluster::start(2, &[]);
    cluster.build_image("office");
    cluster.add_examples();
    let run = cluster.cli(&["run", "examples/report/workflow.yaml", "--file", FONT, "--json"]).ok().json();
    assert_eq!(run["outputs"]["files"], json!(["sales.xlsx", "sales.docx", "sales.pptx", "sales.pdf"]));
    cluster.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "got"]).ok();
    let reader = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/documents.py");
    tool(&cluster.path("project"), &[&installed("venv/bin/python"), reader, "got"]);
    assert_eq!(tool(&cluster.path("project/got/approve"), &["ls", "-A"]), "sales.docx\nsales.xlsx\n");
}

#[test]
fn the_libraries_read_and_write_the_users_folder() {
    let place = place();
    place.write("data/stock.csv", "\u{feff}part,count\r\n铰链,40\r\n");
    let code = r#"import ExcelJS from "exceljs"
        import { Document,
            Packer, Paragraph } from "docx"
        const pptxgen = require("pptxgenjs"), { PDFDocument } = require("pdflib");
        async function main() {
            const book = new ExcelJS.Workbook(), again = new ExcelJS.Workbook(), deck = new pptxgen();
            await (await book.csv.readFile("data/stock.csv")).protect("word", {spinCount: 1});
            await book.xlsx.writeFile("out/stock.xlsx");
            await again.xlsx.load(fs.readFileSync("out/stock.xlsx").buffer);
            await again.csv.writeFile("out/stock.csv");
            const children = [new Paragraph("• 一")];
            fs.writeFileSync("out/a.docx", await Packer.toBuffer(new Document({sections: [{children}]})));
            deck.addSlide().addShape(pptxgen.ShapeType.rect, {x: 1, y: 1, w: 1, h: 1});
            deck.writeFile();
            console.log("pages", (await PDFDocument.create()).getPageCount());
            return `${{a: again.worksheets[0].getCell("B2").value}.a}`;
        }
        main().catch(console.error)"#;
    let reply = script(&place, code, &[]).exits(0, &[r#"["pages",0]"#]).json();
    assert_eq!(reply["result"], "40");
    assert_eq!(reply["written_paths"], json!(["out/a.docx", "out/stock.csv", "out/stock.xlsx", "output.pptx"]));
    assert_eq!(reply["style_warnings"]["out/a.docx"].as_array().unwrap().len(), 2, "{reply}");
    assert_eq!(place.read("out/stock.csv"), "part,count\n铰链,40");

    let code = r#"ooxml_unpack({path: "output.pptx", out_dir: "data"}); return ooxml_unpack("out/stock.xlsx").out_dir"#;
    let sheets = script(&place, code, &[]).exits(2, &["cannot remove"]);
    assert_eq!(sheets.stdout, "", "the folder is root's");
    let sheets = script(&place, &code.replace("data", "out/deck"), &[]).ok().json()["result"].take();
    let code = format!(
        r#"ooxml_pack({{dir: "out/deck", out_path: "b.pptx"}}); ooxml_pack({sheets}, "b.xlsx");
        ooxml_unpack("out/a.docx", "out/deck"); return doc_list("out/deck")[0]"#
    );
    assert_eq!(script(&place, &code, &[]).ok().json()["written_paths"], json!(["b.pptx", "b.xlsx"]));
    assert!(place.path("project/out/deck/word").exists() && !place.path("project/out/deck/ppt").exists());
}

#[test]
fn a_script_that_fails_says_why_and_leaves_the_folder_as_it_was() {
    let place = place();
    place.write("bad.xlsx", "PK no");
    symlink(place.path("home"), place.path("project/link")).unwrap();
    let cases = [
        ("null.x", "script", "of null"),
        ("doc_write('link/x', '')", "script", "leads outside"),
        ("await new ExcelJS.Workbook().xlsx.readFile('bad.xlsx')", "script", "bad.xlsx is corrupt"),
        ("Promise.reject(new Error('nobody waits')); return 1", "script", "nobody waits"),
        (
            r"const children = [new docx.Paragraph('a\u000bb')];
            docx.Packer.toBuffer(new docx.Document({sections: [{children}]})).then((all) => fs.writeFileSync('a.docx', all))",
            "script",
            "word/document.xml:1 [xml.01]",
        ),
        ("const f = () => f() + 1; f()", "script", "stack"),
        ("for (;;) new Promise(() => { for (;;); }).catch(() => {})", "timeout", "script timeout"),
        (
            "const all = []; for (;;) try { all.push(new Uint8Array(1e6).fill(1)) } catch { return 1 }",
            "out_of_memory",
            "memory",
        ),
    ];
    for (code, kind, detail) in cases {
        let timeout = if kind == "timeout" { "0.5" } else { "100" };
        let ran = script(
            &place,
            &format!("doc_write('half', 'AA==');\n{code}"),
            &["--timeout", timeout, "--memory", "96MiB"],
        );
        let report = ran.exits(1, &[]).json();
        assert!(report["code"] == kind && report["detail"].as_str().unwrap().contains(detail), "{report}");
        assert_eq!(report["script_path"], "s.js");
    }
    script(&place, "doc_write('half', ''); doc_write('.git/hooks/x', ''); return 1", &[])
        .exits(2, &["may not write .git"]);
    assert_eq!(tool(&place.path("project"), &["ls", "-A"]), "bad.xlsx\nlink\ns.js\n");
    place.cli(&["script", "none.js"]).exits(2, &["none.js"]);
}

#[test]
fn a_node_sees_its_input_and_fails_with_the_place() {
    let workflow = r#"
nodes:
  good: {script: "return [input.n + 1, process.env, doc_list('/src').length]", with: {n: 1}, env: {A: b}}
  quiet: {script: "doc_write('a', '')"}
  source: {script: "doc_write('/src/a', '')"}
  plain: {script: "new ExcelJS.Workbook()", image: base}
  thrown: {script: "const a = 1;\n  throw new Error('no')"}"#;
    let nodes = place().run(workflow, &[]).exits(1, &[]).json()["nodes"].take();
    assert_eq!(nodes["good"]["output"], json!([2, {"A": "b"}, 1]));
    assert_eq!(nodes["quiet"]["status"], "succeeded");
    for (node, said) in [("source", "outside"), ("plain", "image: office"), ("thrown", "2 |   throw new Error('no')")] {
        let error = &nodes[node]["error"];
        assert!(error["code"] == "script" && error["message"].as_str().unwrap().contains(said), "{error}");
    }
    place().run("nodes: {a: {script: 'return ${{ 1 }}'}}", &[]).exits(2, &["cannot hold an expression", "`with`"]);
}

#[test]
fn a_script_that_returns_nothing_and_streams_its_files_has_them_saved() {
    let place = place();
    let code = "const document = new docx.Document({sections: [{children: [new docx.Paragraph('a')]}]});
        docx.Packer.toStream(document).pipe(fs.createWriteStream(path.resolve(process.cwd(), 'a.docx')));
        const book = new ExcelJS.Workbook();
        book.addWorksheet('S').addRow([1]);
        book.xlsx.write(fs.createWriteStream('b.xlsx')).then(() => book.csv.write(fs.createWriteStream('c.csv')));";
    let reply = script(&place, code, &[]).ok().json();
    assert_eq!(reply, json!({"result": null, "written_paths": ["a.docx", "b.xlsx", "c.csv"]}));
    let code = "const book = new ExcelJS.Workbook();
        await book.xlsx.read(fs.createReadStream('b.xlsx'));
        return [book.worksheets[0].getCell('A1').value, fs.statSync('c.csv').size]";
    assert_eq!(script(&place, code, &[]).ok().json()["result"], json!([1, 1]));
}

#[test]
fn a_phrase_that_word_has_split_is_patched_and_libreoffice_shows_it() {
    let place = place();
    let project = place.path("project");
    let make = r#"import docx, docx.oxml
letter = docx.Document()
paragraph = letter.add_paragraph()
for number, text in enumerate(["Dear ", "S", "ir,"]):
    paragraph.add_run(text).element.set(docx.oxml.ns.qn("w:rsidR"), f"0000000{number}")
    paragraph._p.append(docx.oxml.OxmlElement("w:proofErr", {docx.oxml.ns.qn("w:type"): "spellStart"}))
paragraph.add_run(" welcome").bold = True
letter.save("letter.docx")"#;
    tool(&project, &[&installed("venv/bin/python"), "-c", make]);
    let code = "const {out_dir} = ooxml_unpack('letter.docx');
        fs_patch(`${out_dir}/word/document.xml`, [{old: 'Dear Sir', new: 'Dear Madam'}]);
        ooxml_pack(out_dir, 'new.docx')";
    script(&place, code, &[]).ok();
    let profile = format!("-env:UserInstallation=file://{}", place.path("office").display());
    tool(&project, &["soffice", &profile, "--headless", "--convert-to", "pdf", "new.docx"]);
    assert_eq!(tool(&project, &["pdftotext", "new.pdf", "-"]).trim(), "Dear Madam, welcome");
}

#[test]
fn a_script_times_itself_streams_a_deck_and_protects_a_sheet() {
    let place = place();
    place.write("a.png", "picture");
    let code = "const began = process.hrtime(), deck = new PptxGenJS();
        deck.addSlide().addImage({path: require.resolve('./a.png')});
        const pictures = (await JSZip.loadAsync(await deck.stream())).file(/png$/).length;
        const sheet = new ExcelJS.Workbook().addWorksheet('S');
        await sheet.protect('word');
        const [seconds, nanoseconds] = process.hrtime(began);
        return {...sheet.sheetProtection, pictures, has_passed: seconds + nanoseconds > 0}";
    let got = script(&place, code, &["--timeout", "100"]).ok().json()["result"].take();
    assert_eq!((&got["pictures"], &got["has_passed"]), (&json!(1), &json!(true)));
    let check = "import base64, hashlib, json, sys
got = json.loads(sys.argv[1])
key = hashlib.sha512(base64.b64decode(got['saltValue']) + 'word'.encode('utf-16le')).digest()
for n in range(100000): key = hashlib.sha512(key + n.to_bytes(4, 'little')).digest()
assert (got['spinCount'], base64.b64decode(got['hashValue'])) == (100000, key)";
    tool(&place.path("project"), &["python3", "-c", check, &got.to_string()]);
}
