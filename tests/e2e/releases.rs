//! What an earlier release stored opens whole, and its waiting work goes on.

use droveway_proto::v1;
use droveway_tests::{Cluster, Model, Place, Postgres, Store, eventually, shared_blobs, tool};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{outputs, web};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0f859f8");

struct Release {
    cluster: Cluster,
    ids: Value,
    http: String,
    _model: Model,
}

fn place_with_fixtures() -> Place {
    let place = Place::empty();
    tool(&place.path("project"), &["cp", "-r", &format!("{FIXTURES}/."), "."]);
    place.hand_over();
    place.cli(&["image", "import", "empty.tar", "--name", "empty"]).ok();
    place
}

fn unpack_data(place: &Place, folder: &str) {
    tool(
        &place.path(""),
        &["sh", "-ec", "mkdir $0; tar -C $0 -xf project/data.tar.gz; chown -R --reference project $0", folder],
    );
}

#[test]
fn its_data_folder_opens() {
    let place = place_with_fixtures();
    unpack_data(&place, "coordinator");
    Release::start(Store::Sled, place).check();
}

#[test]
fn its_backup_restores() {
    let place = place_with_fixtures();
    tool(&place.path("project"), &["gunzip", "backup.gz"]);
    place.cli(&["restore", "backup", "--data", "../coordinator"]).ok();
    unpack_data(&place, "lost");
    tool(&place.path("lost"), &["mv", "secrets.key", "worker.token", "../coordinator"]);
    let release = Release::start(Store::Sled, place);
    release.as_holder_of("reader", &["list"]).exits(3, &["suspended"]);
    release.cluster.cli(&["token", "reinstate", "--all"]).ok();
    release.check();
}

#[test]
fn its_backup_moves_to_postgres() {
    let place = place_with_fixtures();
    let (database, blobs) = (Postgres::start(&place), shared_blobs(&place));
    tool(&place.path("project"), &["gunzip", "backup.gz"]);
    place.cli(&["restore", "backup", "--store", &database.url(), "--blobs", &blobs, "--data", "../coordinator"]).ok();
    unpack_data(&place, "lost");
    tool(&place.path("lost"), &["mv", "worker.token", "../coordinator"]);
    tool(&place.path("lost"), &["mv", "secrets.key", ".."]);
    let mut release = Release::start(Store::given(vec![database]), place);
    release.as_holder_of("reader", &["list"]).exits(3, &["suspended"]);
    release.cluster.cli(&["token", "reinstate", "--all"]).ok();
    release.cluster.add_coordinator();
    release.check();
}

#[test]
fn a_worker_of_an_earlier_release_is_refused() {
    let mut cluster = Cluster::on_sled(0, &[]);
    let id = cluster.submit("nodes: {a: {echo: 1}}");
    let (old, new) = (droveway_proto::WORKER_PROTOCOL - 1, droveway_proto::WORKER_PROTOCOL);
    let refusal = crate::block_on(async {
        let client = droveway_proto::Client::new(&cluster.server, &cluster.token("worker")).unwrap();
        let name = "old".to_owned();
        let hello = v1::Hello { id: name.clone(), name, slots: 1, protocol: old, ..v1::Hello::default() };
        let said = stream::iter([v1::WorkerMessage { kind: Some(v1::worker_message::Kind::Hello(hello)) }]);
        match client.workers().session(said.chain(stream::pending())).await {
            Ok(heard) => heard.into_inner().try_collect::<Vec<_>>().await.unwrap_err(),
            Err(refusal) => refusal,
        }
    });
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    for text in ["too old", &old.to_string(), &new.to_string()] {
        assert!(refusal.message().contains(text), "{refusal}");
    }
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(&id)["nodes"]["a"]["worker"], "worker-0");
}

impl Release {
    fn start(store: Store, mut place: Place) -> Self {
        let (ids, replies) = (serde_json::from_str(&place.read("ids.json")).unwrap(), place.read("replies.yaml"));
        let model = Model::start(&mut place, replies);
        place.set("OPENAI_MODEL", "scripted");
        let http = web::address();
        let options = ["--retain", "36500d", "--retain-audit", "36500d", "--http", &http];
        Self { cluster: Cluster::on(store, place, &options), ids, http, _model: model }
    }

    fn run(&self, name: &str) -> &str {
        self.ids["runs"][name].as_str().unwrap()
    }

    fn as_holder_of(&self, token: &str, args: &[&str]) -> droveway_tests::Ran {
        self.cluster.cli_with(&[("DROVEWAY_TOKEN", self.ids["tokens"][token].as_str().unwrap())], "", args)
    }

    fn check(mut self) {
        assert_eq!(self.cluster.cli(&["list", "--json"]).ok().json_lines().len(), 13);
        self.check_access();
        self.check_history();
        self.cluster.add_worker(&["--queue", "default", "--queue", "later", "--allow-net", "127.0.0.1"]);
        self.check_waiting_work();
        self.check_reuse();
        self.check_session_and_schedules();
        self.cluster.restart_coordinator();
        self.check_history();
    }

