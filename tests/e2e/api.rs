use droveway_proto::Error;
use droveway_proto::v1::{ListRequest, Workflow};
use droveway_tests::{Cluster, eventually, tool};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{block_on, installed};

#[test]
fn the_server_checks_submissions_itself() {
    let cluster = Cluster::start(0, &[]);
    block_on(async {
        let client = cluster.client();
        let unknown = format!("sha256:{}", "0".repeat(64));
        let in_container = Workflow::from_text("nodes: {a: {shell: 'true'}}");
        let cases = [
            (Workflow::from_text("nodes: {a: {ehco: 1}}"), json!({}), "workflow:1:13: unknown key `ehco`"),
            (Workflow::from_text("nodes: {a: {echo: 1}}"), json!({"x": 1}), "no input `x`"),
            (Workflow::from_text("nodes: {a: {echo: 1}}"), json!([]), "must be a JSON object"),
            (in_container.clone(), json!({}), "`base` is not pinned"),
            (
                Workflow { images: [("base".to_owned(), unknown.clone())].into(), ..in_container.clone() },
                json!({}),
                "was not uploaded",
            ),
            (Workflow { source: "../admin.token".to_owned(), ..in_container }, json!({}), "not a sha256 digest"),
        ];
        for (workflow, inputs, cause) in cases {
            let refusal = client.submit(&workflow, &inputs).await.unwrap_err();
            assert!(matches!(&refusal, Error::Invalid(message) if message.contains(cause)), "{refusal}");
        }
        assert!(client.list(ListRequest::default()).await.unwrap().runs.is_empty());
    });
}

#[test]
fn events_reach_nats_without_gaps_even_from_before_an_outage() {
    let mut cluster = Cluster::alone(0, &[]);
    cluster.nats.kill();
    let id = cluster.submit("nodes: {a: {map: [1, 2], echo: a-value-that-stays-out}}");
    cluster.coordinator.kill();
    cluster.nats.restart();
    cluster.restart_coordinator();
    cluster.add_worker(&["--slots", "1"]);
    let events = block_on(async {
        let jetstream = async_nats::jetstream::new(async_nats::connect(&cluster.nats_url).await.unwrap());
        let config = async_nats::jetstream::consumer::pull::OrderedConfig {
            filter_subject: format!("droveway.events.default.{id}"),
            ..Default::default()
        };
        let mut messages =
            jetstream.create_consumer_on_stream(config, "DROVEWAY_EVENTS").await.unwrap().messages().await.unwrap();
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != "droveway.run.succeeded") {
            events.extend(
                serde_json::from_slice::<Vec<Value>>(&messages.next().await.unwrap().unwrap().payload).unwrap(),
            );
        }
        events
    });
    assert!(events.iter().map(|event| event["data"]["sequence"].as_u64().unwrap()).eq(1..=10));
    assert_eq!(
        (&events[0]["specversion"], &events[0]["type"], &events[0]["id"]),
        (&json!("1.0"), &json!("droveway.run.started"), &json!(format!("{id}-1")))
    );
    assert_eq!((&events[8]["type"], &events[8]["subject"]), (&json!("droveway.node.succeeded"), &json!("a")));
    assert!(!json!(events).to_string().contains("stays-out"));
}

#[test]
fn grpcurl_lists_and_calls_the_services() {
    let cluster = Cluster::start(1, &[]);
    let (grpcurl, bearer) =
        (installed("tools/bin/grpcurl"), format!("authorization: Bearer {}", cluster.token("admin").trim()));
    let address = cluster.addresses().pop().unwrap();
    let call = |options: &[&str], what| {
        tool(&cluster.path(""), &[&[&grpcurl, "-plaintext"], options, &[&address["http://".len()..], what]].concat())
    };
    assert!(call(&[], "list").contains("droveway.v1.Runs\n"));
    assert!(call(&[], "grpc.health.v1.Health/Check").contains("SERVING"));
    let request = json!({"submission": {"workflow": {"text": "nodes: {a: {echo: 7}}"}}}).to_string();
    let submitted = call(&["-H", &bearer, "-d", &request], "droveway.v1.Runs/Submit");
    let run: Value = serde_json::from_str(&call(&["-H", &bearer, "-d", &submitted], "droveway.v1.Runs/Wait")).unwrap();
    assert_eq!(run["nodes"][0]["output"]["json"], "7");
    eventually("`events` reads them from NATS", || {
        cluster.cli(&["events", "--nats", &cluster.nats_url]).ok().stdout.contains("run.succeeded")
    });
}

#[test]
fn a_grpc_client_can_use_an_image_that_was_pushed() {
    let cluster = Cluster::start(1, &[]);
    let digest = cluster.cli(&["image", "push", "base", "--json"]).ok().json()["digest"].as_str().unwrap().to_owned();
    let text = "nodes: {a: {shell: ls /src | wc -l, capture: json}}";
    let workflow = Workflow { images: [("base".to_owned(), digest)].into(), ..Workflow::from_text(text) };
    let id = block_on(async { cluster.client().submit(&workflow, &json!({})).await.unwrap() });
    assert_eq!(cluster.wait(&id)["nodes"]["a"]["output"], 0);
}
