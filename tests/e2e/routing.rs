//! The six patterns of examples/routing.

use droveway_tests::{Cluster, Model, Ran, free_port, tool, words};
use serde_json::{Value, json};

use crate::installed;

struct Router {
    cluster: Cluster,
    model: Model,
}

fn record(code: &str) -> Value {
    json!({"text": {"code": code, "quantity": 3}})
}

impl Router {
    fn new() -> Self {
        let (cluster, model) = Model::with_cluster(2, &[], "[]");
        cluster.add_examples();
        Self { cluster, model }
    }

    fn command(&mut self, command: &[&str], pattern: &str, mut inputs: Value, replies: Value) -> Ran {
        self.model.load(replies);
        inputs["id"] = inputs.get("id").cloned().unwrap_or(json!("t1"));
        if pattern != "file" {
            inputs["text"] = json!("Fetch three of A-7.");
        }
        self.cluster.write("inputs.json", inputs.to_string());
        self.cluster.cli(
            &[command, &[&format!("examples/routing/{pattern}.yaml"), "--inputs", "inputs.json", "--json"]].concat(),
        )
    }

    /// What was delivered, or null; after checking that there was one delivery or none, and so many model calls.
    #[track_caller]
    fn delivered(&self, run: &Value, calls: usize) -> Value {
        let events = crate::event_types(&self.cluster, run["id"].as_str().unwrap(), "deliver.sink");
        let deliveries = events.iter().filter(|event| *event == "node.started").count();
        assert_eq!(
            (self.model.requests().len(), deliveries),
            (calls, usize::from(run["status"] == "succeeded")),
            "{run}"
        );
        assert!(deliveries == 0 || run["outputs"]["receipt"]["status"] == "accepted");
        run["outputs"]["content"].clone()
    }

    #[track_caller]
    fn route(&mut self, pattern: &str, inputs: Value, replies: Value, calls: usize) -> Value {
        let run = self.command(&["run"], pattern, inputs, replies).json();
        self.delivered(&run, calls)
    }
}

#[test]
fn by_state_by_decision_and_by_merging() {
    let router = &mut Router::new();
    let state = |state, task| json!({"state": state, "task": task});
    assert_eq!(
        router.route("state", state("blocked", "count"), json!([]), 0),
        json!({"route": "defer", "status": "blocked"})
    );
    assert_eq!(
        router.route("state", state("ready", "extract"), json!([record("A")]), 1),
        json!({"route": "extract", "code": "A", "quantity": 3})
    );
    assert_eq!(
        router.route("state", state("ready", "count"), json!([{"text": {"quantity": 0}}]), 1),
        json!({"route": "count", "quantity": 0})
    );
    assert_eq!(router.route("state", state("ready", "extract"), json!([record(" ")]), 1), Value::Null);
    router.command(&["run"], "state", state("lost", "count"), json!([])).exits(2, &["state"]);

    for (branch, queue, calls) in
        [("priority", json!("expedited"), 2), ("standard", json!("normal"), 2), ("other", Value::Null, 1)]
    {
        assert_eq!(
            router.route("decision", json!({}), json!([{"text": {"branch": branch}}, record("A")]), calls)["queue"],
            queue
        );
    }
    let halves =
        |owner, date| json!([{"when": "Who", "text": {"owner": owner}}, {"when": "When", "text": {"deadline": date}}]);
    assert_eq!(
        router.route("merge", json!({}), halves("us", "2028-02-29"), 2),
        json!({"route": "merged", "owner": "us", "deadline": "2028-02-29"})
    );
    assert_eq!(router.route("merge", json!({}), halves("us", "2027-02-29"), 2), Value::Null);
    assert_eq!(router.route("merge", json!({}), halves("", "2027-02-28"), 2), Value::Null);
}

#[test]
fn by_confidence() {
    let router = &mut Router::new();
    let (returned, pending) = ("returned", "pending_human");
    for (first, second, route, status, calls) in [
        (0.9, 0.0, "return", returned, 1),
        (0.89, 0.9, "analyze", returned, 2),
        (0.7, 0.89, "analyze", pending, 2),
        (0.69, 1.0, "retry", returned, 2),
        (0.4, 0.1, "retry", pending, 2),
        (0.39, 1.0, "escalate", pending, 1),
    ] {
        let inputs = json!({"scores": {"A": first, "B": second}, "evidence": "the label"});
        let content = router.route("confidence", inputs, json!([record("A"), record("B")]), calls);
        let (code, score) = if calls == 1 { ("A", first) } else { ("B", second) };
        assert_eq!(content, json!({"route": route, "status": status, "score": score, "code": code, "quantity": 3}));
        assert_eq!(router.model.seen("user")[0].contains("the label"), route == "analyze");
    }
    assert_eq!(router.route("confidence", json!({"scores": {"A": 0.8}}), json!([record("A")]), 1), Value::Null);
    router.command(&["run"], "confidence", json!({"scores": {"A": 1.1}}), json!([])).exits(2, &["scores"]);
}

