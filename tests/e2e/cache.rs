//! A cached result is the one that a fresh run would give.

use droveway_tests::{Cluster, Place, Ran, tool};
use serde_json::json;

use crate::outputs;

/// The nodes whose results came from the cache.
fn hits(ran: Ran) -> Vec<String> {
    let run = ran.ok().json();
    run["nodes"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, node)| node["cached"] == true)
        .map(|(id, _)| id.clone())
        .collect()
}

#[test]
fn a_key_covers_secrets_positions_and_rounds() {
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    let workflow = r#"
defaults: {capture: text}
nodes:
  secret: {shell: 'echo ${#KEY}', secrets: KEY, cache: {ttl: 1h}}
  items: {map: [x, x], parallel: 1, shell: echo $DROVEWAY_NODE, cache: {ttl: 1h}}
  rounds: {loop: {until: "${{ iteration == 1 }}"}, shell: echo $DROVEWAY_NODE, cache: {ttl: 1h}}
"#;
    for place in [&local, &cluster] {
        place.write("w.yaml", workflow);
        let run = |key| place.cli_with(&[("KEY", key)], "", &["run", "w.yaml", "--secret", "KEY", "--json"]);
        for (key, length) in [("first", "5"), ("the second", "10")] {
            let expected = json!({"secret": length, "items": ["items[0]", "items[1]"], "rounds": "rounds[1]"});
            assert_eq!(outputs(&run(key).ok().json()), expected);
        }
        assert!(hits(run("first")).contains(&"secret".to_owned()));
    }
}

#[test]
fn a_node_with_a_volume_needs_a_key_for_its_version() {
    let place = Place::new();
    let workflow = |cache: &str| {
        format!(
            "nodes: {{a: {{run: [cat, /data/n], volumes: {{data: /data}}, capture: json, cache: {{ttl: 1h{cache}}}}}}}"
        )
    };
    let run = |content: &str, cache: &str| {
        place.write("../data/n", content);
        place.run(&workflow(cache), &["--volume", "data=../data"])
    };
    run("1", "").exits(2, &["volumes", "key"]);
    assert_eq!(outputs(&run("1", ", key: v1").ok().json())["a"], 1);
    assert_eq!(hits(run("1", ", key: v1")), ["a"]);
    assert_eq!(outputs(&run("2", ", key: v2").ok().json())["a"], 2);
}

#[test]
fn what_a_task_cannot_see_is_no_reason_to_run_it_again() {
    let place = Place::new();
    let workflow = r#"
defaults: {capture: lines}
nodes:
  first: {shell: "ls /src; echo made > /out/file", cache: {ttl: 1h, files: [first.*]}}
  whole: {shell: "ls /src", cache: {ttl: 1h}, resources: {memory: 64MiB}, timeout: 1m}
  last: {needs: first, shell: "sh /src/last.sh", cache: {ttl: 1h, files: [last.sh]}}
  plain: {shell: "ls /src"}
"#;
    place.write("first.txt", "");
    place.write("last.sh", "cat /in/first/file");
    let expected = json!({
        "first": ["first.txt"],
        "whole": ["first.txt", "last.sh"],
        "last": ["made"],
        "plain": ["first.txt", "last.sh", "workflow.yaml"],
    });
    assert_eq!(outputs(&place.run(workflow, &[]).ok().json()), expected);

    tool(&place.path("project"), &["touch", "-d", "@1000000000", "first.txt", "last.sh"]);
    let reworded = format!("# A comment\n{}", workflow.replace("64MiB", "96MiB").replace("1m", "2m"));
    assert_eq!(hits(place.run(&reworded, &[])), ["first", "whole", "last"]);
    place.write("last.sh", "cat /in/first/file /in/first/file");
    assert_eq!(outputs(&place.run(workflow, &[]).ok().json())["last"], json!(["made", "made"]));
    place.write("last.sh", "true");
    assert_eq!(hits(place.run(workflow, &[])), ["first"]);
    tool(&place.path("project"), &["chmod", "+x", "first.txt"]);
    assert!(!hits(place.run(workflow, &[])).contains(&"first".to_owned()));
}
