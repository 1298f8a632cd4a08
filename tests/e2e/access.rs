//! Tokens, roles, namespaces and the audit record.

use std::collections::BTreeSet;
use std::io::Cursor;

use droveway_proto::v1::*;
use droveway_proto::{Client, DESCRIPTORS, Error, digest_of};
use droveway_tests::Cluster;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::{block_on, files_that_hold, raw};

const SCHEDULED: &str = "{name: red-yearly, schedule: {cron: '0 0 1 1 *'}, nodes: {a: {value: 1}}}";

fn token(cluster: &Cluster, namespace: &str, name: &str, role: &str) -> String {
    cluster.cli(&["token", "create", name, "--role", role, "--namespace", namespace]).ok().stdout.trim().to_owned()
}

/// What a tenant has, made anew for each caller.
struct Belongings {
    waiting: String,
    failed: [String; 2],
    batch: String,
    blob: Blob,
    token: String,
}

impl Belongings {
    async fn new(red: &Client) -> Self {
        let start = async |text: &str| red.submit(&Workflow::from_text(text), &json!({})).await.unwrap();
        let failing = "nodes: {a: {echo: 1, assert: {that: '${{ false }}'}}}";
        let (waiting, failed) =
            (start("nodes: {a: {approval: {payload: 1}}}").await, [start(failing).await, start(failing).await]);
        for id in &failed {
            red.wait(id).await.unwrap();
        }
        let rows =
            red.batch(&Workflow::from_text("{name: red-rows, nodes: {a: {value: 1}}}"), stream::iter([json!({})]));
        let row = rows.try_collect::<Vec<_>>().await.unwrap().remove(0);
        red.wait(&row.id).await.unwrap();
        red.apply_schedule(Workflow::from_text(SCHEDULED)).await.unwrap();
        red.set_secret("RED_KEY", "red's own").await.unwrap();
        let token = format!("red-{}", fastrand::u32(..));
        red.create_token(reader(&token)).await.unwrap();
        Self { waiting, failed, batch: row.batch, token, blob: red.upload_bytes("red's own".into()).await.unwrap() }
    }

