//! The proxy, plain TCP and the `http` node, against a site and a name server in a network namespace that has no way out.

use droveway_tests::{Daemon, Hosts, Place, USER, words};
use serde_json::{Value, json};

use crate::tls::make_certificates;

/// Its site has the public address 203.0.113.1, which most names have, and the private one of `inner.test`.
struct Internet {
    site: Daemon,
    place: Place,
    _hosts: Hosts,
}

impl Internet {
    fn new() -> Self {
        let (hosts, mut place) = (Hosts::new(1), Place::new());
        ["203.0.113.1", "10.9.0.1"]
            .into_iter()
            .for_each(|address| hosts.ip(0, &format!("address add {address} dev net")));
        make_certificates(&place);
        place.write("../resolv.conf", "nameserver 127.0.0.1\n");
        place.write("reach.py", include_str!("reach.py"));
        place.write("ca.pem", place.read("../ca.pem"));
        let resolver = words(&[
            "unshare",
            "--mount",
            "sh",
            "-ec",
            r#"mount --bind ../resolv.conf /etc/resolv.conf; exec "$@""#,
            "sh",
        ]);
        let python = words(&["python3", "-uc", include_str!("site.py")]);
        let mut site = place.daemon("site", &[resolver.clone(), hosts.enter(0, 0), python].concat());
        site.until_it_says("ready");
        place.prefix = [resolver, hosts.enter(0, USER)].concat();
        place.set("SSL_CERT_FILE", "../ca.pem");
        place.set("KEY", "open-sesame");
        Self { site, place, _hosts: hosts }
    }

    /// Each case is what `reach.py` tries, and how that must go.
    #[track_caller]
    fn reaches(&self, allow: &[&str], options: &[&str], cases: &[(&str, &str)]) -> String {
        let argv: Vec<_> = ["python3", "/src/reach.py"].into_iter().chain(cases.iter().map(|case| case.0)).collect();
        let node = json!({"image": "python", "run": argv, "network": {"allow": allow}, "capture": "lines"});
        let run = self.place.run(&json!({"nodes": {"a": node}}).to_string(), options).ok().json();
        assert_eq!(
            run["nodes"]["a"]["output"],
            json!(cases.iter().map(|case| case.1).collect::<Vec<_>>()),
            "{cases:?}"
        );
        self.place.cli(&["logs", run["id"].as_str().unwrap(), "a"]).ok().stderr
    }

    fn nodes(&self, workflow: &str, options: &[&str]) -> Value {
        self.place.run(workflow, &[&["--secret", "KEY"], options].concat()).json()
    }
}

#[test]
fn a_task_reaches_what_it_lists_through_the_proxy_and_nothing_else() {
    let internet = Internet::new();
    internet.reaches(&[], &[], &[("direct 203.0.113.1 80", "no route"), ("http www.site.test 80", "no route")]);
    let listed = [
        ("http www.site.test 80", "200"),
        ("https www.site.test 443", "200"),
        ("socks www.site.test 80", "200"),
        ("direct 203.0.113.1 80", "refused"),
        ("http unlisted.test 80", "403"),
        ("https unlisted.test 443", "403"),
        ("socks unlisted.test 80", "reply 2"),
        ("http 203.0.113.1 80", "403"),
        ("http port.test 443", "403"),
        ("http port.test 81", "502"),
    ];
    let log = internet.reaches(&["*.site.test", "port.test:81"], &[], &listed);
    assert!(log.contains("unlisted.test:80 is not in the node's `network.allow`"), "{log}");
    assert!(!internet.site.output().contains("looked up unlisted"));

    let private = [
        ("http inner.test 80", "403"),
        ("https inner.test 443", "403"),
        ("socks 10.9.0.1 80", "reply 2"),
        ("socks 127.0.0.1 80", "reply 2"),
        ("socks ::ffff:10.9.0.1 80", "reply 2"),
        ("socks 0x7f.1 80", "reply 2"),
        ("http both.test 80", "403"),
        ("http flip.test 80", "200"),
        ("http flip.test 80", "403"),
    ];
    assert!(internet.reaches(&["*", "10.0.0.0/8"], &[], &private).contains("--allow-net"));
    assert!(internet.site.output().lines().all(|line| !line.starts_with("reached") || line.contains("203.0.113.1")));
    let opened = [("http inner.test 80", "200"), ("http www.site.test 80", "403")];
    internet.reaches(&["10.9.0.0/24"], &["--allow-net", "10.9.0.0/16"], &opened);
}

