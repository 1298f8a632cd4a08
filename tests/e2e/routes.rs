//! Who may use each route of the coordinator's HTTP server.

use std::collections::BTreeSet;

use droveway_tests::Cluster;
use serde_json::{Value, json};

use crate::web::{address, bearer, request};

const ANYONE: &str = "nobody worker read submit approve admin root";
const READERS: &str = "read submit approve admin root";
const SUBMITTERS: &str = "submit admin root";

/// The route, the roles that may use it, and what they get.
const ROUTES: &[(&str, &str, u16)] = &[
    ("GET /healthz", ANYONE, 200),
    ("GET /readyz", ANYONE, 200),
    ("GET /metrics", ANYONE, 200),
    ("GET /api/me", READERS, 200),
    ("GET /api/runs", READERS, 200),
    ("GET /api/approvals", READERS, 200),
    ("GET /api/sessions", READERS, 200),
    ("GET /api/schedules", READERS, 200),
    ("GET /api/cluster", "root", 200),
    ("POST /api/cluster/drain", "root", 200),
    ("GET /api/usage", READERS, 200),
    ("GET /api/run-count", READERS, 200),
    ("GET /api/batches", READERS, 200),
    ("GET /api/batches/{batch}", READERS, 200),
    ("GET /api/batches/{batch}/export", READERS, 200),
    ("POST /api/batches/{batch}/resume", SUBMITTERS, 200),
    ("POST /api/batches/{batch}/cancel", SUBMITTERS, 200),
    ("GET /api/workflows", READERS, 200),
    ("GET /api/workflow?name={name}", READERS, 200),
    ("POST /api/workflow/start?{name}", SUBMITTERS, 200),
    ("POST /api/schedule/pause?{name}", SUBMITTERS, 200),
    ("POST /api/schedule/run?{name}", SUBMITTERS, 200),
    ("POST /api/schedule/backfill?{name}", SUBMITTERS, 200),
    ("GET /api/runs/{id}", READERS, 200),
    ("GET /api/runs/{id}/log?path=a", READERS, 200),
    ("GET /api/runs/{id}/log/tail?path=a&attempt=1", READERS, 200),
    ("GET /api/runs/{id}/layout", READERS, 200),
    ("GET /api/runs/{id}/task?path=a", SUBMITTERS, 200),
    ("GET /api/runs/{id}/conversation", READERS, 200),
    // The run has no agent, which only those hear who may talk to one.
    ("POST /api/runs/{id}/conversation/send", SUBMITTERS, 400),
    ("POST /api/runs/{id}/conversation/withdraw", SUBMITTERS, 400),
    ("POST /api/runs/{id}/conversation/stop", SUBMITTERS, 400),
    ("POST /api/runs/{id}/conversation/answer", "approve admin root", 400),
    ("GET /api/blobs/{digest}/folder", READERS, 200),
    ("GET /api/blobs/{digest}/file?path=a", READERS, 200),
    ("GET /api/blobs/{digest}", READERS, 200),
    ("POST /api/runs/{id}/decide", "approve admin root", 200),
    ("POST /api/runs/{id}/cancel", SUBMITTERS, 200),
    ("POST /api/runs/{id}/resume", SUBMITTERS, 200),
    ("POST /hooks/{name}", SUBMITTERS, 202),
];

#[test]
fn the_table_has_every_route() {
    let router = include_str!("../../coordinator/src/server/http/routes.rs");
    let served: BTreeSet<_> = router.split(".route(").skip(1).filter_map(|rest| rest.split('"').nth(1)).collect();
    assert_eq!(served, ROUTES.iter().filter_map(|(line, ..)| line.split([' ', '?']).nth(1)).collect());
}

