//! The HTTP servers without a browser: webhooks, metrics and probes; and logs and traces.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use droveway_tests::{Cluster, Place, eventually, free_port, tool, words};
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use prost::Message;
use serde_json::{Value, json};

use crate::installed;

/// Only a coordinator on PostgreSQL has these.
pub const METRICS_OF_MEMBERS: [&str; 6] = [
    "droveway_coordinators",
    "droveway_namespaces_owned",
    "droveway_namespaces_unowned",
    "droveway_database_connected",
    "droveway_evictions_total",
    "droveway_database_commit_seconds",
];

pub fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// `line` is the method and the route. Of a stream of events, which has no end, it reads only the status.
pub fn request(address: &str, line: &str, headers: &[String], body: impl AsRef<[u8]>) -> (u16, String) {
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    let headers: String = headers.iter().map(|header| format!("{}\r\n", header.trim())).collect();
    let length = body.as_ref().len();
    write!(
        connection,
        "{line} HTTP/1.0\r\n{headers}Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
    .unwrap();
    // A refusal may come before the body is through.
    let _ = connection.write_all(body.as_ref());
    let (mut reader, mut answer) = (BufReader::new(connection), Vec::new());
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    if !head.iter().any(|line| line.ends_with("text/event-stream")) {
        let _ = reader.read_to_end(&mut answer);
    }
    (head[0][9..12].parse().unwrap(), String::from_utf8_lossy(&answer).into_owned())
}

pub fn bearer(cluster: &Cluster, namespace: &str, role: &str) -> String {
    let token = cluster
        .cli(&["token", "create", &format!("{namespace}-{role}"), "--role", role, "--namespace", namespace])
        .ok()
        .stdout;
    format!("Authorization: Bearer {token}")
}

#[test]
fn a_webhook_submits_a_registered_workflow_once() {
    let http = address();
    let mut cluster = Cluster::start(1, &["--http", &http]);
    cluster
        .write("w.yaml", "{name: on push, inputs: {event: {type: object}}, nodes: {a: {echo: '${{ inputs.event }}'}}}");
    assert_eq!(cluster.cli(&["register", "w.yaml"]).ok().stdout, "POST /hooks/on%20push\n");
    cluster.restart_coordinator();
    let token = bearer(&cluster, "default", "submit");
    let post = |route: &str, key: &str, body: &[u8]| {
        let headers = [token.clone(), format!("Idempotency-Key: {key}")];
        let (status, answer) = request(&http, &format!("POST /hooks/{route}"), &headers, body);
        (status, serde_json::from_str::<Value>(&answer).unwrap())
    };
    let first = post("on%20push", "one", br#"{"event": {"n": 1}}"#);
    assert_eq!((first.0, &first), (202, &post("on%20push", "one", b"\xef\xbb\xbf{\"event\": {\"n\": 1}}\r\n")));
    let whole = post("on%20push?input=event", "", br#"{"ref": "main"}"#);
    for (answer, output) in [(first.1, json!({"n": 1})), (whole.1, json!({"ref": "main"}))] {
        assert_eq!(cluster.wait(answer["id"].as_str().unwrap())["nodes"]["a"]["output"], output);
    }
    for (route, key, body, status, said) in [
        ("on%20push", "one", &br#"{"event": {}}"#[..], 409, "this key was used"),
        ("on%20push", "", b"", 400, "event"),
        ("on%20push?input=event", "", br#"{}, "more": 1"#, 400, "not JSON: trailing characters at line 1 column 3"),
        ("on%20push", "", b"\xff\xfe{", 400, "not UTF-8"),
        ("on%20push", "", &vec![b' '; (4 << 20) + 1], 413, "4 MiB"),
        ("other", "", b"{}", 404, "is registered"),
    ] {
        let answer = post(route, key, body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(said), "{said}: {answer:?}");
    }
    cluster.cli(&["schedule", "pause", "on push"]).ok();
    assert_eq!(post("on%20push?input=event", "", b"{}").0, 409);
    assert_eq!(cluster.cli(&["list", "--json", "--label", "hook=on push"]).ok().json_lines().len(), 2);
}

#[test]
fn runs_are_announced_to_a_stock_nats_client() {
    let cluster = Cluster::start(1, &[]);
    cluster.add_examples();
    // The checkout may be closed to the tests' user.
    let modules = ["nats", "nkeys.js", "tweetnacl"].map(|name| installed(&format!("node/node_modules/{name}")));
    modules.iter().for_each(|module| drop(tool(&cluster.path("project"), &["cp", "-r", module, "."])));
    let script = "examples/watch/watch.cjs";
    let mut watcher = cluster.daemon("watch", &words(&["env", "NODE_PATH=.", "node", script, &cluster.nats_url]));
    watcher.until_it_says("watching");

    let id = cluster.submit("nodes: {a: {echo: 1}}");

    watcher.until_it_says(&format!("{id} droveway.run.succeeded"));
}

#[test]
fn metrics_pass_promtool_and_probes_follow_the_connections() {
    let (http, of_worker) = (address(), address());
    let mut cluster = Cluster::alone(0, &["--http", &http, "--json"]);
    cluster.add_worker(&["--slots", "3", "--http", &of_worker]);
    cluster.run("nodes: {a: {echo: 1}, b: {needs: [a], shell: exit 1}}", &[]).exits(1, &[]);
    let id = cluster.submit("nodes: {a: {map: [1, 2], echo: 1, queue: gpu}}");
    cluster.until(&id, "a[1]", "queued");
    let scraped = [&http, &of_worker].map(|address| request(address, "GET /metrics", &[], "").1).concat();
    for line in [
        r#"droveway_queue_backlog{queue="gpu"} 2"#,
        r#"droveway_queue_slots{queue="default"} 3"#,
        r#"droveway_attempts_total{outcome="failed"} 1"#,
        r#"droveway_runs_total{status="failed"} 1"#,
        "droveway_runs_active 1",
        r#"droveway_worker_attempt_duration_seconds_count{outcome="succeeded"} 1"#,
    ] {
        assert!(scraped.lines().any(|own| own == line), "{line}:\n{scraped}");
    }
    cluster.write("metrics.txt", &scraped);
    let (promtool, deploy) = (installed("tools/bin/promtool"), installed("../deploy/monitoring"));
    tool(&cluster.path("project"), &["sh", "-c", "\"$0\" check metrics < metrics.txt", &promtool]);
    tool(deploy.as_ref(), &[&promtool, "check", "rules", "alerts.yaml"]);
    tool(deploy.as_ref(), &[&promtool, "test", "rules", &installed("../tests/e2e/alerts.yaml")]);
    let used = tool(deploy.as_ref(), &["grep", "-ohE", "droveway_[a-z_]+", "alerts.yaml", "grafana.json"]);
    for name in used.lines().filter(|name| !METRICS_OF_MEMBERS.iter().any(|own| name.starts_with(own))) {
        assert!(scraped.contains(name), "{name} is not exported");
    }
    let logged: Vec<Value> =
        cluster.coordinator.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(logged.iter().any(|line| line["level"] == "INFO" && line["http"] == http), "{logged:?}");

    let probes = |address: &str| ["GET /healthz", "GET /readyz"].map(|line| request(address, line, &[], "").0);
    assert_eq!((probes(&http), probes(&of_worker)), ([200, 200], [200, 200]));
    cluster.nats.kill();
    eventually("the coordinator is not ready", || probes(&http) == [200, 503]);
    cluster.coordinator.kill();
    eventually("the worker is not ready", || probes(&of_worker) == [200, 503]);
}

#[test]
fn a_trace_runs_from_the_submitter_into_the_container() {
    let (receiver, spans) = (address(), Arc::new(Mutex::new(Vec::<Span>::new())));
    let (runtime, kept) = (tokio::runtime::Runtime::new().unwrap(), Arc::clone(&spans));
    let take = async move |body: axum::body::Bytes| {
        let scopes = TracesData::decode(body).unwrap().resource_spans.into_iter().flat_map(|one| one.scope_spans);
        kept.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind(&receiver)).unwrap();
    runtime
        .spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(take))).into_future());
    let mut cluster = Cluster::start(1, &["--otlp", &format!("http://{receiver}")]);
    let (trace, submitter) = ("4b".repeat(16), "7c".repeat(8));
    cluster.place.set("TRACEPARENT", format!("00-{trace}-{submitter}-01"));
    let shell = "echo $TRACEPARENT; test $DROVEWAY_ATTEMPT = 2";
    let inner = json!({"nodes": {"b": {"shell": shell, "capture": "text", "retry": {"attempts": 2}}}});
    let id = cluster.submit(&json!({"name": "traced", "nodes": {"a": {"map": [1], "graph": inner}}}).to_string());
    cluster.wait(&id);
    eventually("the run's span comes", || spans.lock().unwrap().iter().any(|span| span.name == "traced"));

    let (all, hex) =
        (spans.lock().unwrap().clone(), |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    let parent = |span: &Span| all.iter().find(|other| other.span_id == span.parent_span_id);
    let last = all.iter().find(|span| span.name == "attempt 2").unwrap();
    let chain: Vec<_> = std::iter::successors(Some(last), |span| parent(span)).collect();
    assert_eq!(chain.iter().map(|span| &span.name).collect::<Vec<_>>(), ["attempt 2", "a[].b", "a[]", "a", "traced"]);
    assert_eq!(hex(&chain[4].parent_span_id), submitter);
    assert_eq!(
        cluster.cli(&["logs", &id, "a[0].b"]).ok().stdout.trim(),
        format!("00-{trace}-{}-01", hex(&last.span_id))
    );
    let of_task = all.iter().filter(|span| span.parent_span_id == last.parent_span_id);
    let of_task: Vec<_> = of_task.map(|span| (span.name.as_str(), span.status.is_some())).collect();
    assert_eq!(of_task, [("queued", false), ("attempt 1", true), ("queued", false), ("attempt 2", false)]);
    for span in &all {
        let holder = parent(span).unwrap_or(chain[4]);
        assert!(
            holder.start_time_unix_nano <= span.start_time_unix_nano
                && span.end_time_unix_nano <= holder.end_time_unix_nano
        );
        assert_eq!(hex(&span.trace_id), trace);
    }

    cluster.place.env.retain(|(name, _)| name != "TRACEPARENT");
    cluster.run("{name: alone, nodes: {a: {echo: 1}}}", &[]).ok();
    let is_a_root = |span: &Span| span.name == "alone" && span.parent_span_id.is_empty();
    eventually("a trace begins with the run", || spans.lock().unwrap().iter().any(is_a_root));
}

#[test]
fn completions_know_the_commands() {
    let place = Place::empty();
    place.write("completions.bash", place.cli(&["completions", "bash"]).ok().stdout);
    let script = ". ./completions.bash; COMP_WORDS=(droveway sche); COMP_CWORD=1; _droveway droveway sche droveway; echo ${COMPREPLY[*]}";
    assert_eq!(tool(&place.path("project"), &["bash", "-c", script]).trim(), "schema schedule");
}