    fn check_access(&self) {
        self.as_holder_of("reader", &["get", self.run("succeeded")]).ok();
        self.as_holder_of("revoked", &["list"]).exits(3, &["revoked"]);
        assert_eq!(
            self.as_holder_of("lab", &["get", self.run("lab"), "--json"]).ok().json()["outputs"],
            json!({"length": 17})
        );
        assert_eq!(self.cluster.cli(&["secret", "list", "--json"]).ok().json()["name"], "SHARED");
        let audit = self.cluster.cli(&["audit", "--json"]).ok().json_lines();
        assert_eq!(audit.iter().filter(|entry| !entry["action"].to_string().contains("reinstate")).count(), 22);
    }

    fn check_history(&self) {
        let (cluster, id) = (&self.cluster, self.run("succeeded"));
        let run = cluster.get(id);
        let expected = json!({"small": "to stdout", "large": "y".repeat(40_000), "square": [1, 4, 9], "double": 8, "nested": {"n": 90}});
        assert_eq!((&run["outputs"], &run["labels"]), (&expected, &json!({"colour": "green", "kind": "fixture"})));
        assert_eq!(cluster.cli(&["events", id]).ok().stdout.lines().count(), 39);
        assert_eq!(cluster.cli(&["logs", id, "small"]).exits(0, &["to stderr\n"]).stdout, "to stdout\n");
        assert_eq!(cluster.cli(&["logs", id, "large"]).ok().stderr.len(), 53_890);
        cluster.cli(&["artifacts", id, "--to", "saved"]).ok();
        assert_eq!(cluster.read("saved/write/note.txt"), "hello world\n");
        assert_eq!(cluster.read("saved/write/deep/copy.txt"), "from src\nfrom file\n");
        eventually("the events in its journal are published", || {
            let published = cluster.cli(&["events", "--nats", &cluster.nats_url]).stdout;
            published.lines().any(|line| line.contains(self.run("cancelled")) && line.contains("run.cancelled"))
        });
    }

    fn check_waiting_work(&self) {
        let cluster = &self.cluster;
        assert_eq!(cluster.wait(self.run("queued"))["outputs"], json!({"task": "served"}));
        assert_eq!(cluster.get(self.run("sleeping"))["nodes"]["nap"]["status"], "waiting");
        let resumed = cluster.cli(&["resume", self.run("failed"), "--json"]).ok().json();
        assert_eq!(resumed["outputs"], json!({"first": "kept", "actor": "admin", "attempt": 2}));
        cluster.cli(&["resume", self.run("cancelled"), "--detach"]).ok();
        let read = json!({"artifact": "from early\n", "source": "from src\n", "shared": 13, "own": 10});
        for (name, expected) in
            [("cancelled", json!({"after": "went on"})), ("approval", json!({"read": read, "last": 23}))]
        {
            cluster.until(self.run(name), "gate", "waiting");
            cluster.cli(&["approve", self.run(name), "gate"]).ok();
            assert_eq!(cluster.wait(self.run(name))["outputs"], expected);
        }
    }

    fn check_reuse(&self) {
        let cli = |line: &str| self.cluster.cli(&line.split(' ').collect::<Vec<_>>());
        let fresh = cli("run cached/workflow.yaml --json").ok().json();
        assert!(fresh["nodes"]["draw"]["cached"].is_null() && fresh["outputs"]["number"] != self.ids["cached_number"]);
        assert_eq!(outputs(&cli("run cached/workflow.yaml --json").ok().json()), outputs(&fresh));
        assert_eq!(cli("submit keyed/workflow.yaml -i n=14 --key one").ok().stdout.trim(), self.run("keyed"));
        cli("submit keyed/workflow.yaml -i n=15 --key one").exits(2, &["other inputs"]);
        let batch = cli("submit batch/workflow.yaml --batch batch/rows.csv --key rows").ok().stdout;
        assert_eq!(batch.lines().collect::<Value>(), self.ids["batch"]);
        let rated = cli("submit rated/workflow.yaml").ok().stdout;
        eventually("it waits for the rate", || self.cluster.get(rated.trim())["nodes"].to_string().contains("century"));
    }

    fn check_session_and_schedules(&self) {
        let (cluster, session) = (&self.cluster, self.ids["session"].as_str().unwrap());
        let answer = cluster.cli(&["session", "send", session, "Read the note", "--wait"]).ok();
        assert!(answer.stdout.contains("The note is still there."), "{answer:?}");
        let schedules = cluster.cli(&["schedule", "list", "--json"]).ok().json_lines();
        assert_eq!(schedules.iter().map(|schedule| &schedule["name"]).collect::<Vec<_>>(), ["hook", "leap", "rare"]);
        let bearer = format!("Authorization: Bearer {}", cluster.token("admin"));
        let (_, answer) = web::request(&self.http, "POST /hooks/hook", &[bearer], r#"{"who": "you"}"#);
        let started: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(cluster.wait(started["id"].as_str().unwrap())["outputs"], json!({"greeting": "you from src\n"}));
    }
}
