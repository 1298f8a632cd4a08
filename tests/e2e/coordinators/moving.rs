//! One backup format serves both stores.

use std::fs;

use droveway_tests::{Cluster, Place, Postgres, Store, shared_blobs, tool};

const HALF_DONE: &str = r#"
nodes:
  make: {shell: "seq 50000 | tee /out/numbers"}
  gate: {needs: make, approval: {payload: 1}}
  count: {needs: [make, gate], secrets: KEY, shell: 'echo $(wc -l < /in/make/numbers) ${#KEY}', capture: text}
"#;

/// A new place with a backup of the cluster, and a copy of its key.
fn place_with_backup_of(cluster: &Cluster) -> Place {
    cluster.cli(&["backup", "../backup"]).ok();
    let place = Place::new();
    tool(&cluster.path(""), &["cp", "-p", "backup", "secrets.key", place.path("").to_str().unwrap()]);
    place
}

fn start_restored(store: Store, place: Place, worker_token: &str) -> Cluster {
    fs::write(place.path("coordinator/worker.token"), worker_token).unwrap();
    let cluster = Cluster::on(store, place, &["--secrets-key", "../secrets.key"]);
    cluster.cli(&["token", "reinstate", "--all"]).ok();
    cluster
}

/// What users can read of two namespaces.
fn contents(cluster: &Cluster, id: &str) -> Vec<String> {
    let commands = [
        &["list", "--json"][..],
        &["list", "--json", "--namespace", "red"],
        &["events", id, "--json"],
        &["audit", id, "--json"],
        &["logs", id, "make"],
        &["secret", "list", "--json"],
        &["schedule", "list", "--json"],
    ];
    commands.iter().map(|args| cluster.cli(args).ok().stdout).collect()
}

#[test]
fn a_backup_moves_from_postgres_to_sled_and_back() {
    let first = Cluster::on_postgres(2, 1, &[]);
    first.cli_with(&[], "a kept secret", &["secret", "set", "KEY"]).ok();
    first.write("yearly.yaml", "{name: yearly, schedule: {cron: '0 0 29 2 *'}, nodes: {a: {value: 1}}}");
    first.cli(&["schedule", "apply", "yearly.yaml"]).ok();
    let submit_keyed = |cluster: &Cluster| {
        cluster.write("keyed.yaml", super::ECHO);
        cluster.cli(&["submit", "keyed.yaml", "--key", "k", "--wait", "--namespace", "red"]).ok().stdout
    };
    let keyed = submit_keyed(&first);
    let id = first.submit(HALF_DONE);
    first.until(&id, "gate", "waiting");
    let (expected, worker_token) = (contents(&first, &id), first.token("worker"));

    let place = place_with_backup_of(&first);
    drop(first);
    place.cli(&["restore", "../backup", "--data", "../coordinator"]).ok();
    let second = start_restored(Store::Sled, place, &worker_token);
    assert_eq!(contents(&second, &id), expected);

    let place = place_with_backup_of(&second);
    drop(second);
    let database = Postgres::start(&place);
    let (url, blobs) = (database.url(), shared_blobs(&place));
    let restore = |data| place.cli(&["restore", "../backup", "--store", &url, "--blobs", &blobs, "--data", data]);
    restore("../coordinator").ok();
    restore("../again").exits(2, &[]);
    let mut third = start_restored(Store::given(vec![database]), place, &worker_token);
    third.add_coordinator();
    assert_eq!(contents(&third, &id), expected);
    assert_eq!(submit_keyed(&third), keyed);
    third.add_worker(&[]);
    third.cli(&["approve", &id, "gate"]).ok();
    assert_eq!(third.wait(&id)["nodes"]["count"]["output"], "50000 13");
}