    /// Each call, who may make it, and whether it names something of the tenant's. In this order, all can succeed.
    #[rustfmt::skip]
    fn calls(&self) -> Vec<(&'static str, &'static str, bool, Vec<u8>)> {
        let (readers, submitters, admins) = ("root admin submit approve read", "root admin submit", "root admin");
        let (id, path, name) = (|| self.failed[0].clone(), || "a".to_owned(), || "red-yearly".to_owned());
        let run = GetRequest { id: id() }.encode_to_vec();
        let target = || Some(Target { id: id(), path: path() });
        let submission = Some(Submission::from(&Workflow::from_text("nodes: {a: {value: 1}}")));
        let start = batch_request::Kind::Start(BatchStart { submission: submission.clone(), first_position: 0 });
        let hello = worker_message::Kind::Hello(Hello { id: "test".to_owned(), protocol: droveway_proto::WORKER_PROTOCOL, ..Hello::default() });
        let batch = GetBatchRequest { id: self.batch.clone() }.encode_to_vec();
        let rows = ManyRequest { filter: Some(ListRequest { batch: self.batch.clone(), ..Default::default() }), ..Default::default() }.encode_to_vec();
        let backfill = BackfillRequest { name: name(), from: "2020-01-01".to_owned(), to: "2020-01-01".to_owned(), ..Default::default() };
        vec![
            ("Runs/Describe", "root admin submit approve read worker", false, vec![]),
            ("Runs/Submit", submitters, false, SubmitRequest { submission: submission.clone(), inputs: None }.encode_to_vec()),
            ("Runs/Execute", submitters, false, SubmitRequest { submission, inputs: None }.encode_to_vec()),
            ("Runs/SubmitBatch", submitters, false, BatchRequest { kind: Some(start) }.encode_to_vec()),
            ("Runs/Get", readers, true, run.clone()),
            ("Runs/Wait", readers, true, run.clone()),
            ("Runs/Watch", readers, true, run.clone()),
            ("Runs/List", readers, false, vec![]),
            ("Runs/Logs", readers, true, LogsRequest { id: id(), path: path(), ..Default::default() }.encode_to_vec()),
            ("Runs/ListArtifacts", readers, true, run.clone()),
            ("Runs/GetTask", submitters, true, GetTaskRequest { id: id(), path: path() }.encode_to_vec()),
            ("Sessions/Create", submitters, false, vec![]),
            ("Sessions/List", readers, false, vec![]),
            ("Sessions/Get", readers, true, run.clone()),
            ("Sessions/Watch", readers, true, WatchSessionRequest { target: target(), ..Default::default() }.encode_to_vec()),
            ("Sessions/Send", submitters, true, SendRequest { target: target(), ..Default::default() }.encode_to_vec()),
            ("Sessions/ChangeQueue", submitters, true, ChangeQueueRequest { target: target(), ..Default::default() }.encode_to_vec()),
            ("Sessions/Answer", "root admin approve", true, AnswerRequest { target: target(), ..Default::default() }.encode_to_vec()),
            ("Sessions/Stop", submitters, true, StopRequest { target: target(), flush: false }.encode_to_vec()),
            ("Sessions/Fork", submitters, true, run.clone()),
            ("Sessions/Delete", submitters, true, run.clone()),
            ("Runs/Decide", "root admin approve", true, DecideRequest { id: self.waiting.clone(), path: path(), ..Default::default() }.encode_to_vec()),
            ("Runs/Resume", submitters, true, run.clone()),
            ("Runs/Cancel", submitters, true, run),
            ("Runs/Delete", admins, true, GetRequest { id: self.failed[1].clone() }.encode_to_vec()),
            ("Batches/List", readers, false, vec![]),
            ("Batches/Get", readers, true, batch.clone()),
            ("Batches/Watch", readers, true, batch.clone()),
            ("Batches/Export", readers, true, batch),
            ("Runs/CancelMany", submitters, true, rows.clone()),
            ("Runs/ResumeMany", submitters, true, rows.clone()),
            ("Runs/DeleteMany", admins, true, rows),
            ("Blobs/FindMissing", submitters, false, vec![]),
            ("Blobs/Upload", submitters, false, UploadRequest { blob: Some(digest_of(b"x")), data: "x".into() }.encode_to_vec()),
            ("Blobs/Download", readers, true, DownloadRequest { digest: self.blob.digest.clone() }.encode_to_vec()),
            ("Operations/ListWorkers", "root", false, vec![]),
            ("Operations/ListCoordinators", "root", false, vec![]),
            ("Operations/DrainWorker", "root", false, DrainWorkerRequest { worker: "worker-0".to_owned(), undo: true }.encode_to_vec()),
            ("Operations/Backup", "root", false, vec![]),
            ("Operations/SetQuota", "root", false, vec![]),
            ("Operations/ListQuotas", readers, false, vec![]),
            ("Operations/ListWorkflows", readers, false, vec![]),
            ("Operations/GetWorkflow", readers, true, GetWorkflowRequest { name: name() }.encode_to_vec()),
            ("Operations/RunSchedule", submitters, true, RunScheduleRequest { name: name(), ..Default::default() }.encode_to_vec()),
            ("Operations/BackfillSchedule", submitters, true, backfill.encode_to_vec()),
            ("Operations/ListSchedules", readers, false, vec![]),
            ("Operations/PauseSchedule", submitters, true, PauseScheduleRequest { name: name(), undo: false }.encode_to_vec()),
            ("Operations/DeleteSchedule", submitters, true, DeleteScheduleRequest { name: name() }.encode_to_vec()),
            ("Operations/ApplySchedule", submitters, false, Workflow::from_text(SCHEDULED.replace("red-", "")).encode_to_vec()),
            ("Operations/Register", submitters, false, Workflow::from_text(SCHEDULED.replace("red-", "")).encode_to_vec()),
            ("Operations/ListSecrets", submitters, false, vec![]),
            ("Operations/DeleteSecret", admins, true, DeleteSecretRequest { name: "RED_KEY".to_owned() }.encode_to_vec()),
            ("Operations/SetSecret", admins, false, SetSecretRequest { name: "NEW".to_owned(), value: "a new value".to_owned() }.encode_to_vec()),
            ("Operations/ListTokens", admins, false, vec![]),
            ("Operations/CreateToken", admins, false, reader(&format!("new-{}", fastrand::u32(..))).encode_to_vec()),
            ("Operations/RevokeToken", admins, true, RevokeTokenRequest { name: self.token.clone() }.encode_to_vec()),
            ("Operations/ReinstateTokens", admins, false, ReinstateTokensRequest { names: vec![], all: true }.encode_to_vec()),
            ("Operations/ListAudit", admins, false, vec![]),
            ("Workers/Session", "worker", false, WorkerMessage { kind: Some(hello) }.encode_to_vec()),
            ("Workers/AppendLog", "worker", false, vec![]),
            ("Workers/Record", "worker", false, vec![]),
            ("Workers/Recall", "worker", false, vec![]),
            ("Workers/RecallSessions", "worker", false, vec![]),
            ("Workers/Exchange", "worker", false, vec![]),
        ]
    }
}

