use std::collections::HashSet;

use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, Place};
use futures_util::{TryStreamExt, stream};
use serde_json::{Value, json};

use crate::block_on;

const ECHO: &str = r#"
inputs:
  code: {type: string}
  count: {type: integer}
  rush: {type: boolean, default: false}
  tags: {type: array, default: []}
nodes: {a: {echo: "${{ inputs }}", assert: {that: "${{ inputs.count != 13 }}", message: unlucky}}}
"#;

fn submit(place: &Place, name: &str, content: impl AsRef<[u8]>, args: &[&str]) -> droveway_tests::Ran {
    place.write("w.yaml", ECHO);
    place.write(name, content);
    place.cli(&[&["submit", "w.yaml", "--batch", name], args].concat())
}

#[test]
fn every_way_of_saving_the_same_rows_gives_the_same_inputs() {
    let wanted = [
        json!({"code": "007", "count": 1, "rush": true, "tags": ["a", "b"]}),
        json!({"code": "x;y,\"z\"\nw", "count": 20, "rush": false, "tags": []}),
    ];
    let files = [
        ("clean.csv", "code,count,rush,tags\n007,1,true,\"[\"\"a\"\",\"\"b\"\"]\"\n\"x;y,\"\"z\"\"\nw\",20,,\n".to_owned()),
        ("excel.CSV", "\u{feff}\r\ncode;count;rush;tags;\r\n007;1;TRUE;\"[\"\"a\"\",\"\"b\"\"]\";\r\n;;;;\r\n\r\n\"x;y,\"\"z\"\"\nw\"; 20 ;FALSE;;".to_owned()),
        ("tabs.tsv", "tags\trush\tcount\tcode\r\n[\"a\", \"b\"]\tTrue\t1\t007\r\n\t\t20\t\"x;y,\"\"z\"\"\nw\"\r\n".to_owned()),
        ("lines.jsonl", format!("\u{feff}{}\r\n\r\n{}", wanted[0], wanted[1])),
    ];
    let place = Place::empty();
    for (name, content) in files {
        let runs = submit(&place, name, content, &["--wait", "--json"]).exits(0, &["2 succeeded"]).json_lines();
        assert_eq!(runs.iter().map(|run| run["nodes"]["a"]["output"].clone()).collect::<Vec<_>>(), wanted, "{name}");
    }
}

#[test]
fn bad_lines_are_named_and_nothing_starts() {
    let cases: [(&str, &[u8], &[&str]); 8] = [
        (
            "a.jsonl",
            b"{\"code\": \"a\", \"count\": 1}\n\n{\"code\": \"b\"}\n{oops\n[]",
            &[
                "a.jsonl:3: the input `count` is required",
                "a.jsonl:4: it is not a JSON object",
                "a.jsonl:5:",
                "3 of 4",
                "No line was accepted",
            ],
        ),
        (
            "b.csv",
            b"code,count\r\n\"two\nlines\",1\r\n\r\nb,many\r\nc,1,5\r\nd\r\n",
            &[
                "b.csv:5: the input `count` is wrong",
                "\"many\"",
                "b.csv:6: its cell 3",
                "b.csv:7: it ends after cell 1",
            ],
        ),
        ("c.csv", b"a,1\nb,2\n", &["c.csv:1: there is no input `a`", "header"]),
        ("d.csv", b"code,cuont\na,1\n", &["did you mean `count`?"]),
        ("e.csv", b"code,count\nM\xfcller,1\n", &["e.csv:2: it is not UTF-8"]),
        ("f.csv", b"count,code\n1,a\n2,\"open\n3,c\n", &["f.csv:3: a quote opens here"]),
        ("h.csv", b"code,count\ra,1\r", &["CR alone"]),
        ("g.csv", b"code,count\n", &["has no rows"]),
    ];
    let place = Place::empty();
    for (name, content, said) in cases {
        assert_eq!(submit(&place, name, content, &[]).exits(2, said).stdout, "");
    }
    assert!(!place.path("home/runs").exists());
}

