//! NATS as others run it for us: with limits on the server and on the account, and as a leaf node.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, StorageType};
use droveway_tests::{Cluster, Place, eventually, free_port, words};
use serde_json::{Value, json};

use crate::{block_on, web};

const MIB: i64 = 1 << 20;
const MANY_TASKS: &str = "nodes: {a: {map: '${{ range(40) }}', echo: 1}}";

struct Limited {
    cluster: Cluster,
    http: String,
}

impl Limited {
    /// `config` is that of nats-server.
    fn start(config: &str, options: &[&str]) -> Self {
        let place = Place::empty();
        place.write("../nats.conf", format!("{config}\n"));
        let http = web::address();
        let options = [&["--http", &http], options].concat();
        let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server", "--config", "../nats.conf"], &options);
        cluster.add_worker(&["--slots", "8"]);
        Self { cluster, http }
    }

    fn with_account(limits: &str) -> Self {
        let account = format!("{{jetstream: {{{limits}}}, users: [{{user: u, password: p}}]}}");
        Self::start(&format!("accounts: {{A: {account}}}\nno_auth_user: u"), &[])
    }

    /// Those that NATS holds of a run, once it has the last. They have no gap.
    fn events(&self, id: &str) -> Vec<Value> {
        let count = self.cluster.cli(&["events", id, "--json"]).ok().json_lines().len() as u64;
        let mut events = Vec::new();
        eventually("NATS has the events", || {
            events = self.cluster.cli(&["events", "--json", "--nats", &self.cluster.nats_url]).json_lines();
            events.retain(|event| event["data"]["run"] == id);
            events.last().is_some_and(|event| event["data"]["sequence"] == count)
        });
        assert!(events.iter().map(|event| event["data"]["sequence"].as_u64().unwrap()).eq(1..=count));
        events
    }

    /// How many tickets went around NATS.
    fn offers(&self) -> u64 {
        let metrics = web::request(&self.http, "GET /metrics", &[], "").1;
        metrics.lines().find_map(|line| line.strip_prefix("droveway_offers_total ")?.parse().ok()).unwrap()
    }

    #[track_caller]
    fn carries_tickets_and_events(&self) {
        let id = self.cluster.submit(MANY_TASKS);
        assert_eq!(self.cluster.wait(&id)["status"], "succeeded");
        let log = self.cluster.coordinator.output();
        assert_eq!(self.offers(), 0, "tickets went around NATS:\n{log}");
        assert!(!log.contains("WARN"), "{log}");
        self.events(&id);
    }

    fn stream(&self, name: &str) -> Config {
        block_on(async {
            let jetstream = async_nats::jetstream::new(async_nats::connect(&self.cluster.nats_url).await.unwrap());
            jetstream.get_stream(name).await.unwrap().cached_info().config.clone()
        })
    }
}

/// Its hub is away.
fn leaf_node() -> String {
    format!("server_name: leaf\nleafnodes: {{remotes: [{{url: 'nats://127.0.0.1:{}'}}]}}", free_port())
}

#[test]
fn an_account_may_demand_a_size_for_each_stream() {
    let nats = Limited::with_account("max_bytes_required: true");
    nats.carries_tickets_and_events();
    assert_eq!(nats.stream("DROVEWAY_TASKS").storage, StorageType::Memory);
    assert_eq!(nats.stream("DROVEWAY_EVENTS").max_bytes, 256 * MIB);
}

#[test]
fn tickets_go_to_disk_where_there_is_no_memory() {
    for nats in [Limited::with_account("max_mem: 0"), Limited::start("jetstream: {max_mem: 0}", &[])] {
        nats.carries_tickets_and_events();
        assert_eq!(nats.stream("DROVEWAY_TASKS").storage, StorageType::File);
    }
}

