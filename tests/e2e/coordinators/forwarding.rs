//! A coordinator takes calls for a namespace that another owns. Here the first owns it, and the second is asked.

use std::io::{BufRead, BufReader, Write};

use droveway_tests::{Cluster, PATIENCE, Place, Store};
use serde_json::{Value, json};

use crate::web::{self, request};

#[test]
fn webhooks_and_the_dashboard_work_on_any_member() {
    let cluster = Cluster::on_postgres(2, 1, &["--http", &web::address()]);
    let nodes = json!({
        "a": {"env": {"WHO": "${{ inputs.who }}"}, "shell": "echo hello $WHO | tee /out/note"},
        "gate": {"needs": "a", "approval": {"payload": 1}},
    });
    cluster.write("w.yaml", json!({"name": "greet", "inputs": {"who": {}}, "nodes": nodes}).to_string());
    cluster.through(1, &["register", "w.yaml"]).ok();
    let bearer = format!("Authorization: Bearer {}", cluster.token("admin").trim());
    let ask = |member: usize, line: &str, body: Value| {
        let headers = [bearer.clone(), "Idempotency-Key: one".to_owned()];
        let (status, answer) = request(&cluster.http(member), line, &headers, body.to_string());
        assert!((200..300).contains(&status), "{line}: {status} {answer}");
        answer
    };
    let stream = |route: &str| {
        let mut connection = std::net::TcpStream::connect(cluster.http(1)).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(connection, "GET {route} HTTP/1.0\r\n{bearer}\r\n\r\n").unwrap();
        BufReader::new(connection).lines().take(60).map(Result::unwrap)
    };
    let get = |route: &str| {
        let (status, answer) = request(&cluster.http(1), &format!("GET {route}"), std::slice::from_ref(&bearer), "");
        assert_eq!(status, 200, "{route}: {answer}");
        answer
    };
    assert!(get("/api/me").contains(r#""has_nats":true"#));

    let [first, again] = [1, 0].map(|member| ask(member, "POST /hooks/greet", json!({"who": "you"})));
    assert_eq!(first, again);
    let id = serde_json::from_str::<Value>(&first).unwrap()["id"].as_str().unwrap().to_owned();

    cluster.until(&id, "gate", "waiting");
    for (route, text) in [("runs", &*id), ("approvals", &id), ("workflows", "greet"), ("cluster", "worker-0")] {
        assert!(get(&format!("/api/{route}")).contains(text), "{route}");
    }
    assert!(stream(&format!("/api/runs/{id}/log?path=a")).any(|line| line.contains("hello you")));
    let run: Value = serde_json::from_str(&get(&format!("/api/runs/{id}"))).unwrap();
    let archive = run["artifacts"]["items"][0]["digest"].as_str().unwrap();
    assert!(get(&format!("/api/blobs/{archive}")).contains("hello you"));
    let decision = json!({"path": "gate", "approve": true, "digest": "", "comment": ""});
    ask(1, &format!("POST /api/runs/{id}/decide"), decision);
    assert_eq!(cluster.wait(&id)["nodes"]["gate"]["approval"]["actor"], "admin");
    assert_eq!(request(&cluster.http(1), "POST /hooks/greet", &[], "{}").0, 401);
    assert_eq!(cluster.owner_of("default"), 0);
}

#[test]
fn a_secret_is_set_through_one_member_and_outlives_its_owner() {
    let mut cluster = Cluster::on_postgres(2, 1, &[]);
    cluster.cli_with(&[("DROVEWAY_SERVER", &cluster.address(1))], "s3cr3t-value", &["secret", "set", "KEY"]).ok();
    cluster.write("w.yaml", r#"nodes: {a: {secrets: KEY, shell: 'printf %s "$KEY" | tr a-z A-Z', capture: text}}"#);
    let output =
        |cluster: &Cluster| cluster.through(1, &["run", "w.yaml", "--json"]).ok().json()["nodes"]["a"]["output"].take();
    assert_eq!(output(&cluster), "S3CR3T-VALUE");
    cluster.coordinator.kill();
    assert_eq!(output(&cluster), "S3CR3T-VALUE");
    assert_eq!(crate::files_that_hold(&cluster.store_folder(), "s3cr3t"), "");
}

#[test]
fn members_reach_each_other_over_tls() {
    let mut place = Place::empty();
    crate::tls::make_certificates(&place);
    place.set("DROVEWAY_TLS_CA", "../ca.pem");
    let http = web::address();
    let options = ["--tls-cert", "../own.pem", "--tls-key", "../own.key", "--http", &http];
    let mut cluster = Cluster::on(Store::Postgres(2), place, &options);
    cluster.add_worker(&[]);
    cluster.write("w.yaml", super::ECHO);
    let id = cluster.through(1, &["run", "w.yaml", "--json"]).ok().json()["id"].take();
    let fetch = "import sys, urllib.request as r
print(r.urlopen(r.Request(sys.argv[1], headers={'Authorization': 'Bearer ' + sys.argv[2]})).read().decode())";
    let url = format!("https://{}/api/runs/{}", cluster.http(1), id.as_str().unwrap());
    let token = cluster.token("admin");
    let fetch = ["env", "no_proxy=127.0.0.1", "SSL_CERT_FILE=ca.pem", "python3", "-c", fetch, &url, token.trim()];
    assert!(droveway_tests::tool(&cluster.path(""), &fetch).contains("succeeded"));
}
