use droveway_tests::{Cluster, Place, binary, words};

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