#[test]
fn a_program_that_knows_no_proxy_reaches_what_is_listed_and_nothing_else() {
    let internet = Internet::new();
    let listed = [
        ("direct www.site.test 80", "200"),
        ("bulk www.site.test 80", "80000000"),
        ("direct unlisted.test 80", "no name"),
        ("direct port.test 80", "refused"),
        ("direct port.test 81", "refused"),
        // The address of a listed name is not itself listed.
        ("direct 203.0.113.1 80", "refused"),
        ("direct host.droveway.internal 80", "no name"),
        ("direct 198.18.0.1 80", "refused"),
        ("udp 203.0.113.1 443", "sent"),
    ];
    let log = internet.reaches(&["*.site.test", "port.test:81"], &[], &listed);
    for reason in [
        "unlisted.test is not in the node's `network.allow`",
        "port.test:80 is not in",
        "cannot connect to port.test:81: Connection refused",
        "203.0.113.1:80 is not in",
        "UDP to port 443 is dropped",
    ] {
        assert!(log.contains(reason), "{reason}: {log}");
    }
    assert!(!internet.site.output().contains("looked up unlisted"));

    let private = [
        ("direct 203.0.113.1 80", "200"),
        ("direct 10.9.0.1 80", "refused"),
        ("direct inner.test 80", "no name"),
        ("direct both.test 80", "no name"),
        // It is public when the task looks it up, and private when the guard does.
        ("direct flip.test 80", "refused"),
        ("direct host.droveway.internal 80", "no name"),
    ];
    assert!(
        internet.reaches(&["*"], &[], &private).contains("host.droveway.internal is 127.0.0.1, which is a private")
    );
    assert!(internet.site.output().lines().all(|line| !line.starts_with("reached") || line.contains("203.0.113.1")));

    let opened = [
        ("direct inner.test 80", "200"),
        ("direct 10.9.0.1 80", "200"),
        ("direct www.site.test 80", "no name"),
        ("direct host.droveway.internal 80", "200"),
        ("direct host.droveway.internal 443", "refused"),
        ("direct 127.0.0.1 80", "refused"),
    ];
    let options = ["--allow-net", "10.9.0.0/16", "--allow-net", "127.0.0.1/32"];
    internet.reaches(&["10.9.0.0/24", "host.droveway.internal:80"], &options, &opened);
}

#[test]
fn a_task_that_fails_for_lack_of_a_network_is_told_so() {
    let internet = Internet::new();
    let place = &internet.place;
    let workflow = "nodes: {reaches: {shell: 'wget -q http://www.site.test/'}, other: {shell: 'exit 1'}}";
    let run = place.run(workflow, &[]).exits(1, &[]).json();
    let log = |node| place.cli(&["logs", run["id"].as_str().unwrap(), node]).ok().stderr;
    assert!(log("reaches").contains("list what it needs in `network"), "{}", log("reaches"));
    assert_eq!(log("other"), "");
}

#[test]
fn an_http_node_sends_and_saves_and_keeps_its_secret_for_the_first_origin() {
    let internet = Internet::new();
    let workflow = r#"
nodes:
  post:
    http:
      url: https://www.site.test/echo
      query: {q: "a&b=c #"}
      headers: {X-Key: {secret: KEY, prefix: "Bearer "}}
      body: {n: "${{ 1 + 1 }}"}
  near: {http: {url: "http://a.test/redirect?to=/echo", headers: {X-Key: {secret: KEY}}}}
  far: {http: {url: "http://a.test/redirect?to=http://b.test/", headers: {X-Key: {secret: KEY}}}}
  pinned: {http: {url: "http://flip.test/"}}
  file: {http: {url: "http://a.test/bytes?n=3000000", save: data.bin}}
  size: {needs: file, shell: wc -c < /in/file/data.bin, capture: json}
"#;
    let nodes = &internet.nodes(workflow, &[])["nodes"];
    let sent = json!({"method": "POST", "query": {"q": "a&b=c #"}, "body": "{\"n\":2}", "key": "BEARER OPEN-SESAME", "type": "application/json"});
    assert_eq!((&nodes["post"]["output"]["status"], &nodes["post"]["output"]["body"]), (&json!(200), &sent), "{nodes}");
    assert_eq!(json!(["near", "far"].map(|node| &nodes[node]["output"]["body"]["key"])), json!(["OPEN-SESAME", ""]));
    assert_eq!((&nodes["pinned"]["status"], &nodes["size"]["output"]), (&json!("succeeded"), &json!(3_000_000)));
    assert!(!internet.site.output().contains("reached 10."));
}

#[test]
fn an_http_node_that_is_refused_says_why() {
    let internet = Internet::new();
    let cases = [
        ("url: 'http://inner.test/'}", "egress", "inner.test is 10.9.0.1, which is a private"),
        ("url: 'http://2130706433/'}", "egress", "127.0.0.1 is a private"),
        ("url: 'http://a.test/redirect?to=http://inner.test/'}", "egress", "after a redirect"),
        ("url: 'http://a.test/redirect?to=file:///etc/passwd'}", "egress", "a redirect cannot be followed"),
        ("url: 'http://a.test/redirect'}", "egress", "more than 5 times"),
        ("url: 'http://a.test/redirect?to=http://b.test/'}, network: {allow: a.test}", "egress", "b.test:80 is not in"),
        ("url: 'https://misnamed.test/'}", "network", "certificate"),
        ("url: 'http://a.test:81/'}", "network", "refused"),
        ("url: 'http://a.test/bytes?n=9'}", "output", "`save`"),
        ("url: 'http://a.test/bytes?n=3000000'}", "too_large", "the limit is 1048576"),
        (r#"url: 'http://a.test/', headers: {A: "b\r\nC: d"}}"#, "start", "line break"),
        ("url: 'http://a.test/refuse', headers: {X-Key: {secret: KEY}}}", "http", "503"),
    ];
    let nodes = cases
        .iter()
        .enumerate()
        .map(|(index, case)| format!("  n{index}: {{allow_failure: true, http: {{{}}}\n", case.0));
    let run = internet.nodes(&format!("nodes:\n{}", nodes.collect::<String>()), &["--limit", "value=1MiB"]);
    for (index, (case, code, cause)) in cases.into_iter().enumerate() {
        let error = &run["nodes"][format!("n{index}")]["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(cause), "{case}: {error}");
    }
    assert!(internet.place.cli(&["logs", run["id"].as_str().unwrap(), "n11"]).ok().stderr.contains("no use for ***"));
    assert!(internet.site.output().lines().all(|line| !line.starts_with("reached") || line.contains("203.0.113.1")));
}