#[test]
fn every_route_is_tried_with_every_kind_of_token() {
    let http = address();
    let cluster = Cluster::start(1, &["--http", &http]);
    cluster.write("w.yaml", "{name: private, schedule: {cron: '0 0 1 1 *'}, nodes: {a: {value: 1}}}");
    cluster.cli(&["register", "w.yaml"]).ok();
    let header = |token: String| format!("Authorization: Bearer {token}");
    let create = |options: &[&str]| cluster.cli(&[&["token", "create", "--role", "admin"], options].concat()).ok();
    let (revoked, expired) = (create(&["gone"]).stdout, create(&["brief", "--ttl", "1ms"]).stdout);
    cluster.cli(&["token", "revoke", "gone"]).ok();
    let (root, stranger) = (vec![header(cluster.token("admin"))], bearer(&cluster, "blue", "admin"));
    let mut callers = vec![
        ("nobody", vec![]),
        ("nobody", vec![header("dw_unknown".to_owned())]),
        ("nobody", vec![header(revoked)]),
        ("nobody", vec![header(expired)]),
        ("nobody", vec![format!("Cookie: droveway-token={}", cluster.token("admin"))]),
        ("root", root.clone()),
        ("worker", vec![header(cluster.token("worker"))]),
        ("intruder", vec![stranger.clone(), "droveway-namespace: default".to_owned()]),
        ("stranger", vec![stranger]),
    ];
    callers.extend(["read", "submit", "approve", "admin"].map(|role| (role, vec![bearer(&cluster, "default", role)])));
    cluster.write("rows.jsonl", "{}\n");
    cluster.cli(&["submit", "w.yaml", "--batch", "rows.jsonl", "--key", "rows", "--wait"]).ok();
    let body_for = |route: &str| {
        let mut body = json!({
            "path": "gate", "approve": true, "digest": "", "comment": "", "approval_id": "", "reason": "",
            "text": "hello", "message": "1", "flush": false, "worker": "worker-0", "undo": true,
            "name": "private", "version": 1, "inputs": "{}", "key": "", "to": "2020-01-02",
        });
        if route.contains("backfill") {
            body["from"] = "2020-01-01".into();
        }
        body.to_string()
    };

    for (who, headers) in &callers {
        let id = cluster.submit(
            "{name: private, nodes: {a: {shell: echo hi > /out/a}, gate: {needs: a, approval: {}}, \
             rest: {needs: gate, sleep: 1h}}}",
        );
        cluster.until(&id, "gate", "waiting");
        let run: Value = serde_json::from_str(&request(&http, &format!("GET /api/runs/{id}"), &root, "").1).unwrap();
        let (blob, mut acts) = (run["artifacts"]["items"][0]["digest"].as_str().unwrap(), 1);
        for (route, allowed, granted) in ROUTES {
            let role = if *who == "stranger" { "admin" } else { who };
            let expected = match *who {
                _ if *allowed == ANYONE => *granted,
                "nobody" => 401,
                _ if !allowed.split(' ').any(|one| one == role) => 403,
                "stranger" if route.contains('{') => 404,
                _ => *granted,
            };
            let line = route.replace("{id}", &id).replace("{digest}", blob).replace("{name}", "private");
            let line = line.replace("{batch}", "rows");
            let body = if *granted == 202 { String::new() } else { body_for(route) };
            let (status, answer) = request(&http, &line, headers, body);
            assert_eq!(status, expected, "{who}: {line}: {answer}");
            let is_inside = *allowed != ANYONE && status < 300 && *who != "stranger";
            assert!(
                is_inside || route.ends_with("{name}") && status == 404 || !answer.contains("private"),
                "{who}: {line}: {answer}"
            );
            if is_inside
                && ["/runs", "/approvals", "/schedules", "/batches", "/workflows"]
                    .iter()
                    .any(|list| route.ends_with(list))
            {
                assert!(answer.contains("private"), "{who}: {line}: {answer}");
            }
            acts += usize::from(is_inside && route.starts_with("POST /api/runs"));
            if is_inside && route.ends_with("{id}/cancel") {
                cluster.wait(&id);
            }
        }
        assert_eq!(cluster.cli(&["audit", &id, "--json"]).ok().json_lines().len(), acts, "{who}");
        assert_eq!(request(&http, "GET /droveway.v1.Runs/List", headers, "").0, 404);
    }
}
