//! End-to-end tests, all through the binary or the client. One test binary keeps linking short.

mod access;
mod agent_features;
mod agent_guards;
mod agents;
mod aimd;
mod api;
mod archives;
mod backups;
mod bad_input;
mod batch_commands;
mod batches;
mod bombs;
mod builds;
mod cache;
mod calls;
mod chaos;
mod choices;
mod commands;
mod connections;
mod control;
mod coordinators;
mod damage;
mod dashboard;
mod debian;
mod debugging;
mod dormancy;
mod egress;
mod eviction;
mod examples;
mod faults;
mod files;
mod images;
mod inspection;
mod isolation;
mod language;
mod launchers;
mod limits;
mod listener;
mod masking;
mod mcp;
mod models;
mod nats_limits;
mod nesting;
mod networks;
mod otlp;
mod outages;
mod processes;
mod programs;
mod protocols;
mod providers;
mod quotas;
mod raw;
mod registries;
mod releases;
mod resuming;
mod retention;
mod routes;
mod routing;
mod saved_files;
mod schedules;
mod scheduling;
mod scripts;
mod sdks;
mod secrets;
mod services;
mod sessions;
mod stages;
mod stopping;
mod tls;
mod tools;
mod tutorial;
mod users;
mod values;
mod web;
mod workers;

/// An argument for `sleep` by which a test finds its own processes among the host's.
fn unique_seconds() -> String {
    format!("600.{}", fastrand::u32(..))
}

/// The id of the process that sleeps for so long.
fn sleeping(seconds: &str) -> i32 {
    let mut found = Vec::new();
    droveway_tests::eventually("the task sleeps", || {
        found = droveway_tests::process_ids_with(seconds);
        !found.is_empty()
    });
    found[0]
}

fn has_no_container(cluster: &droveway_tests::Cluster) -> bool {
    let buckets = cluster.path("worker-0/sandbox/containers").read_dir().unwrap();
    buckets.flat_map(|bucket| bucket.unwrap().path().read_dir().unwrap()).count() == 0
}

fn statuses(run: &serde_json::Value) -> serde_json::Value {
    run["nodes"].as_object().unwrap().iter().map(|(id, node)| (id.clone(), node["status"].clone())).collect()
}

fn outputs(run: &serde_json::Value) -> serde_json::Value {
    run["nodes"].as_object().unwrap().iter().map(|(id, node)| (id.clone(), node["output"].clone())).collect()
}

/// Makes an OCI layout beside the project. Its `/bin/sh` is this host's dash, and it has these other programs of the host.
fn build_image_with_dash(place: &droveway_tests::Place, name: &str, programs: &str) {
    let script = r"rm -rf $0 root; umoci init --layout $0; umoci new --image $0:latest; mkdir -p root/bin
        for program in dash $1; do
          cp /bin/$program root/bin
          ldd /bin/$program | grep -o '/[^ ]*' | xargs cp --parents -L -t root
        done
        ln -s dash root/bin/sh; tar -C root -cf root.tar .
        umoci raw add-layer --image $0:latest root.tar; chmod -R a+rX $0";
    droveway_tests::tool(&place.path(""), &["sh", "-ec", script, name, programs]);
}

/// A mount point, which is unmounted with the test.
struct Mounted(std::path::PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// The types of a path's events so far, after checking that the run's have no gap.
fn event_types(place: &droveway_tests::Place, id: &str, path: &str) -> Vec<String> {
    let events = place.cli(&["events", id, "--json"]).ok().json_lines();
    assert!(events.iter().map(|event| event["data"]["sequence"].as_u64().unwrap()).eq(1..=events.len() as u64));
    let own = events.iter().filter(|event| event["subject"].as_str().unwrap_or_default() == path);
    own.map(|event| event["type"].as_str().unwrap().replace("droveway.", "")).collect()
}

/// A program that `make test` has installed.
fn installed(path: &str) -> String {
    format!("{}/../target/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(2 * droveway_tests::PATIENCE, future).await }).unwrap()
}

/// The names of those beneath a folder whose plain bytes hold the text.
fn files_that_hold(folder: &std::path::Path, text: &str) -> String {
    let found = std::process::Command::new("grep").args(["-rlaF", "-e", text]).arg(folder).output().unwrap();
    assert!(found.stderr.is_empty(), "{found:?}");
    String::from_utf8(found.stdout).unwrap()
}
