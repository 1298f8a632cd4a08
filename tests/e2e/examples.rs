use droveway_tests::{Cluster, Place, binary, eventually, tool, words};
use serde_json::json;

use crate::{debian, installed};

#[test]
fn the_code_survey_agrees_with_its_artifacts() {
    let cluster = Cluster::start(2, &[]);
    cluster.add_examples();
    let run = cluster
        .cli(&[
            "run",
            "examples/code-survey/workflow.yaml",
            "--json",
            "-i",
            r#"packages=["json", "http"]"#,
            "-i",
            "top=2",
        ])
        .ok()
        .json();
    cluster.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "saved"]).ok();
    let ranking = cluster.read("saved/merge/ranking.csv");
    let rows = |name| cluster.read(name).lines().count() - 1;
    assert_eq!(
        run["outputs"]["functions"],
        rows("saved/measure/0/functions.csv") + rows("saved/measure/1/functions.csv")
    );
    assert!(ranking.contains("json/__init__.py,loads,") && ranking.contains("http/client.py,getresponse,"));
    let first = ranking.lines().nth(1).unwrap().split(',').nth(1).unwrap();
    assert!(run["outputs"]["most_branching"][0].as_str().unwrap().contains(first));
}

#[test]
fn the_database_test_passes_against_its_service_and_fails_when_the_schema_is_wrong() {
    let place = Place::empty();
    place.add_examples();
    debian::import(&place, "postgres", "postgres:17");
    let test = || place.cli(&["run", "examples/database-test/workflow.yaml", "--json"]);
    assert_eq!(test().ok().json()["outputs"]["passed"], json!(["a transfer moves money", "an overdraft is refused"]));

    let careless = place.read("examples/database-test/schema.sql").replace(" CHECK (cents >= 0)", "");
    place.write("examples/database-test/schema.sql", careless);
    test().exits(1, &["the overdraft went through"]);
}

#[test]
fn the_demo_prints_its_result_and_stops_what_it_started() {
    let place = Place::new();
    place.add_examples();
    let output =
        place.command(&[place.prefix.clone(), words(&["examples/demo.sh", &binary()])].concat()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains("most_branching") && said.ends_with("Stopped the cluster.\n"),
        "{output:?}"
    );
}

#[test]
fn the_etl_runs_on_its_schedule_and_writes_a_notice_when_it_fails() {
    let cluster = Cluster::start(1, &[]);
    cluster.add_examples();
    let run = cluster.cli(&["run", "examples/etl/workflow.yaml", "--json"]).ok().json();
    assert_eq!(run["outputs"]["cents_by_country"], json!({"DE": 26690, "FR": 3600, "NO": 5605}));
    assert_eq!(run["nodes"]["notice"]["status"], "skipped");
    let nightly = cluster.cli(&["schedule", "apply", "examples/etl/workflow.yaml", "--json"]).ok().json();
    assert!(
        [":30:00Z", "T07:00:00Z"].iter().any(|end| nightly["next_at"].as_str().unwrap().ends_with(end)),
        "{nightly}"
    );

    let broken = cluster
        .read("examples/etl/workflow.yaml")
        .replace(r#""30 2 * * *""#, r#""* * * * * *", inputs: {file: absent.csv}"#);
    cluster.write("examples/etl/workflow.yaml", broken);
    cluster.cli(&["schedule", "apply", "examples/etl/workflow.yaml"]).ok();
    let mut failed = Vec::new();
    eventually("a scheduled run has failed", || {
        failed = cluster
            .cli(&["list", "--json", "--status", "failed", "--label", "schedule=orders-etl", "--label", "team=data"])
            .ok()
            .json_lines();
        !failed.is_empty()
    });
    let notice = cluster.get(failed[0]["id"].as_str().unwrap())["nodes"]["notice"]["output"].to_string();
    assert!(notice.contains("The load of 20") && notice.contains("Z failed: extract"), "{notice}");
}

#[test]
fn the_sweep_tolerates_what_diverges_and_picks_the_best() {
    let place = Place::new();
    place.add_examples();
    let run = place.cli(&["run", "examples/sweep/workflow.yaml", "--json"]).ok().json();
    let cells = run["nodes"]["fit"]["output"].as_array().unwrap();
    assert_eq!((cells.len(), &run["outputs"]["diverged"]), (60, &json!(12)));
    assert!(cells[48..].iter().all(|cell| cell.is_null()), "the last rate diverges");
    assert_eq!([&cells[1]["rate"], &cells[1]["degree"], &cells[1]["steps"]], [&json!(0.001), &json!(1), &json!(100)]);
    let least = cells.iter().filter_map(|cell| cell["error"].as_f64()).min_by(f64::total_cmp);
    assert_eq!(run["outputs"]["best"]["error"].as_f64(), least);
}

#[test]
fn the_pipeline_hands_each_items_files_through_three_steps() {
    let cluster = Cluster::start(2, &[]);
    cluster.add_examples();
    let run = cluster.cli(&["run", "examples/pipeline/workflow.yaml", "--json"]).ok().json();
    assert_eq!(run["outputs"]["commonest"], json!(["the", "sheep"]));
    cluster.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "saved"]).ok();
    assert!(cluster.read("saved/pipe/1/counts").trim().starts_with("2 sheep"));
    assert_eq!(tool(&cluster.path("project/saved/pipe/1"), &["ls"]), "counts\n");
}

