use droveway_proto::v1::worker_message::Kind;
use droveway_proto::v1::{Hello, ListRequest, WorkerMessage, Workflow};
use droveway_proto::{Client, Error};
use droveway_tests::Cluster;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::block_on;

#[test]
fn each_service_takes_only_its_tokens() {
    let cluster = Cluster::start(0, &[]);
    let tokens = [String::new(), "dw_wrong".to_owned(), cluster.token("worker"), cluster.token("admin")];
    let admitted = tokens.map(|token| {
        block_on(async {
            let client = Client::new(&cluster.server, &token).unwrap();
            let hello = WorkerMessage { kind: Some(Kind::Hello(Hello { id: "test".to_owned(), ..Hello::default() })) };
            let session =
                client.workers().session(stream::iter([hello])).await.map(drop).map_err(|status| client.error(status));
            let calls = [
                client.list(ListRequest::default()).await.map(drop),
                client.missing(Vec::new()).await.map(drop),
                session,
            ];
            calls.map(|call| call.inspect_err(|error| assert!(matches!(error, Error::Denied(_)), "{error}")).is_ok())
        })
    });
    assert_eq!(admitted, [[false; 3], [false; 3], [false, true, true], [true, true, false]]);
    cluster.cli(&["list", "--token-file", "../coordinator/worker.token"]).exits(3, &["needs the admin token"]);
    cluster.cli(&["worker", "--nats", &cluster.nats_url]).exits(3, &["needs the worker token"]);
}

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
    let mut cluster = Cluster::start(0, &[]);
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
