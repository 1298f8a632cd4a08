use droveway_tests::{Cluster, Place, eventually, tool};
use serde_json::json;

#[test]
fn list_filters_and_pages_and_delete_removes() {
    let (local, cluster) = (Place::empty(), Cluster::start(0, &[]));
    for place in [&local, &cluster] {
        let workflow =
            "labels: {team: a}\ninputs: {n: {}}\nnodes: {a: {value: 1, assert: {that: '${{ inputs.n is even }}'}}}";
        let run = |n: u32| {
            place.run(workflow, &["-i", &format!("n={n}"), "--label", &format!("small={}", n < 3)]).json()["id"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let ids: Vec<_> = (0..5).map(run).collect();
        let list = |args: &[&str]| -> Vec<usize> {
            let runs = place.cli(&[&["list", "--json"], args].concat()).ok().json_lines();
            runs.iter().map(|run| ids.iter().position(|id| run["id"] == **id).unwrap()).collect()
        };
        assert_eq!(list(&["--status", "failed"]), [3, 1]);
        assert_eq!(list(&["--status", "succeeded", "--label", "small=true", "--label", "team=a"]), [2, 0]);
        place.cli(&["list", "--limit", "2"]).exits(0, &[&format!("--before {}", ids[3])]);
        assert_eq!(list(&["--limit", "2", "--before", &ids[3]]), [2, 1]);
        place.cli(&["delete", &ids[1], &ids[4]]).ok();
        assert_eq!(list(&[]), [3, 2, 0]);
        place.cli(&["get", &ids[1]]).exits(2, &["there is no run"]);
    }
    assert_eq!(std::fs::read_dir(local.path("home/runs")).unwrap().count(), 3);
    cluster.cli(&["delete", &cluster.submit("nodes: {a: {sleep: 1h}}")]).exits(2, &["cancel it first"]);

    tool(&local.path("home/runs"), &["find", "-name", "db", "-exec", "touch", "-d", "31 days ago", "{}", "+"]);
    local.run("nodes: {a: {value: 1}}", &[]).ok();
    assert_eq!(local.cli(&["list", "--json"]).ok().json_lines().len(), 1);
}

#[test]
fn old_runs_go_with_their_logs_and_blobs_and_an_active_run_keeps_all_of_its_own() {
    let mut cluster = Cluster::start(1, &["--retain", "5s"]);
    let blobs = |cluster: &Cluster| {
        tool(&cluster.blobs(), &["find", "-ignore_readdir_race", "-mindepth", "2", "-type", "f"]).lines().count()
    };
    let active = cluster.submit(
        r#"
nodes:
  make: {shell: "seq 50000 | tee /out/numbers", capture: text}
  use: {needs: make, queue: later, with: "${{ nodes.make.output ~ '!' }}", shell: "cat $DROVEWAY_INPUT /in/make/numbers /src/workflow.yaml > /dev/null"}
"#,
    );
    cluster.until(&active, "use", "queued");
    let of_active = blobs(&cluster);
    cluster.write("old.yaml", "nodes: {a: {shell: 'seq 60000 | tee /out/numbers', capture: lines}}");
    let submit_old =
        |cluster: &Cluster| cluster.cli(&["submit", "old.yaml", "--key", "k", "--wait"]).ok().stdout.trim().to_owned();
    let old = submit_old(&cluster);
    assert!(blobs(&cluster) >= of_active + 4);
    eventually("the old run and its blobs are gone", || {
        cluster.cli(&["get", &old]).code == 2 && blobs(&cluster) == of_active
    });

    cluster.add_worker(&["--queue", "later"]);
    assert_eq!(cluster.wait(&active)["status"], json!("succeeded"));
    assert_eq!(cluster.cli(&["logs", &active, "make"]).ok().stdout.lines().count(), 50_000);
    eventually("nothing is left", || blobs(&cluster) == 0);
    assert_ne!(submit_old(&cluster), old, "its key went with it, and its workflow is stored anew");
}