#[test]
fn the_refinement_loop_converges() {
    let place = Place::new();
    place.add_examples();
    let outputs = &place.cli(&["run", "examples/refine.yaml", "--json"]).ok().json()["outputs"];
    assert!((outputs["root"].as_f64().unwrap() - 2f64.sqrt()).abs() < 1e-9 && outputs["rounds"] == 4, "{outputs}");
}

#[test]
fn the_release_waits_for_approval_of_its_own_package() {
    let place = Place::new();
    place.add_examples();
    let mut running = place.start(&["run", "examples/release.yaml"]);
    running.until_it_says("droveway approve");
    let id = place.cli(&["list", "--json"]).ok().json()["id"].as_str().unwrap().to_owned();
    let approval = place.until(&id, "gate", "waiting")["approval"].take();
    place.write("../canonical", format!(r#"{{"sha256":{},"version":"1.0.0"}}"#, approval["payload"]["sha256"]));
    let digest = tool(&place.path(""), &["sha256sum", "canonical"])[..64].to_owned();
    assert!(approval["digest"] == digest && running.output().contains(&digest));

    place.cli(&["approve", &id, "gate", "--digest", &"0".repeat(64)]).exits(2, &["differs"]);
    assert_eq!(place.get(&id)["nodes"]["publish"]["status"], "pending");
    place.cli(&["approve", &id, "gate", "--digest", &digest]).ok();
    assert_eq!(running.exit_code(), Some(0));
    assert_eq!(place.get(&id)["outputs"]["approved_by"], "admin");
}

#[test]
fn a_python_client_made_from_the_proto_files_submits_and_watches_a_batch() {
    let cluster = Cluster::start(1, &[]);
    cluster.add_examples();
    let (python, protos) = (installed("venv/bin/python"), installed("../proto"));
    let generate = format!(
        "{python} -m grpc_tools.protoc -I {protos} --python_out . --grpc_python_out . {protos}/droveway/v1/*.proto"
    );
    tool(&cluster.path("project/examples/python-client"), &["sh", "-c", &generate]);
    let batch =
        || cluster.command(&words(&[&python, "examples/python-client/batch.py", "50", "a-key"])).output().unwrap();
    let first = batch();
    let lines: Vec<_> = str::from_utf8(&first.stdout).unwrap().lines().collect();
    assert!(lines.len() == 50 && lines[7].ends_with(r#"droveway.run.succeeded {"square":49}"#), "{first:?}");
    assert_eq!(batch().stdout, first.stdout);
}

#[test]
fn every_example_fits_the_schema_and_can_be_drawn() {
    let place = Place::empty();
    place.add_examples();
    let schema = jsonschema::validator_for(&place.cli(&["schema"]).ok().json()).unwrap();
    let files = tool(&place.path("project"), &["find", "examples", "-name", "*.yaml", "!", "-name", "*replies.yaml"]);
    assert!(files.lines().count() >= 7);
    for file in files.lines() {
        let workflow =
            serde_saphyr::from_str_with_options(&place.read(file), serde_saphyr::options! { strict_booleans: true })
                .unwrap();
        schema.validate(&workflow).unwrap_or_else(|error| panic!("{file}: {error}"));
    }
    for wrong in [
        json!({"nodes": {"a": {"ehco": 1}}}),
        json!({"nodes": {"a": {"echo": 1, "value": 1}}}),
        json!({"nodes": {"a": {"run": "ls"}}}),
    ] {
        assert!(!schema.is_valid(&wrong), "{wrong}");
    }
    let drawn = place.cli(&["graph", "examples/pipeline/workflow.yaml"]).ok().stdout;
    let names: Vec<_> = drawn.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(names, ["download", "pipe", "unpack", "split", "count"], "{drawn}");
    let mermaid = place.cli(&["graph", "examples/etl/workflow.yaml", "--format", "mermaid"]).ok().stdout;
    assert!(
        mermaid.starts_with("flowchart TD\n")
            && mermaid.contains("n_0 --> n_1")
            && mermaid.contains("n_2 -.-> n_finally"),
        "{mermaid}"
    );
}