#[test]
fn by_risk_nothing_is_written_without_its_approval() {
    let (router, port) = (&mut Router::new(), free_port().to_string());
    let mut ledger =
        router.cluster.daemon("ledger", &words(&["python3", "examples/routing/ledger.py", "../ledger.db", &port]));
    ledger.until_it_says("listening");
    let folder = router.cluster.path("");
    let query = "import sqlite3; print(*(f'{i}={c}' for i, c in sqlite3.connect('ledger.db').execute('select id, code from pickups')))";
    let written = || tool(&folder, &["python3", "-c", query]).trim().to_owned();
    let inputs = |id: &str, risk: f64| json!({"id": id, "risk": risk, "ledger": format!("http://127.0.0.1:{port}")});
    for (id, risk, route) in
        [("a", 0.0, "execute"), ("a", 24.9, "execute"), ("b", 25.0, "verify"), ("b", 49.9, "verify")]
    {
        assert_eq!(
            router.route("risk", inputs(id, risk), json!([record("A-7")]), 1),
            json!({"route": route, "status": "executed", "code": "A-7", "quantity": 3})
        );
    }
    assert_eq!(router.route("risk", inputs("a", 0.0), json!([record("other")]), 1), Value::Null);
    router.command(&["run"], "risk", inputs("a", 100.1), json!([])).exits(2, &["risk"]);

    let mut all = "a=A-7 b=A-7".to_owned();
    let cases = [
        (25.0, "verify", "pending_human"),
        (50.0, "confirm", "pending_confirmation"),
        (74.9, "confirm", "pending_confirmation"),
        (75.0, "human", "pending_human"),
        (100.0, "human", "pending_human"),
    ];
    for ((risk, route, pending), name) in cases.into_iter().zip(["c", "d", "e", "f", "g"]) {
        let id = router.command(&["submit"], "risk", inputs(name, risk), json!([record("Z")])).ok().json()["id"]
            .as_str()
            .unwrap()
            .to_owned();
        let asked = router.cluster.until(&id, "review", "waiting")["approval"].take();
        assert_eq!((&asked["payload"]["status"], written()), (&json!(pending), all.clone()));
        if name == "d" {
            router.cluster.restart_coordinator();
        }
        let altered = droveway_proto::digest_of(asked["payload"].to_string().replace('3', "30").as_bytes()).digest;
        router.cluster.cli(&["approve", &id, "review", "--digest", &altered]).exits(2, &["differs"]);
        let (verb, status) = if name == "g" { ("reject", "rejected") } else { ("approve", "executed") };
        router.cluster.cli(&[verb, &id, "review", "--digest", asked["digest"].as_str().unwrap()]).ok();
        assert_eq!(
            router.delivered(&router.cluster.wait(&id), 1),
            json!({"route": route, "status": status, "code": "Z", "quantity": 3})
        );
        all += &if name == "g" { String::new() } else { format!(" {name}=Z") };
    }
    assert_eq!(written(), all);
}

#[test]
fn by_file_type_with_real_parsers() {
    let router = &mut Router::new();
    router.cluster.add_worker(&["--volume", "models=/usr/share/misc"]);
    router
        .cluster
        .cli(&["image", "build", "parsers", "--apt", "poppler-utils,tesseract-ocr,tesseract-ocr-eng,python3-openpyxl"])
        .ok();
    tool(
        &router.cluster.path("project"),
        &[&installed("venv/bin/python"), concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/documents_to_route.py")],
    );
    let xlsx = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
    for (file, name, kind, result) in [
        ("a.pdf", "a.pdf", "application/pdf", Ok("pdf")),
        ("a.CSV", "a.CSV", "text/csv", Ok("spreadsheet")),
        ("a.xlsx", "a.xlsx", xlsx, Ok("spreadsheet")),
        ("a.png", "a.png", "image/png", Ok("image")),
        ("a.jpg", "a.jpeg", "image/jpeg", Ok("image")),
        ("cut.pdf", "cut.pdf", "application/pdf", Err("pdftotext cannot read it")),
        ("a.png", "a.wav", "audio/wav", Err("its bytes are not audio/wav")),
        ("a.png", "a.png", "image/jpeg", Err("ends in .jpg")),
        ("a.png", "a.png", "image/gif", Err("is none of")),
        ("uneven.csv", "a.csv", "text/csv", Err("of one length")),
    ] {
        let run = router
            .command(
                &["run", "--file", &format!("document={file}")],
                "file",
                json!({"name": name, "media_type": kind}),
                json!([record("PARCEL")]),
            )
            .json();
        assert_eq!(router.delivered(&run, result.iter().len())["route"].as_str(), result.ok());
        match result {
            Ok(_) => assert!(router.model.seen("user")[0].contains("PARCEL"), "{run}"),
            Err(cause) => drop(router.cluster.cli(&["logs", run["id"].as_str().unwrap(), "parse"]).exits(0, &[cause])),
        }
    }
}
