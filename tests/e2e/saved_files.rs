//! Files as people and spreadsheets save them.

use droveway_tests::{Cluster, Place, Ran};
use serde_json::{Value, json};

use crate::outputs;

const WORKFLOW: &str = r#"
x-common: &common {value: "${{ [inputs.sample, inputs.mass] }}"}
inputs: {sample: {type: string}, mass: {type: number}}
nodes: {a: *common}
"#;

fn submit(place: &Place, name: &str, content: impl AsRef<[u8]>, more: &[&str]) -> Ran {
    place.write("w.yaml", WORKFLOW);
    place.write(name, content);
    place.cli(&[&["submit", "w.yaml", "--batch", name, "--wait", "--json"], more].concat())
}

fn rows(ran: Ran) -> Value {
    ran.ok().json_lines().iter().map(|run| outputs(run)["a"].take()).collect()
}

#[test]
fn a_batch_gives_the_clean_files_runs() {
    let place = Place::empty();
    let files = [
        ("a.csv", "sample,mass\n007,12.5\n\"a, b\",3\n"),
        ("a.csv", "Sample,MASS\n007,12.5\n\"a, b\",3\n"),
        ("a.csv", "sample, mass\n007, 12.5\n\"a, b\", 3\n"),
        ("a.csv", "\"mass\", \"sample\"\n12.5, \"007\"\n3, \"a, b\"\n"),
        ("a.csv", "sample;mass\r\n007;12,5\r\na, b;3\r\n"),
        ("a.csv", "\u{feff}sep=;\r\nsample;mass\r\n007;12,5\r\na, b;3\r\n"),
        ("a.csv", "Weights of week 3\n\nsample,mass\n007,12.5\n\"a, b\",3\n"),
        ("a.csv", "Weights, week 3;\n;\nsample;mass\n007;12.5\na, b;3\n;\n"),
        ("a.txt", "sample\tmass\r\n007\t12.5\r\n\"a, b\"\t3\r\n"),
        ("a.json", "\u{feff}[\n {\"sample\": \"007\",\n  \"mass\": 12.5},\n {\"sample\": \"a, b\", \"mass\": 3}\n]"),
        ("a.txt", "{\"sample\": \"007\", \"mass\": 12.5}\n\n{\"sample\": \"a, b\", \"mass\": 3}"),
    ];
    for (name, content) in files {
        assert_eq!(rows(submit(&place, name, content, &[])), json!([["007", 12.5], ["a, b", 3]]), "{content}");
    }
}

#[test]
fn a_batch_that_is_unclear_is_refused_with_the_cause() {
    let place = Place::empty();
    let files = [
        ("a.csv", "sample;mass\na;1,250\n", "a.csv:2: the input `mass` is unclear"),
        ("a.csv", "sample;mass\na;2,5\nb;1.250\n", "a.csv:3: the input `mass` is unclear"),
        ("a.csv", "sample,mass\na,1\nsample,mass\nb,2\n", "a.csv:3: it repeats the header"),
        ("a.csv", "sample,Sample,mass\na,b,1\n", "comes twice"),
        ("a.csv", "a,1\nsample,mass\nb,2\n", "a.csv:1: there is no input `a`"),
        (
            "a.json",
            "[{\"sample\": \"a\", \"mass\": 1},\n{\"sample\": \"a\", \"mass\": \"2\"}]",
            "a.json:2: the input `mass`",
        ),
        ("a.jsonl", "{\"sample\": \"a\", \"mass\": 1, \"mass\": 2}", "`mass` comes twice"),
    ];
    for (name, content, cause) in files {
        submit(&place, name, content, &[]).exits(2, &[cause]);
    }
    let utf16: Vec<u8> = "\u{feff}sample\tmass\r\na\t1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    submit(&place, "a.txt", utf16, &[]).exits(2, &["not UTF-8"]);
}

#[test]
fn no_row_of_a_single_column_is_taken_for_a_title() {
    let place = Place::empty();
    place.write("w.yaml", "inputs: {word: {type: string}}\nnodes: {a: {value: 1}}");
    place.write("a.csv", "term\napple\nword\nplum\n");
    place.cli(&["submit", "w.yaml", "--batch", "a.csv"]).exits(2, &["a.csv:1", "`term`"]);
}

#[test]
fn a_column_that_is_no_input_is_refused_unless_it_is_ignored() {
    let (place, content) = (Place::empty(), "sample,mass,Notes\na,1,weighed twice\nb,2\n");
    submit(&place, "a.csv", content, &[]).exits(2, &["`Notes`", "--ignore-column 'Notes'"]);
    assert_eq!(rows(submit(&place, "a.csv", content, &["--ignore-column", "notes"])), json!([["a", 1], ["b", 2]]));
}

#[test]
fn a_workflow_with_no_schedule_has_no_next_time() {
    let cluster = Cluster::start(0, &[]);
    cluster.write("w.yaml", "name: hook\nnodes: {a: {value: 1}}");
    cluster.cli(&["register", "w.yaml"]).ok();
    let listed = cluster.cli(&["schedule", "list"]).ok().stdout;
    assert_eq!(listed.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(), ["hook", "-"]);
    assert_eq!(cluster.cli(&["schedule", "list", "--json"]).ok().json()["next_at"], Value::Null);
}
