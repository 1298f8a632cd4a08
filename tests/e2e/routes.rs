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
    ("GET /api/events", READERS, 200),
    ("GET /api/runs/{id}", READERS, 200),
    ("GET /api/runs/{id}/log?path=a", READERS, 200),
    ("GET /api/runs/{id}/conversation", READERS, 200),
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
    let decision = json!({"path": "gate", "approve": true, "digest": "", "comment": ""}).to_string();

    for (who, headers) in &callers {
        let id = cluster.submit(
            "{name: private, nodes: {a: {shell: echo hi > /out/a}, gate: {needs: a, approval: {}}, \
             rest: {needs: gate, sleep: 1h}}}",
        );
        cluster.until(&id, "gate", "waiting");
        let run: Value = serde_json::from_str(&request(&http, &format!("GET /api/runs/{id}"), &root, "").1).unwrap();
        let (blob, mut acts) = (run["artifacts"][0]["digest"].as_str().unwrap(), 1);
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
            let (status, answer) = request(&http, &line, headers, if *granted == 202 { "" } else { &decision });
            assert_eq!(status, expected, "{who}: {line}: {answer}");
            let is_inside = *allowed != ANYONE && status < 300 && *who != "stranger";
            assert!(is_inside || route.ends_with("{name}") || !answer.contains("private"), "{who}: {line}: {answer}");
            if is_inside && ["/runs", "/approvals", "/schedules"].iter().any(|list| route.ends_with(list)) {
                assert!(answer.contains("private"), "{who}: {line}: {answer}");
            }
            acts += usize::from(is_inside && route.starts_with("POST /api"));
            if is_inside && route.ends_with("cancel") {
                cluster.wait(&id);
            }
        }
        assert_eq!(cluster.cli(&["audit", &id, "--json"]).ok().json_lines().len(), acts, "{who}");
        assert_eq!(request(&http, "GET /droveway.v1.Runs/List", headers, "").0, 404);
    }
}
