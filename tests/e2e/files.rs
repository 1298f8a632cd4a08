//! Files arrive as they were.

use droveway_tests::{Cluster, Place, tool};
use serde_json::json;

use crate::outputs;

fn sh(place: &Place, script: &str) -> String {
    tool(&place.path("project"), &["sh", "-ec", script])
}

#[test]
fn modes_and_times_survive_every_step() {
    let place = Place::new();
    sh(
        &place,
        "echo 1 > old; echo 2 > new; echo 3 > ../given; chmod 604 old; chmod 755 new
                touch -d @1000000000 old; touch -d @1500000000.5 new; touch -d @1200000000 ../given",
    );
    let workflow = r#"
defaults: {capture: lines}
nodes:
  first: {shell: "cd /src; ls -t old new; stat -c '%a %Y' old new /in/given; cp -p old /out; chmod 640 /out/old"}
  second: {needs: first, shell: "stat -c '%a %Y' /in/first/old"}
"#;
    let run = place.run(workflow, &["--file", "given=../given"]).ok().json();
    let first = ["new", "old", "604 1000000000", "755 1500000000", "644 1200000000"];
    assert_eq!(outputs(&run), json!({"first": first, "second": ["640 1000000000"]}));
    place.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "saved"]).ok();
    assert_eq!(sh(&place, "stat -c '%a %Y' saved/first/old"), "640 1000000000\n");
}

#[test]
fn under_a_root_worker_files_belong_to_the_tasks_user() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&[], &[]);
    let workflow = r#"
nodes:
  make: {shell: "mkdir -m 700 /out/own; touch /out/own/file"}
  look: {needs: make, shell: "stat -c %u:%g /src /src/workflow.yaml /in/make /in/make/own/file | uniq; id -u", capture: lines}
"#;
    assert_eq!(outputs(&cluster.run(workflow, &[]).ok().json())["look"], json!(["0:0", "0"]));
}

#[test]
fn links_are_kept_and_what_cannot_be_is_a_warning() {
    let place = Place::new();
    sh(&place, "ln -s /etc/hostname outside");
    let workflow = r#"
nodes:
  a: {shell: "echo data > /out/data.txt; ln -s /out/data.txt /out/latest.txt"}
  b: {needs: a, shell: "ln -s /in/a/data.txt /out/carried.txt; mkfifo /out/pipe"}
  c: {needs: [a, b], shell: "readlink /in/a/latest.txt; cat /in/a/latest.txt /in/b/carried.txt", capture: lines}
"#;
    let run = place.run(workflow, &[]).exits(0, &["/src/outside is not kept", "/out/pipe is not kept"]).json();
    assert_eq!(outputs(&run)["c"], json!(["data.txt", "data", "data"]));
    assert_eq!(run["warnings"].as_array().unwrap().len(), 2);
    place.cli(&["get", run["id"].as_str().unwrap()]).exits(0, &["/src/outside", "/out/pipe"]);
}

#[test]
fn a_file_that_git_tracks_is_there_though_gitignore_matches_it() {
    let place = Place::new();
    sh(&place, "chown 0 .; git init -q; mkdir data; touch data/tracked.csv data/untracked.csv data/unwanted.csv
                echo data/ > .gitignore; echo unwanted.csv > .drovewayignore; git add -f data/tracked.csv data/unwanted.csv");
    let run = place.run("nodes: {a: {run: [ls, /src/data], capture: lines}}", &[]).ok().json();
    assert_eq!(outputs(&run)["a"], json!(["tracked.csv"]));
}

#[test]
fn the_files_of_a_task_that_failed_are_kept() {
    let place = Place::new();
    let workflow = r#"
defaults: {capture: text}
nodes:
  test: {shell: "echo red > /out/report.txt; exit 1"}
  always: {needs: test, join: always, run: [cat, /in/test/report.txt]}
finally:
  last: {needs: test, join: always, run: [cat, /in/test/report.txt]}
"#;
    let run = place.run(workflow, &[]).exits(1, &[]).json();
    assert_eq!(outputs(&run), json!({"test": null, "always": "red", "last": "red"}));
    place.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "saved"]).exits(0, &["has failed"]);
    assert_eq!(place.read("saved/test/report.txt"), "red\n");
}

#[test]
fn large_artifacts_are_the_same_on_the_worker_that_made_them_as_on_another() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.add_worker(&["--queue", "other"]);
    let workflow = |oddity: &str| {
        let make = format!(
            "cd /out; seq 300000 > large; mkdir -m 500 closed; touch -d @1500000000 old; chmod 40 old
            ln -s large link; {oddity}; chmod 700 .; stat -c %i large"
        );
        let look = "cd /in/make; stat -c %i large; stat -c '%a %u' .; stat -c '%N %F %a %u %y' *; sha256sum link";
        let nodes = json!({
            "make": {"shell": make},
            "here": {"needs": "make", "shell": format!("{look}; ln -s /in /out/all; ln -s /in/make /out/one")},
            "there": {"needs": "make", "shell": look, "queue": "other"},
            "last": {"needs": "here", "shell": "cd /in/here; cat all/make/large one/large | wc -l"},
        });
        json!({"defaults": {"capture": "lines"}, "nodes": nodes}).to_string()
    };
    for (oddity, is_kept) in [("true", true), ("chmod u+s large", false), ("mkfifo pipe", false)] {
        let outputs = outputs(&cluster.run(&workflow(oddity), &[]).ok().json());
        let [made, here, there] = ["make", "here", "there"].map(|node| outputs[node].as_array().unwrap());
        assert_eq!(here[1..], there[1..], "{oddity}");
        assert!(!is_kept || made[0] == here[0], "the worker has fetched what it made");
        assert_eq!(outputs["last"], json!(["600000"]));
    }
}

#[test]
fn the_tasks_of_a_mapped_graph_see_all_that_a_large_map_has_left() {
    let cluster = Cluster::start(1, &[]);
    let workflow = r#"
defaults: {capture: text}
nodes:
  make: {map: "${{ range(360) }}", shell: "echo $N > /out/n", env: {N: "${{ item }}"}, cache: {ttl: 1h, files: []}}
  use:
    needs: make
    map: [7, 359]
    with: {n: "${{ item }}"}
    graph:
      nodes:
        one: {shell: "cp /in/make/$N/n /out; ls /in/make | wc -l", env: {N: "${{ inputs.n }}"}, cache: {ttl: 1h, files: []}}
        two: {needs: one, shell: "echo $(ls /in) $(cat /in/one/n /in/make/1/n) $(grep -c ' /in/make ' /proc/mounts)"}
        part: {files: {all: make, first: make/0}, shell: "echo $(ls /in) $(cat /in/all/2/n /in/first/n)"}
      outputs: {all: ["${{ nodes.one.output }}", "${{ nodes.two.output }}", "${{ nodes.part.output }}"]}
  mixed:
    needs: make
    map: [7, 359]
    files: {all: make, mine: "make/${{ item }}/n"}
    shell: echo $(cat /in/mine /in/all/5/n) $(grep -c ' /in/all ' /proc/mounts)
"#;
    // All tasks share one mount of it.
    let seen = |n| json!({"all": ["360", format!("make one {n} 1 1"), "all first 2 0"]});
    let outputs = outputs(&cluster.run(workflow, &[]).ok().json());
    assert_eq!(outputs["use"], json!([seen(7), seen(359)]));
    assert_eq!(outputs["mixed"], json!(["7 5 1", "359 5 1"]));
}
