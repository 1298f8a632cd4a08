//! `backup`, `restore`, and blobs in S3.

use std::fs;

use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, Hosts, Place, Store, eventually, words};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::{block_on, installed};

/// Above the size of one part of an upload to S3. The archive rewrites the link, so the worker does not keep /out, and
/// `check` must fetch it.
const HALF_DONE: &str = r#"
nodes:
  make: {shell: "head -c 20000000 /dev/urandom | tee /out/noise | sha256sum; seq 50000 >&2; ln -s /out/noise /out/link", capture: text}
  gate: {needs: make, approval: {payload: 1}}
  check: {needs: [make, gate], shell: "sha256sum < /in/make/noise", capture: text}
"#;

fn check_its_end(cluster: &Cluster, id: &str) {
    let nodes = &cluster.cli(&["wait", id, "--json"]).ok().json()["nodes"];
    assert_eq!((&nodes["check"]["output"], &nodes["make"]["attempts"]), (&nodes["make"]["output"], &json!(1)));
    assert_eq!(cluster.cli(&["logs", id, "make"]).ok().stderr.lines().count(), 50_000);
}

/// The coordinator's host is lost, but for the copy of its key.
fn restore(cluster: &mut Cluster, options: &[&str]) {
    // A worker that connects before its token is reinstated is refused, and ends.
    cluster.workers.iter_mut().for_each(|worker| worker.signal(rustix::process::Signal::STOP));
    restore_with_tokens_suspended(cluster, options);
    cluster.cli(&["token", "reinstate", "--all"]).ok();
    cluster.workers.iter_mut().for_each(|worker| worker.signal(rustix::process::Signal::CONT));
}

fn restore_with_tokens_suspended(cluster: &mut Cluster, options: &[&str]) {
    cluster.coordinator.kill();
    fs::rename(cluster.path("coordinator"), cluster.path("lost")).unwrap();
    cluster.cli(&[&["restore", "../backup", "--data", "../coordinator"], options].concat()).ok();
    fs::rename(cluster.path("lost/secrets.key"), cluster.path("coordinator/secrets.key")).unwrap();
    cluster.restart_coordinator();
    cluster.place.set("DROVEWAY_TOKEN", cluster.token("admin"));
}

#[test]
fn a_restored_token_works_only_once_it_is_reinstated() {
    let mut cluster = Cluster::on_sled(0, &[]);
    let create = |name| cluster.cli(&["token", "create", name, "--role", "read"]).ok().stdout;
    let (leaked, sound, old_admin) = (create("leaked"), create("sound"), cluster.token("admin"));
    cluster.cli(&["backup", "../backup"]).ok();
    cluster.cli(&["token", "revoke", "leaked"]).ok();
    restore_with_tokens_suspended(&mut cluster, &[]);
    let list_with = |cluster: &Cluster, token: &str| cluster.cli_with(&[("DROVEWAY_TOKEN", token)], "", &["list"]);
    list_with(&cluster, &sound).exits(3, &["suspended", "token reinstate"]);
    assert_eq!(cluster.cli(&["token", "reinstate", "sound", "--json"]).ok().json()["state"], "active");
    cluster.restart_coordinator();
    list_with(&cluster, &sound).ok();
    list_with(&cluster, &leaked).exits(3, &["suspended"]);
    list_with(&cluster, &old_admin).exits(3, &["does not know this token"]);
}

