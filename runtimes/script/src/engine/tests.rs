use droveway_runtime_api::Folder;
use serde_json::{Value, json};

use super::*;

fn run_in(folder: &std::path::Path, source: &str) -> Value {
    let project = Rc::new(Project::new(Folder::open(folder).unwrap(), Vec::new(), "unpacked".into()));
    match run(&Call { source, input: r#"{"n": 2}"#, env: Vec::new() }, &project) {
        Ok(json) => serde_json::from_str(&json).unwrap(),
        Err(report) => json!(report),
    }
}

fn result(source: &str) -> Value {
    run_in(tempfile::tempdir().unwrap().path(), source)
}

#[test]
fn main_runs_once_however_it_is_declared_and_called() {
    let declarations = [
        "async function main() { return ++calls }",
        "function main() { return ++calls }",
        "const main = async () => ++calls;",
        "export const main = async () => ++calls;",
        "export default async function main() { return ++calls }",
    ];
    let calls = [
        "",
        "main()",
        "await main();",
        "void main() // go",
        "Promise.resolve(main()).then(console.log).catch(e => { console.error(e); process.exit(1) })",
        "Promise.resolve(main()).then(() => process.exit(0))",
        "(async () => { try { await main() } catch {} })()",
        "if (require.main === module) main();",
        "if (import.meta.main) { await main() }",
        "setTimeout(main, 1)",
        "module.exports = { main }",
    ];
    for (declaration, call) in declarations.iter().flat_map(|declaration| calls.map(|call| (declaration, call))) {
        let script = format!("\u{feff}#!/usr/bin/env node\r\nlet calls = 0;\r\n{declaration}\r\n{call}");
        assert_eq!(result(&script), 1, "{script}");
    }
    for script in
        ["return await input.n", "(async () => input.n)()", "export default () => 2", "exports.main = () => 2"]
    {
        assert_eq!(result(script), 2, "{script}");
    }
}

#[test]
fn imports_are_bound_in_every_spelling() {
    let script = "const early = j('a', 'b');
        import fs, {
            existsSync as exists,
        } from 'node:fs'
        import * as p from 'PATH'; import { join as j } from \"path\";
        const fs = require('fs');
        const { basename } = require('path'), text = `
        import x from 'nothing'`;
        return [early, exists('.'), p.dirname('a/b/c'), basename('a/b.txt', '.txt'), (await import('fs')) === fs, text.trim()]";
    assert_eq!(result(script), json!(["a/b", true, "a/b", "b", true, "import x from 'nothing'"]));
}

#[test]
fn failures_name_their_place_in_the_authors_text() {
    let cases = [
        ("import {\n a } from 'fs'\nconst 名 = “x”;", "parse", "SyntaxError", 3, 11),
        ("let a = 1;\nlet a = 2;", "parse", "SyntaxError", 2, 7),
        ("import fs from 'fs'\nconst main = () => 1; '名'; missing()", "runtime", "missing is not defined", 2, 28),
        ("async function main() {\n  await 1;\n  throw 'text'\n}\nmain().catch(() => {})", "runtime", "text", 3, 3),
        ("\nimport _ from 'lodash'", "runtime", "exceljs, docx, pptxgenjs, pdf-lib", 2, 15),
        ("setTimeout(() => {\n fetch('x') }, 1); return 1", "runtime", "no network", 2, 2),
    ];
    for (script, kind, detail, line, column) in cases {
        let report = result(script);
        assert_eq!(report["error"], format!("JavaScript {kind} error"), "{report}");
        assert!(report["detail"].as_str().unwrap().contains(detail), "{report}");
        assert_eq!(json!([report["line"], report["column"]]), json!([line, column]), "{report}");
        assert_eq!(report["source"], script.lines().nth(line - 1).unwrap());
    }
    assert_eq!(result("x = “a”")["quote_diagnostics"][0]["code_point"], "U+201C");
    for (script, detail) in [
        ("Promise.reject(new Error('nobody waits')); return 1", "nobody waits"),
        ("(async () => { await 1; null.x })(); function main() { return 1 }", "of null"),
        ("await new Promise(() => {})", "never settles"),
        ("const a = {}; a.a = a; return a", "not JSON"),
    ] {
        assert!(result(script)["detail"].as_str().unwrap().contains(detail), "{script}");
    }
}

#[test]
fn timers_fire_in_order_and_those_left_over_do_not_delay_the_end() {
    let script = "const seen = [], note = (what) => seen.push(what);
        setTimeout(note, 30, 'late'); setTimeout(note, 0, 'first'); setImmediate(note, 'second');
        clearTimeout(setTimeout(note, 1, 'cleared')); setTimeout(note, 10, 'middle'); process.nextTick(note, 'tick');
        setTimeout(() => {}, 1e9); setInterval(() => {}, 5);
        await new Promise((done) => setTimeout(done, 30));
        return seen";
    assert_eq!(result(script), json!(["tick", "first", "second", "middle", "late"]));
}

#[test]
fn nothing_is_changed_or_ignored_without_a_word() {
    let refused = [
        ("return {mean: 0 / 0}", "\"mean\" is NaN"),
        ("return [1 / 0]", "is Infinity"),
        ("return JSON.parse('7615917337495251231')", "too large to be exact"),
        ("return {at: new Date('soon')}", "an invalid Date"),
        ("return new Map([[1, 2]])", "of the type Map"),
        ("return {a: [Promise.resolve(1)]}", "of the type Promise"),
        ("return Buffer.from('a')", "of the type Buffer"),
        ("process.exitCode = 3; return 1", "exitCode to 3"),
        ("return (1234.5).toLocaleString('de-DE')", "no Intl"),
        ("return 'a2'.localeCompare('a10', undefined, {numeric: true})", "no Intl"),
        ("return fs.readdirSync('.', {recursive: true})", "recursive"),
        ("for (const n of '12') fs.writeFileSync('a', n, {flag: 'wx'})", "exists already"),
    ];
    for (script, detail) in refused {
        assert!(
            result(script)["detail"].as_str().is_some_and(|said| said.contains(detail)),
            "{script}: {}",
            result(script)
        );
    }
    let right = [
        (
            "return [2n ** 62n + 1n, 1e21, new Date(0)]",
            json!([4611686018427387905_u64, 1e21, "1970-01-01T00:00:00.000Z"]),
        ),
        (
            "for (const n of '12') fs.writeFileSync('a', n, {flag: 'a'}); return fs.readFileSync('a', 'utf8')",
            json!("12"),
        ),
        ("return (-1234567.8915).toLocaleString('en-US')", json!("-1,234,567.892")),
        (
            "return [1.005, 1000].map(n => n.toLocaleString('zh-CN', {minimumFractionDigits: 2, maximumFractionDigits: 2}))",
            json!(["1.01", "1,000.00"]),
        ),
        ("function main() {}", json!(null)),
        ("const late = Promise.reject(1); await null; return late.catch(() => 2)", json!(2)),
        ("fs.writeFileSync('a', [0xe9]); return fs.readFileSync('a', 'latin1')", json!("é")),
        ("return crypto.getRandomValues(new Uint32Array(4)).filter(Boolean).length", json!(4)),
    ];
    for (script, expected) in right {
        assert_eq!(result(script), expected, "{script}");
    }
}

#[test]
fn files_stay_inside_the_project() {
    let outer = tempfile::tempdir().unwrap();
    let project = outer.path().join("project");
    std::fs::create_dir_all(project.join("node_modules")).unwrap();
    std::fs::write(outer.path().join("secret"), "x").unwrap();
    for (target, name) in [("..", "up"), ("../new", "dangling"), ("z/a.txt", "inside")] {
        std::os::unix::fs::symlink(target, project.join(name)).unwrap();
    }
    for call in ["doc_read('../secret')", "doc_read('up/secret')", "doc_list('up')", "doc_read('/etc/passwd')"]
        .into_iter()
        .chain(["doc_write('a/../../new', '')", "doc_write('up/a/b', '')", "doc_write('dangling', '')"])
    {
        let report = run_in(&project, &format!("return {call}"));
        assert!(report["detail"].as_str().unwrap().contains("leads outside"), "{report}");
    }
    assert_eq!(outer.path().read_dir().unwrap().count(), 2);
    let script = "fs.writeFileSync('z/a.txt', 'one two two 名'); doc_write('.hidden', ''); doc_write_bytes('~$lock', [1]);
        fs_patch({path: 'inside', edits: [{old: 'one', new: '1'}, {old: 'two', new: '2', replace_all: true}]});
        let missed;
        try { fs_patch('z/a.txt', [{old: '1', new: 'x'}, {old: '2', new: 'y'}, {old: '3', new: 'z'}]) } catch (e) { missed = e.missed }
        return [fs.readdirSync('.'), doc_exists('up/secret'), fs.readFileSync('z/a.txt').toString(), missed.map(m => m.reason)]";
    let expected = json!([["z", "dangling", "inside", "up"], false, "1 2 2 名", ["multiple matches", "not found"]]);
    assert_eq!(run_in(&project, script), expected);
}

#[test]
fn streams_callbacks_and_paths_work_as_in_node() {
    let script = "const seen = [], stream = fs.createWriteStream('d/a.txt');
        stream.write('one '); stream.end(Buffer.from('two'));
        await new Promise((done) => stream.on('close', done));
        await new Promise((done) => fs.writeFile(path.resolve('d', '../b'), 'b', done));
        await fs.promises.appendFile(path.join(__dirname, 'b'), 'c');
        await new Promise((done) => fs.readFile('none', (error) => done(seen.push(error.code))));
        await new Promise((done) => fs.createReadStream('b').pipe(fs.createWriteStream('c')).on('finish', done));
        const [file, folder] = ['d/a.txt', 'd'].map(fs.statSync);
        return [seen, file.size, file.isFile(), folder.isDirectory(), fs.readFileSync('c', 'utf8'),
            path.relative(process.cwd(), path.resolve('d/./e')), path.parse('/x/y.tar.gz'), path.join('a/b', '..', 'c')]";
    let parsed = json!({"root": "/", "dir": "/x", "base": "y.tar.gz", "ext": ".gz", "name": "y.tar"});
    assert_eq!(result(script), json!([["ENOENT"], 7, true, true, "bc", "d/e", parsed, "a/c"]));
    for (script, detail) in [
        ("fs.createWriteStream('../a').end('x')", "leads outside"),
        ("fs.createWriteStream('a').write('x'); fs.writeFileSync('a.docx', 'text')", "it was not written"),
    ] {
        assert!(result(script)["detail"].as_str().is_some_and(|said| said.contains(detail)), "{script}");
    }
    let place = tempfile::tempdir().unwrap();
    run_in(place.path(), "fs.createWriteStream('left-open').write('kept')");
    assert_eq!(std::fs::read_to_string(place.path().join("left-open")).unwrap(), "kept");
}