fn reader(name: &str) -> CreateTokenRequest {
    CreateTokenRequest { name: name.to_owned(), roles: vec![Role::Read.into()], ..Default::default() }
}

fn every_method() -> BTreeSet<String> {
    let services =
        prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file.into_iter().flat_map(|file| file.service);
    services
        .flat_map(|service| {
            service.method.iter().map(|method| format!("{}/{}", service.name(), method.name())).collect::<Vec<_>>()
        })
        .collect()
}

#[test]
fn every_call_is_tried_with_every_kind_of_token() {
    let cluster = Cluster::start(1, &[]);
    let (revoked, blue) = (token(&cluster, "red", "gone", "admin"), token(&cluster, "blue", "boss", "admin"));
    cluster.cli(&["token", "revoke", "gone", "--namespace", "red"]).ok();
    let expired =
        cluster.cli(&["token", "create", "brief", "--role", "admin", "--all-namespaces", "--ttl", "1ms"]).ok().stdout;
    let mut callers = vec![
        ("nobody", String::new(), "red"),
        ("nobody", "dw_unknown".to_owned(), "red"),
        ("nobody", revoked, "red"),
        ("nobody", expired, "red"),
        ("root", cluster.token("admin"), "red"),
        ("worker", cluster.token("worker"), "red"),
        ("intruder", blue.clone(), "red"),
        ("admin", blue, "blue"),
    ];
    callers.extend(
        ["admin", "submit", "approve", "read"]
            .map(|role| (role, token(&cluster, "red", &format!("red-{role}"), role), "red")),
    );
    block_on(async {
        let red = cluster.client().in_namespace("red").unwrap();
        for (who, token, namespace) in &callers {
            let (client, owned) = (
                Client::new(&cluster.server, token).unwrap().in_namespace(namespace).unwrap(),
                Belongings::new(&red).await,
            );
            assert_eq!(owned.calls().iter().map(|call| call.0.to_owned()).collect::<BTreeSet<_>>(), every_method());
            for (method, allowed, is_about_red, request) in owned.calls() {
                let expected = match *who {
                    "nobody" => Code::Unauthenticated,
                    _ if !allowed.split(' ').any(|role| role == *who) => Code::PermissionDenied,
                    _ if is_about_red && *namespace == "blue" => Code::NotFound,
                    _ if method == "Workers/AppendLog" => Code::FailedPrecondition,
                    // It is let in, and finds a node that never had a task.
                    _ if method == "Runs/GetTask" => Code::InvalidArgument,
                    _ if method.starts_with("Workers/Rec") || method == "Workers/Exchange" => Code::Unavailable,
                    // They are let in, and find no agent.
                    _ if ["Create", "Send", "ChangeQueue", "Answer", "Stop", "Fork", "Delete"]
                        .iter()
                        .any(|name| method == format!("Sessions/{name}")) =>
                    {
                        Code::InvalidArgument
                    }
                    _ => Code::Ok,
                };
                let answer = raw::call(&client, method, request).await;
                assert_eq!(
                    answer.as_ref().map_or_else(|status| status.code(), |_| Code::Ok),
                    expected,
                    "{who} in {namespace} calls {method}: {answer:?}"
                );
                let said = String::from_utf8_lossy(&answer.unwrap_or_default()).to_lowercase();
                assert!(
                    *namespace == "red"
                        || !(said.contains("red-") || said.contains("red_") || said.contains(&owned.waiting)),
                    "{method}: {said}"
                );
            }
        }
    });
    cluster.cli(&["list", "--token-file", "../coordinator/worker.token"]).exits(3, &["needs the role read or"]);
    cluster.cli(&["worker", "--nats", &cluster.nats_url]).exits(3, &["needs the role worker"]);
    for folder in [cluster.path("coordinator"), cluster.store_folder()] {
        assert_eq!(files_that_hold(&folder, &callers[6].1), "");
    }
}

