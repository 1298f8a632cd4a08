use droveway_tests::{Cluster, Place, free_port};
use serde_json::json;

#[test]
fn a_faulty_file_is_refused_with_its_place_before_anything_runs() {
    let cases = [
        ("nodes:\n  a: {echo: 1, needs: b}\n  b: {echo: 1, needs: a}\n", "2:23", "cycle: a → b → a"),
        ("nodes:\n  a:\n    echo: 1\n    retyr: {}\n", "4:5", "did you mean `retry`?"),
        ("nodes:\n  fetch: {echo: 1}\n  b: {echo: 1, needs: [fecth]}\n", "3:24", "did you mean `fetch`?"),
        ("inputs: {top: {}}\nnodes:\n  a:\n    echo: ${{ inputs.tpo }}\n", "4:15", "unknown input `tpo`"),
        ("nodes:\n  a: {echo: 1, map: [1], parallel: many}\n", "2:36", "expected a whole number"),
        ("nodes:\n  a:\n    shell: |\n      true\n      echo ${{ run.id }}\n", "5:12", "`env`"),
        ("nodes:\n  a:\n    run: [echo, ${{ run.id }}]\n", "3:", "quote an expression"),
    ];
    let place = Place::empty();
    for (workflow, position, cause) in cases {
        let faulty_line = workflow.lines().nth(position[..1].parse::<usize>().unwrap() - 1).unwrap();
        let said = [&format!("workflow.yaml:{position}"), cause, faulty_line];
        assert_eq!(place.run(workflow, &[]).exits(2, &said).stdout, "");
        place.cli(&["check", "workflow.yaml"]).exits(2, &said);
    }
    assert!(!place.path("home/runs").exists());
}

#[test]
fn wrong_inputs_are_named() {
    let place = Place::empty();
    let workflow = "inputs: {top: {type: integer}, names: {type: array, items: {type: string}, default: []}}\nnodes: {a: {value: 1}}";
    place.run(workflow, &[]).exits(2, &["`top` is required", "-i top="]);
    place.run(workflow, &["-i", "top=1", "-i", "name=[]"]).exits(2, &["no input `name`", "did you mean `names`?"]);
    place.run(workflow, &["-i", "top=ten"]).exits(2, &["`top`", "must be JSON"]);
    place
        .run(workflow, &["-i", "top=1", "-i", "names=[\"a\", 2]"])
        .exits(2, &["`names`", "at /1", "not of type \"string\""]);
    place.write("inputs.json", "{\"top\": 1,\n}");
    place.run(workflow, &["--inputs", "inputs.json"]).exits(2, &["inputs.json", "line 2"]);
    place.cli(&["run", "absent.yaml"]).exits(2, &["cannot read absent.yaml"]);
    place.cli(&["get", "nonsense"]).exits(2, &["there is no run"]);
}

#[test]
fn what_is_missing_or_unreachable_says_what_to_do() {
    let place = Place::empty();
    place
        .run("nodes: {a: {run: [x], image: pyhton}}", &[])
        .exits(2, &["the image `pyhton`", "base, office, python", "droveway image pull"]);
    assert_eq!(place.cli(&["list", "--json"]).ok().stdout, "");
    let nowhere = format!("127.0.0.1:{}", free_port());
    place
        .run("nodes: {a: {value: 1}}", &["--server", &nowhere])
        .exits(3, &["cannot reach the coordinator", &nowhere, "droveway dev"]);
    place.cli(&["image", "pull", &format!("{nowhere}/a:b")]).exits(3, &["cannot pull", "refused"]);
    let mut no_nats = place.start(&["coordinator", "--nats", &format!("nats://user:hunter2@{nowhere}")]);
    no_nats.until_it_says("--jetstream");
    assert!(no_nats.output().contains("waiting for NATS") && !no_nats.output().contains("hunter2"));
}

#[test]
fn values_arrive_whole_up_to_the_limit_and_fail_once_past_it() {
    let cluster = Cluster::start(1, &[]);
    let through = r#"
inputs: {text: {type: string}}
nodes:
  echoed: {echo: "${{ inputs.text }}"}
  copied: {needs: echoed, with: "${{ nodes.echoed.output }}", shell: 'cp "$DROVEWAY_INPUT" "$DROVEWAY_OUTPUT"'}
outputs: {text: "${{ nodes.copied.output }}"}
"#;
    for size in [(1 << 20) + 1, 5 << 20] {
        let inputs = json!({"text": std::iter::repeat_with(fastrand::alphanumeric).take(size).collect::<String>()});
        cluster.write("../inputs.json", inputs.to_string());
        assert!(cluster.run(through, &["--inputs", "../inputs.json"]).ok().json()["outputs"] == inputs);
    }
    cluster.write("../inputs.json", format!("{{\"text\":\"{}\"}}", "x".repeat((64 << 20) - 10)));
    cluster.run(through, &["--inputs", "../inputs.json"]).exits(2, &["67108865 bytes", "limit is 67108864"]);

    let too_large =
        "nodes: {a: {shell: 'head -c 67108865 /dev/zero > $DROVEWAY_OUTPUT', retry: {attempts: 3, backoff: 0s}}}";
    let node = &cluster.run(too_large, &[]).exits(1, &["67108865 bytes", "limit is 67108864"]).json()["nodes"]["a"];
    assert_eq!((&node["attempts"], &node["error"]["code"]), (&json!(1), &json!("too_large")));
}

#[test]
fn each_limit_is_a_setting() {
    let place = Place::new();
    let fails = |workflow, limit, said| drop(place.run(workflow, &["--limit", limit]).exits(1, &[said]));
    fails("nodes: {a: {map: [1, 2, 3], value: 1}}", "map-items=2", "has 3 items; the limit is 2");
    fails("nodes: {a: {shell: 'yes', capture: text}}", "value=1KiB", "the limit is 1024 bytes");
    fails("nodes: {a: {shell: 'truncate -s 10G /out/sparse'}}", "artifacts=1MiB", "the limit is 1048576 bytes");
    fails("nodes: {a: {shell: 'sleep 600'}}", "task-time=100ms", "timeout of 100ms");
    place.run("nodes: {a: {value: 1}, b: {value: 1}}", &["--limit", "nodes=1"]).exits(2, &["2 nodes; the limit is 1"]);
    place.write("big", vec![0; 20_000]);
    place
        .run("nodes: {a: {shell: 'true'}}", &["--limit", "source=10KiB"])
        .exits(2, &["the limit is 10240 bytes", ".drovewayignore"]);
}
