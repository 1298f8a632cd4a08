//! Graphs, loops, matrices and the files that pass between them.

use droveway_tests::{Cluster, Place};
use serde_json::json;

use crate::statuses;

#[test]
fn a_graph_in_its_own_file_has_typed_inputs_and_the_outer_defaults() {
    let place = Place::new();
    place.write("lib/greet.yaml", "inputs: {who: {type: string}, mark: {default: '!'}}\nnodes: {inner: {graph: say.yaml, with: {text: '${{ inputs.who ~ inputs.mark }}'}}}\noutputs: {said: '${{ nodes.inner.output.said }}'}");
    place.write("lib/say.yaml", "inputs: {text: {}}\nnodes: {say: {shell: 'echo $GREETING $TEXT', env: {TEXT: '${{ inputs.text }}'}, capture: text}}\noutputs: {said: '${{ nodes.say.output }}'}");
    let workflow = |with: &str| {
        format!(
            "inputs: {{word: {{default: Hi}}}}\ndefaults: {{env: {{GREETING: '${{{{ inputs.word }}}}'}}}}\nnodes: {{each: {{map: [Ada, 7], tolerate: 1, graph: lib/greet.yaml, with: {with}}}}}"
        )
    };
    let run = place.run(&workflow("{who: '${{ item }}'}"), &[]).ok().json();
    assert_eq!(run["nodes"]["each"]["output"], json!([{"said": "Hi Ada!"}, null]));
    assert!(run["nested"]["each[1]"]["error"]["message"].as_str().unwrap().contains("the input `who` is wrong"));
    let id = run["id"].as_str().unwrap();
    assert_eq!(place.cli(&["logs", id, "each[0].inner.say"]).ok().stdout, "Hi Ada!\n");
    place.cli(&["logs", id, "each[0]"]).exits(2, &["'each[0].inner.say'"]);

    place.run(&workflow("{how: x}"), &[]).exits(2, &["workflow.yaml:3:", "no input `how`"]);
    place.run(&workflow("{}"), &[]).exits(2, &["needs the input `who`"]);
    place.write("lib/say.yaml", "inputs: {text: {}}\nnodes:\n  say: {graph: ../lib/greet.yaml}");
    place.run(&workflow("{who: x}"), &[]).exits(2, &["lib/say.yaml:3:16", "lib/greet.yaml includes itself"]);
}

#[test]
fn graphs_nest_sixteen_deep_and_no_deeper() {
    let nested = |depth| {
        (0..depth)
            .fold(json!({"nodes": {"g": {"value": 1}}}), |inner, _| json!({"nodes": {"g": {"graph": inner}}}))
            .to_string()
    };
    let place = Place::empty();
    place.run(&nested(16), &[]).ok();
    place.run(&nested(17), &[]).exits(2, &["nested 17 deep; the limit is 16"]);
}

#[test]
fn loops_update_then_test_and_fail_at_their_limit() {
    let workflow = r#"
nodes:
  double: {loop: {state: 1, until: "${{ state > 100 }}"}, echo: "${{ state * 2 }}"}
  once: {loop: {state: 5, update: "${{ [state, result, iteration] }}", until: true}, value: ran}
  each: {map: [1, 3], loop: {state: 0, until: "${{ state >= 6 }}"}, value: "${{ state + item + 1 }}"}
  choose:
    loop: {state: [], update: "${{ state + [result.took] }}", until: "${{ iteration == 2 }}"}
    graph:
      nodes:
        even: {when: "${{ iteration is even }}", value: even}
        odd: {when: "${{ iteration is odd }}", value: odd}
      outputs: {took: "${{ nodes.even.output or nodes.odd.output }}"}
  endless: {loop: {until: false}, value: 1}
  breaks: {loop: {until: false}, value: "${{ 1 // (2 - iteration) }}"}
"#;
    let nodes = &Place::empty().run(workflow, &[]).exits(1, &["32 rounds", "breaks[2]"]).json()["nodes"];
    let outputs = ["double", "once", "each", "choose"].map(|id| nodes[id]["output"].clone());
    assert_eq!(outputs, [json!(128), json!([5, "ran", 0]), json!([6, 8]), json!(["even", "odd", "even"])]);
    assert_eq!(nodes["endless"]["error"]["code"], "loop_limit");
}

