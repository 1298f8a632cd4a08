//! The engines that are compared, each newly started.

use std::fs;
use std::process::Command;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, Daemon, PATIENCE, Place, Postgres, free_port, words};
use serde_json::{Value, json};

use crate::workflows::{chain, checked, fan};

const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/peers");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/bench/peers");

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Droveway,
    OnPostgres,
    Restate,
    RestateInline,
    Temporal,
}

impl Engine {
    pub fn chosen_peers() -> Vec<Self> {
        let names = std::env::var("PEERS").unwrap_or_default();
        if names.is_empty() && std::env::args().any(|argument| argument == "--peers") {
            return vec![Self::Restate, Self::RestateInline, Self::Temporal];
        }
        let peer = |name| match name {
            "restate" => Self::Restate,
            "restate-inline" => Self::RestateInline,
            "temporal" => Self::Temporal,
            _ => panic!("PEERS names {name}; there are restate, restate-inline and temporal"),
        };
        names.split_whitespace().map(peer).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Droveway => "Droveway",
            Self::OnPostgres => "on PostgreSQL",
            Self::Restate => "Restate",
            Self::RestateInline => "Restate inline",
            Self::Temporal => "Temporal",
        }
    }

    pub async fn start(self) -> System {
        match self {
            Self::Droveway => droveway(crate::cluster()),
            Self::OnPostgres => {
                let mut cluster = crate::cluster_on_postgres(1);
                cluster.add_worker(&[]);
                droveway(cluster)
            }
            Self::Restate => restate("dispatched").await,
            Self::RestateInline => restate("inline").await,
            Self::Temporal => temporal(),
        }
    }
}

pub struct System {
    door: Door,
    pub worker: Daemon,
    pub servers: Vec<Daemon>,
    pub databases: Vec<Postgres>,
    _place: Place,
}

enum Door {
    Droveway(Box<(Client, [Workflow; 3])>),
    /// `chain` names the handler of steps in a row.
    Http {
        client: reqwest::Client,
        port: u16,
        chain: &'static str,
    },
}

impl System {
    /// `length` is 3 or 200.
    pub async fn chain(&self, n: usize, length: usize) {
        match &self.door {
            Door::Droveway(ours) => checked(&ours.0, &ours.1[usize::from(length > 3)], n, n + length).await,
            Door::Http { client, port, chain } => call(client, *port, chain, n, length).await,
        }
    }

    pub async fn fan(&self, length: usize) {
        match &self.door {
            Door::Droveway(ours) => checked(&ours.0, &ours.1[2], length, length).await,
            Door::Http { client, port, .. } => call(client, *port, "fan", 0, length).await,
        }
    }
}

fn droveway(cluster: Cluster) -> System {
    let door = Door::Droveway(Box::new((cluster.client(), [chain(3), chain(200), fan()])));
    let Cluster { mut workers, coordinator, nats, databases, place, .. } = cluster;
    System { door, worker: workers.remove(0), servers: vec![coordinator, nats], databases, _place: place }
}

fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "it is the provider that the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().timeout(5 * PATIENCE).build().unwrap()
}

async fn post(client: &reqwest::Client, url: String, body: Value) -> reqwest::Result<String> {
    let request = client.post(url).header("content-type", "application/json").body(body.to_string());
    request.send().await?.error_for_status()?.text().await
}

async fn call(client: &reqwest::Client, port: u16, handler: &str, n: usize, length: usize) {
    let answer = post(client, format!("http://127.0.0.1:{port}/steps/{handler}"), json!({"n": n, "length": length}));
    assert_eq!(answer.await.unwrap(), (n + length).to_string());
}

fn start(place: &Place, name: &str, program: &str, arguments: &[&str]) -> Daemon {
    let mut command: Command = place.command(&[vec![format!("{INSTALLED}/{program}")], words(arguments)].concat());
    command.env("DO_NOT_TRACK", "1");
    Daemon::start(command, place.path(&format!("{name}.log")))
}

async fn restate(chain: &'static str) -> System {
    let (place, client) = (Place::empty(), http());
    let [own, port, admin, service] = std::array::from_fn(|_| free_port());
    place.write(
        "restate.toml",
        format!(
            "disable-telemetry = true\nbind-ip = '127.0.0.1'\nadvertised-host = '127.0.0.1'\nbind-port = {own}\n\
             listen-mode = 'tcp'\ndefault-num-partitions = 4\n\
             ingress.bind-address = '127.0.0.1:{port}'\nadmin.bind-address = '127.0.0.1:{admin}'"
        ),
    );
    let program = "node_modules/@restatedev/restate-server-linux-x64/bin/restate-server";
    let server = start(&place, "restate", program, &["-c", "restate.toml"]);
    // Node looks for the SDK beside the program.
    let copy = format!("{INSTALLED}/restate.mjs");
    fs::copy(format!("{PROGRAMS}/restate.mjs"), &copy).unwrap();
    let mut worker = start(&place, "service", "conda/bin/node", &[&copy, &service.to_string()]);
    worker.until_it_says("listening");
    let calls = [
        (format!("http://127.0.0.1:{admin}/deployments"), json!({"uri": format!("http://127.0.0.1:{service}")})),
        (format!("http://127.0.0.1:{port}/steps/add"), json!(0)),
    ];
    for (url, body) in calls {
        let answered = async {
            while post(&client, url.clone(), body.clone()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::time::timeout(PATIENCE, answered).await.unwrap();
    }
    System {
        door: Door::Http { client, port, chain },
        worker,
        servers: vec![server],
        databases: Vec::new(),
        _place: place,
    }
}

fn temporal() -> System {
    let (place, own, port) = (Place::empty(), free_port(), free_port());
    let line = format!("server start-dev --headless --ip 127.0.0.1 -p {own} -f t.db --sqlite-pragma journal_mode=wal");
    let mut server = start(&place, "temporal", "conda/bin/temporal", &line.split(' ').collect::<Vec<_>>());
    server.until_it_says("Metrics:");
    let arguments = [&format!("{PROGRAMS}/temporal.py"), &format!("127.0.0.1:{own}"), &port.to_string()];
    let mut worker = start(&place, "worker", "venv/bin/python", &arguments.map(String::as_str));
    worker.until_it_says("listening");
    let door = Door::Http { client: http(), port, chain: "dispatched" };
    System { door, worker, servers: vec![server], databases: Vec::new(), _place: place }
}