#[test]
fn the_same_key_gives_the_same_runs_and_refuses_other_content() {
    let (local, cluster) = (Place::empty(), Cluster::start(1, &[]));
    for place in [&local, &cluster] {
        let cut_off = submit(place, "in.csv", "code,count\na,1\nb,13\n", &["--key", "k"]).ok().stdout;
        let whole = submit(place, "in.csv", "code,count\na,1\nb,13\nc,3\n", &["--key", "k", "--wait"]);
        let whole =
            whole.exits(1, &["2 had their runs already", "line 3, run", "unlucky", "2 succeeded, 1 failed"]).stdout;
        assert!(whole.starts_with(&cut_off) && whole.lines().count() == 3);
        let other = submit(place, "in.csv", "code,count\na,1\nB,13\nc,3\nd,4\n", &["--key", "k"])
            .exits(2, &["1 of 4 rows were accepted", "in.csv:3", "use a new key"]);
        assert_eq!(other.stdout.lines().next(), whole.lines().next());

        let single = |count| place.cli(&["submit", "w.yaml", "-i", "code=s", "-i", count, "--key", "one"]);
        assert_eq!(single("count=1").ok().stdout, single("count=1").ok().stdout);
        single("count=2").exits(2, &["use a new key"]);
        submit(place, "in.csv", "code,count\ns,1\n", &["--key", "one"]).exits(2, &["with no batch"]);
        assert_eq!(place.cli(&["list", "--json"]).ok().json_lines().len(), 4);
    }
}

#[test]
fn a_batch_goes_on_through_a_killed_coordinator_and_makes_no_run_twice() {
    const RUNS: usize = 3000;
    let mut cluster = Cluster::start(0, &[]);
    let workflow = Workflow::from_text("inputs: {n: {type: integer}}\nnodes: {a: {echo: '${{ inputs.n }}'}}");
    let inputs = (0..=RUNS).map(|n| if n == 1 { json!({"n": "one"}) } else { json!({"n": n}) });
    let answers = block_on(async {
        let (mut batch, mut answers) = (cluster.client().batch(&workflow, stream::iter(inputs)), Vec::new());
        while let Some(answer) = batch.try_next().await.unwrap() {
            answers.push(answer);
            if [10, 700].contains(&answers.len()) {
                cluster.restart_coordinator();
            }
        }
        answers
    });
    assert!(
        answers.iter().map(|answer| answer.position).eq(0..=RUNS as u64) && answers[1].refusal.contains("`n` is wrong")
    );
    let listed = cluster.cli(&["list", "--json", "--limit", "100000"]).ok().json_lines();
    let ids: HashSet<_> = answers.iter().map(|answer| Value::from(answer.id.as_str())).collect();
    assert!(listed.len() == RUNS && listed.iter().all(|run| ids.contains(&run["id"])));

    // The last ones wait in the store, and can be cancelled there.
    let (last, cancelled) = (&answers[RUNS].id, &answers[RUNS - 1].id);
    assert!(cluster.get(last)["reason"].as_str().unwrap().starts_with("waiting for its turn"));
    cluster.cli(&["cancel", cancelled]).ok();
    assert_eq!(crate::event_types(&cluster, cancelled, "a"), ["node.cancelled"]);
    cluster.restart_coordinator();
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(last)["nodes"]["a"]["output"], RUNS);
    droveway_tests::eventually("all have ended", || {
        cluster.cli(&["list", "--json", "--status", "running"]).ok().stdout.is_empty()
    });
}

#[test]
fn runs_that_only_wait_do_not_hold_their_batch_back() {
    let cluster = Cluster::start(1, &[]);
    cluster.write("w.yaml", "nodes: {a: {echo: 1}, gate: {needs: a, approval: {}}}");
    cluster.write("in.jsonl", "{}\n".repeat(700));
    let ids = cluster.cli(&["submit", "w.yaml", "--batch", "in.jsonl"]).ok().stdout;
    assert_eq!(cluster.until(ids.lines().last().unwrap(), "gate", "waiting")["reason"], "waiting for approval");
}