#[test]
fn a_backup_taken_under_load_restores_every_run_that_was_acknowledged_before_it() {
    let mut cluster = Cluster::on_sled(1, &["--lease", "5s"]);
    cluster.cli_with(&[], "a kept secret", &["secret", "set", "KEY"]).ok();
    let half_done = cluster.submit(HALF_DONE);
    cluster.until(&half_done, "gate", "waiting");
    let workflow =
        "inputs: {n: {}}\nnodes: {a: {echo: '${{ inputs.n }}'}, b: {needs: a, echo: '${{ nodes.a.output + 1 }}'}}";
    let earlier: Vec<_> = block_on(async {
        let inputs = stream::iter(0..2000).map(|n| json!({"n": n}));
        cluster.client().batch(&Workflow::from_text(workflow), inputs).try_collect().await.unwrap()
    });
    cluster.cli(&["backup", "../backup"]).exits(0, &["secrets.key"]);
    restore(&mut cluster, &[]);
    block_on(async {
        let client = cluster.client();
        for answer in earlier {
            let run = client.wait(&answer.id).await.unwrap();
            assert_eq!(client.json(run.nodes[1].output.as_ref()).await.unwrap(), answer.position + 1);
        }
    });
    cluster.cli(&["approve", &half_done, "gate"]).ok();
    check_its_end(&cluster, &half_done);
    cluster.run(r#"nodes: {a: {secrets: KEY, shell: 'test "${#KEY}" = 13'}}"#, &[]).ok();

    let sound = fs::read(cluster.path("backup")).unwrap();
    let mut flipped = sound.clone();
    flipped[200] ^= 1;
    let cases = [(&sound[..sound.len() - 9], "cut short"), (&flipped, "damaged"), (b"nodes: {}", "not a file that")];
    for (content, cause) in cases {
        cluster.write("../unsound", content);
        cluster.cli(&["restore", "../unsound", "--data", "../new"]).exits(2, &["../unsound", cause]);
        assert!(!cluster.path("new/store").exists());
    }
    cluster.cli(&["restore", "../backup", "--data", "../coordinator"]).exits(2, &["holds a store"]);
}

#[test]
fn blobs_live_in_s3_through_an_outage_a_restore_and_retention() {
    let (hosts, mut place) = (Hosts::new(1), Place::new());
    let s3 = [
        ("ENDPOINT", "http://127.0.0.1:8333"),
        ("ALLOW_HTTP", "true"),
        ("ACCESS_KEY_ID", "droveway"),
        ("SECRET_ACCESS_KEY", "hunter2hunter2"),
    ];
    s3.into_iter().for_each(|(name, value)| place.set(&format!("AWS_{name}"), value));
    hosts.within(|| {
        let weed = installed("tools/bin/weed");
        fs::create_dir(place.path("s3")).unwrap();
        let options = "server -s3 -ip=127.0.0.1 -dir=../s3 -master.volumeSizeLimitMB=100 -volume.max=50";
        let mut server = place.daemon("s3", &words(&[&[&*weed][..], &options.split(' ').collect::<Vec<_>>()].concat()));
        server.until_it_says("Start Seaweed S3 API Server");
        let shell = |place: &Place, line: &str| {
            let script = format!("echo '{line}' | {weed} shell -master=127.0.0.1:9333");
            String::from_utf8(place.command(&words(&["sh", "-c", &script])).output().unwrap().stdout).unwrap()
        };
        eventually("the bucket exists", || shell(&place, "s3.bucket.create -name work").contains("created"));

        let mut cluster = Cluster::on(Store::Sled, place, &["--blobs", "s3://work/one", "--retain", "5s"]);
        cluster.add_worker(&[]);
        let id = cluster.submit(HALF_DONE);
        cluster.until(&id, "gate", "waiting");
        assert!(!cluster.path("coordinator/blobs").exists());
        let second = ["coordinator", "--nats", &cluster.nats_url, "--blobs", "s3://work/one"];
        cluster.cli(&second).exits(2, &["the blobs of another coordinator"]);
        let refusal = cluster.cli_with(&[("AWS_SECRET_ACCESS_KEY", "hunter3")], "", &second).exits(3, &["403"]);
        assert!(!refusal.stderr.contains("hunter"));

        cluster.cli(&["backup", "../backup"]).ok();
        shell(&cluster, "fs.rm -r /buckets/work/one");
        let stored = |place: &Place| {
            shell(place, "fs.tree /buckets/work").split_whitespace().filter(|word| word.len() >= 64).count()
        };
        assert_eq!(stored(&cluster), 0);
        restore(&mut cluster, &["--blobs", "s3://work/one"]);
        assert!(stored(&cluster) > 4);

        server.signal(rustix::process::Signal::STOP);
        cluster.cli(&["approve", &id, "gate"]).ok();
        cluster.until(&id, "check", "running");
        server.signal(rustix::process::Signal::CONT);
        check_its_end(&cluster, &id);
        eventually("the run's blobs are gone", || stored(&cluster) == 0);
    });
}