#[test]
fn a_digest_a_key_or_a_cached_result_gives_nothing_across_namespaces() {
    let cluster = Cluster::start(1, &[]);
    cluster.write(
        "w.yaml",
        "nodes: {a: {shell: 'cat /proc/sys/kernel/random/uuid | tee /out/own', capture: text, cache: {ttl: 1h}}}",
    );
    let run = |namespace, key| {
        cluster.cli(&["submit", "w.yaml", "--wait", "--json", "--key", key, "--namespace", namespace]).ok().json()
    };
    let [first, again, other] = [run("red", "k"), run("red", "l"), run("blue", "k")];
    assert_eq!(first["nodes"]["a"]["output"], again["nodes"]["a"]["output"]);
    assert_ne!(first["nodes"]["a"]["output"], other["nodes"]["a"]["output"]);
    block_on(async {
        let [red, blue] = ["red", "blue"].map(|name| cluster.client().in_namespace(name).unwrap());
        let digest = red.artifacts(first["id"].as_str().unwrap()).await.unwrap().remove(0).digest;
        assert_eq!(blue.missing(vec![digest.clone()]).await.unwrap().len(), 1);
        let echo = Submission::from(&Workflow::from_text("nodes: {a: {echo: 1}}"));
        let with_file = Submission { files: [("theirs".to_owned(), digest.clone())].into(), ..echo.clone() };
        assert!(blue.submit(&with_file, &json!({})).await.unwrap_err().to_string().contains("was not uploaded"));
        let as_inputs = SubmitRequest { submission: Some(echo), inputs: Some(Blob { digest, size: 1 }.into()) };
        assert_eq!(
            raw::call(&blue, "Runs/Submit", as_inputs.encode_to_vec()).await.unwrap_err().code(),
            Code::NotFound
        );

        let holder = Workflow::from_text("{concurrency: {key: one, limit: 1}, nodes: {a: {sleep: 1h}}}");
        red.submit(&holder, &json!({})).await.unwrap();
        let namesake = Workflow::from_text(holder.text.replace("1h", "0s"));
        assert_eq!(
            blue.wait(&blue.submit(&namesake, &json!({})).await.unwrap()).await.unwrap().status(),
            Status::Succeeded
        );
    });
    cluster.cli(&["token", "create", "worker", "--role", "worker"]).exits(2, &["worker.token"]);
    let boss = token(&cluster, "blue", "boss", "admin");
    for wider in [&["--role", "worker"][..], &["--role", "read", "--all-namespaces"]] {
        cluster
            .cli_with(&[("DROVEWAY_TOKEN", &boss)], "", &[&["token", "create", "wide"], wider].concat())
            .exits(3, &["whole cluster"]);
    }
}