#[test]
fn past_its_tolerance_a_map_starts_no_new_item() {
    let workflow = r#"
nodes:
  cells: {map: {matrix: {a: [1, 2], b: "${{ ['x', 'y'] }}"}}, value: "${{ item.a ~ item.b }}"}
  within: {map: "${{ range(10) }}", tolerate: 20%, assert: {that: "${{ item > 1 }}"}, echo: "${{ item }}"}
  past: {map: "${{ range(10) }}", parallel: 1, tolerate: 1, run: [test, "${{ item }}", -lt, 3]}
"#;
    let nodes = &Place::new().run(workflow, &[]).exits(1, &[]).json()["nodes"];
    assert_eq!(nodes["cells"]["output"], json!(["1x", "1y", "2x", "2y"]));
    assert_eq!(nodes["within"]["output"], json!([null, null, 2, 3, 4, 5, 6, 7, 8, 9]));
    assert_eq!(nodes["past"]["items"], json!({"total": 10, "succeeded": 3, "failed": 2}));
    assert!(nodes["past"]["error"]["message"].as_str().unwrap().starts_with("past[4]: exited with code 1"));
}

#[test]
fn files_of_the_run_and_of_needs_appear_where_they_are_asked_for() {
    let cluster = Cluster::start(1, &[]);
    cluster.write("../data/one.txt", "one\n");
    cluster.write("../data/.env", "kept\n");
    let workflow = r#"
defaults: {capture: lines}
nodes:
  make: {map: [a, b], env: {V: "${{ item }}"}, shell: "mkdir /out/d; echo $V > /out/d/f"}
  all: {needs: make, shell: &list "cd /in; find . -type f | sort"}
  some: {needs: make, files: {second: make/1/d, just-one: make/0/d/f, renamed: table}, shell: *list}
  inherited: {needs: make, files: {raw: make/1}, graph: {nodes: {see: {files: {deep: raw/d/f}, shell: cat /in/deep}}, outputs: {saw: "${{ nodes.see.output }}"}}}
  absent: {needs: make, files: {x: make/0/nothing}, shell: *list}
  unknown: {files: {x: tabel}, shell: *list}
"#;
    let ran = cluster.run(workflow, &["--file", "table=../data/one.txt", "--file", "folder=../data"]);
    let nodes = &ran.exits(1, &["\"nothing\" from a need's /out", "did you mean `table`?"]).json()["nodes"];
    assert_eq!(
        nodes["all"]["output"],
        json!(["./folder/.env", "./folder/one.txt", "./make/0/d/f", "./make/1/d/f", "./table"])
    );
    assert_eq!(nodes["some"]["output"], json!(["./just-one", "./renamed", "./second/f"]));
    assert_eq!(nodes["inherited"]["output"]["saw"], json!(["b"]));
    cluster.run(workflow, &["--file", "make=../data"]).exits(2, &["has the name of a node"]);
    cluster.run(workflow, &["--file", "x=../nowhere"]).exits(2, &["--file x=../nowhere", "No such file"]);
}

#[test]
fn a_map_after_a_large_map_shares_one_list_of_files() {
    let workflow = r#"
nodes:
  make: {map: "${{ range(400) }}", run: [sh, -c, "echo $0 > /out/n", "${{ item }}"]}
  read: {needs: make, map: [7, 399], run: [cat, "/in/make/${{ item }}/n"], capture: json}
"#;
    assert_eq!(Place::new().run(workflow, &[]).ok().json()["nodes"]["read"]["output"], json!([7, 399]));
}

#[test]
fn a_volume_is_read_only_and_its_task_goes_to_a_worker_that_has_it() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.write("../genome/chr1", "ACGT");
    droveway_tests::tool(&cluster.path(""), &["chmod", "-R", "a+w", "genome"]);
    let workflow = "nodes: {read: {map: [1, 2, 3], volumes: {hg38: /ref/human}, shell: '! touch /ref/human/x && cat /ref/human/chr1', capture: text}}";
    let id = cluster.submit(workflow);
    assert_eq!(cluster.get(&id)["nested"]["read[0]"]["reason"], "no worker on queue default offers the volume hg38");
    cluster.add_worker(&["--volume", "hg38=../genome"]);
    assert_eq!(cluster.wait(&id)["nodes"]["read"]["output"], json!(["ACGT", "ACGT", "ACGT"]));

    let local = Place::new();
    local.run(workflow, &[]).exits(2, &["--volume hg38=DIR"]);
    let run = local.run(workflow, &["--volume", &format!("hg38={}", cluster.path("genome").display())]).ok().json();
    assert_eq!(statuses(&run), json!({"read": "succeeded"}));
}