#[test]
fn streams_fit_the_nodes_of_a_cluster() {
    let place = Place::empty();
    let ports = [(); 3].map(|()| (free_port(), free_port()));
    let routes = ports.map(|(_, route)| format!("'nats://127.0.0.1:{route}'")).join(", ");
    let [first, _second, _third] = ports.map(|(port, route)| {
        let config = format!(
            "server_name: n{port}\nlisten: '127.0.0.1:{port}'\n\
             jetstream: {{store_dir: '../nats-{port}', max_mem: 0, max_file: 64MB}}\n\
             cluster: {{name: small, listen: '127.0.0.1:{route}', routes: [{routes}]}}\n"
        );
        let file = format!("../{port}.conf");
        place.write(&file, config);
        place.daemon(&format!("nats-{port}"), &words(&["nats-server", "--config", &file]))
    });
    let url = format!("nats://127.0.0.1:{}", ports[0].0);
    let takes_three_copies = async || {
        let client = async_nats::connect(&url).await.ok()?;
        let jetstream = async_nats::jetstream::ContextBuilder::new().timeout(Duration::from_secs(1)).build(client);
        jetstream.create_stream(Config { name: "PROBE".to_owned(), num_replicas: 3, ..Config::default() }).await.ok()
    };
    eventually("the nodes have met", || block_on(takes_three_copies()).is_some());
    let http = web::address();
    let mut cluster = Cluster::beside(place, "127.0.0.1", (first, url), &["--http", &http]);
    cluster.add_worker(&["--slots", "8"]);
    let nats = Limited { cluster, http };
    // Elections take their time, so the first tickets may go around NATS.
    let id = nats.cluster.submit(MANY_TASKS);
    nats.cluster.wait(&id);
    nats.events(&id);
    eventually("NATS carries the tickets", || {
        let before = nats.offers();
        nats.cluster.run(MANY_TASKS, &[]).ok();
        nats.offers() == before
    });
    let tasks = nats.stream("DROVEWAY_TASKS");
    assert_eq!((tasks.storage, tasks.num_replicas), (StorageType::File, 3));
}

#[test]
fn events_leave_room_in_a_small_account() {
    let nats = Limited::with_account("max_mem: 0, max_file: 100MB, max_bytes_required: true");
    nats.carries_tickets_and_events();
    assert_eq!(nats.stream("DROVEWAY_EVENTS").max_bytes, 50 * MIB);
}

#[test]
fn streams_shrink_to_the_limits_of_the_server_and_of_one_stream() {
    let small_server = Limited::start("jetstream: {max_file: 64MB}", &[]);
    let small_streams = Limited::with_account("disk_max_stream_bytes: 64MB");
    for nats in [small_server, small_streams] {
        nats.carries_tickets_and_events();
        assert!(nats.stream("DROVEWAY_EVENTS").max_bytes < 64 * MIB);
    }
}

#[test]
fn a_worker_asks_for_no_more_at_once_than_the_server_allows() {
    let limits = "jetstream: {limits: {max_request_batch: 2, max_ack_pending: 100}}";
    Limited::start(limits, &[]).carries_tickets_and_events();
}

#[test]
fn a_lone_leaf_node_gets_one_copy_unless_more_are_demanded() {
    let nats = Limited::start(&leaf_node(), &[]);
    nats.carries_tickets_and_events();
    assert_eq!(nats.stream("DROVEWAY_EVENTS").num_replicas, 1);

    let mut demanding = Limited::start(&leaf_node(), &["--nats-replicas", "3"]);
    demanding.cluster.submit("nodes: {a: {echo: 1}}");
    demanding.cluster.coordinator.until_it_says("replicas > 1 not supported");
}

/// Its nodes all fail in one step, so their events are published together.
fn failing(count: usize, message: &str) -> String {
    let node = json!({"echo": 1, "assert": {"that": false, "message": message}});
    json!({"nodes": (0..count).map(|index| (format!("n{index}"), node.clone())).collect::<Value>()}).to_string()
}

#[test]
fn messages_are_labelled_lists_within_the_largest_payload() {
    let nats = Limited::start("max_payload: 64KB", &[]);
    let id = nats.cluster.submit(&failing(100, &"x".repeat(1900)));
    nats.cluster.wait(&id);
    let events = nats.events(&id);
    assert!(json!(events).to_string().len() > 128 << 10);
    assert_eq!(events, nats.cluster.cli(&["events", &id, "--json"]).json_lines());
    nats.carries_tickets_and_events();

    let first = block_on(async {
        let jetstream = async_nats::jetstream::new(async_nats::connect(&nats.cluster.nats_url).await.unwrap());
        jetstream.get_stream("DROVEWAY_EVENTS").await.unwrap().get_raw_message(1).await.unwrap()
    });
    assert_eq!(first.headers.get("Content-Type").unwrap().as_str(), "application/cloudevents-batch+json");
}

#[test]
fn an_event_that_no_message_could_hold_is_shortened() {
    let nats = Limited::start("max_payload: 2KB", &[]);
    let id = nats.cluster.submit(&failing(1, &"x".repeat(1900)));
    nats.cluster.wait(&id);
    let events = nats.events(&id);
    let failure = &events.iter().find(|event| event["type"] == "droveway.node.failed").unwrap()["data"];
    assert_eq!((&failure["truncated"], &failure["node"]), (&json!(true), &json!("n0")));
    assert!(failure["error"]["message"].as_str().unwrap().contains("xxx"));
    nats.carries_tickets_and_events();
}