#[test]
fn a_worker_reads_only_what_its_lease_names_and_only_until_its_token_is_revoked() {
    let cluster = Cluster::alone(0, &[]);
    let own = token(&cluster, "default", "east", "worker");
    block_on(async {
        let (admin, worker) =
            (cluster.client(), Client::new(&cluster.server, &own).unwrap().with_patience(Default::default()));
        let nats = async_nats::connect(&cluster.nats_url).await.unwrap();
        let mut tickets = nats.subscribe("droveway.tasks.default").await.unwrap();
        nats.flush().await.unwrap();
        let hello = Hello {
            id: "test".to_owned(),
            slots: 1,
            queues: vec!["default".to_owned()],
            protocol: droveway_proto::WORKER_PROTOCOL,
            ..Hello::default()
        };
        let claim =
            async move { worker_message::Kind::Claim(Ticket::decode(tickets.next().await.unwrap().payload).unwrap()) };
        let said =
            stream::iter([worker_message::Kind::Hello(hello)]).chain(stream::once(claim)).chain(stream::pending());
        let mut heard =
            worker.workers().session(said.map(|kind| WorkerMessage { kind: Some(kind) })).await.unwrap().into_inner();
        let unnamed = admin.upload_bytes("of the same namespace".into()).await.unwrap().digest;
        admin.submit(&Workflow::from_text("nodes: {a: {echo: '${{ range(20000) }}'}}"), &json!({})).await.unwrap();
        let task = loop {
            if let Some(coordinator_message::Kind::Grant(grant)) = heard.message().await.unwrap().unwrap().kind {
                break grant.task.unwrap();
            }
        };
        let (lease, Some(value::Form::Blob(named))) = (task.held.unwrap().lease.unwrap(), task.input.unwrap().form)
        else {
            panic!()
        };
        let fetch = async |client: Client, digest: &str| client.download(digest, &mut Cursor::new(Vec::new())).await;
        fetch(worker.under_lease(lease, "default"), &named.digest).await.unwrap();
        assert!(matches!(fetch(worker.under_lease(lease, "default"), &unnamed).await, Err(Error::Denied(_))));
        assert!(matches!(fetch(worker.clone(), &named.digest).await, Err(Error::Denied(_))));
        let other = Client::new(&cluster.server, &cluster.token("worker")).unwrap().with_patience(Default::default());
        assert!(
            fetch(other.under_lease(lease, "default"), &named.digest)
                .await
                .unwrap_err()
                .to_string()
                .contains("not current")
        );

        admin.revoke_token("east").await.unwrap();
        assert_eq!(heard.try_collect::<Vec<_>>().await.unwrap_err().message(), "the token east was revoked");
        assert!(matches!(fetch(worker.under_lease(lease, "default"), &named.digest).await, Err(Error::Denied(_))));
    });
}

#[test]
fn the_audit_record_and_a_revocation_outlive_a_crash_and_the_run() {
    let mut cluster = Cluster::start(0, &[]);
    let [ci, lead] = [("ci", "submit"), ("lead", "approve")].map(|(name, role)| token(&cluster, "red", name, role));
    let act = |token: &str, args: &[&str]| cluster.cli_with(&[("DROVEWAY_TOKEN", token)], "", args);
    cluster.write("w.yaml", "{name: release, nodes: {gate: {approval: {payload: 1}}, rest: {needs: gate, sleep: 1h}}}");
    let id = act(&ci, &["submit", "w.yaml"]).ok().stdout.trim().to_owned();
    act(&ci, &["approve", &id, "gate"]).exits(3, &["needs the role approve"]);
    act(&lead, &["approve", &id, "gate"]).ok();
    act(&ci, &["cancel", &id]).ok();
    assert_eq!(act(&lead, &["wait", &id, "--json"]).json()["nodes"]["gate"]["approval"]["actor"], "lead");
    cluster.place.set("DROVEWAY_NAMESPACE", "red");
    cluster.cli(&["delete", &id]).ok();
    cluster.cli(&["token", "revoke", "ci"]).ok();
    cluster.restart_coordinator();
    cluster.cli_with(&[("DROVEWAY_TOKEN", &ci)], "", &["list"]).exits(3, &["the token ci was revoked"]);
    let entries = cluster.cli(&["audit", &id, "--json"]).ok().json_lines();
    let acts: Vec<_> = entries.iter().map(|entry| [&entry["actor"], &entry["action"], &entry["subject"]]).collect();
    assert_eq!(
        json!(acts),
        json!([
            ["admin", "delete", ""],
            ["ci", "cancel", ""],
            ["lead", "approve", "gate"],
            ["ci", "submit", "release"]
        ])
    );
    assert_eq!(cluster.cli(&["audit", &id, "--json", "--namespace", "blue"]).ok().stdout, "");
}
