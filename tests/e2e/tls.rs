//! TLS towards the coordinator, and credentials and TLS towards NATS.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use droveway_tests::{Cluster, Place, Store, free_port, tool, words};
use nkeys::KeyPair;
use serde_json::{Value, json};

const ECHO: &str = "nodes: {a: {echo: 1}}";

/// Writes `ca.pem`, which has signed `own.pem` with its `own.key`, and `stranger.pem`, beside the project.
pub fn make_certificates(place: &Place) {
    let script = "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj /CN=$1 -keyout $1.key -out $1.pem \"${@:2}\"; }
        new ca; new stranger
        new own -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
            -addext 'subjectAltName=IP:127.0.0.1,DNS:www.site.test'
        chmod a+r *.key";
    tool(&place.path(""), &["bash", "-ec", script]);
}

#[test]
fn grpc_and_http_speak_tls_and_require_it_off_loopback() {
    let (mut place, http) = (Place::new(), format!("127.0.0.1:{}", free_port()));
    make_certificates(&place);
    for flag in ["--listen", "--http"] {
        place.cli(&["coordinator", flag, "203.0.113.1:7420"]).exits(2, &["not loopback", "--tls-cert", "--insecure"]);
    }
    place.cli(&["coordinator", "--tls-cert", "../own.pem", "--tls-key", "../ca.key"]).exits(2, &["does not go with"]);
    place
        .cli(&["coordinator", "--tls-cert", "../own.key", "--tls-key", "../own.key"])
        .exits(2, &["cannot read a certificate"]);
    let options = ["--tls-cert", "../own.pem", "--tls-key", "../own.key", "--http", &http];
    place.set("SSL_CERT_FILE", "../stranger.pem");
    let mut cluster = Cluster::on(Store::chosen(1), place, &options);
    // A caller who never finishes the handshake holds nobody up.
    let _silent = std::net::TcpStream::connect(&cluster.server["https://".len()..]).unwrap();
    cluster.cli(&["list"]).exits(3, &["certificate", "--tls-ca"]);
    cluster.cli(&["list", "--server", &cluster.server.replace("https", "http")]).exits(3, &["https://"]);
    cluster.cli_with(&[("SSL_CERT_FILE", "../ca.pem")], "", &["list"]).ok();
    cluster.place.set("DROVEWAY_TLS_CA", "../ca.pem");
    cluster.add_worker(&[]);
    assert_eq!(
        cluster.run("nodes: {a: {shell: echo hi, capture: text}}", &[]).ok().json()["nodes"]["a"]["output"],
        "hi"
    );
    let fetch = format!("import urllib.request as r; print(r.urlopen('https://{http}/healthz').read().decode())");
    let fetch = ["env", "no_proxy=127.0.0.1", "SSL_CERT_FILE=ca.pem", "python3", "-c", &fetch];
    assert_eq!(tool(&cluster.path(""), &fetch).trim(), "ok");
}

#[test]
fn nats_takes_a_password_or_a_token_over_tls_with_a_client_certificate() {
    let tls = ["--tlsverify", "--tlscacert", "../ca.pem", "--tlscert", "../own.pem", "--tlskey", "../own.key"];
    for (login, in_url) in
        [(&["--user", "ops", "--pass", "hunter2@/"][..], "ops:hunter2%40%2F"), (&["--auth", "hunter2"], "hunter2")]
    {
        let (mut place, port) = (Place::empty(), free_port().to_string());
        make_certificates(&place);
        let own = ["nats-server", "--jetstream", "--addr", "127.0.0.1", "--port", &port, "--store_dir", "../nats"];
        let mut nats = place.daemon("nats", &words(&[&own, login, &tls].concat()));
        nats.until_it_says("Server is ready");
        for (variable, file) in [("CA", "../ca.pem"), ("CERT", "../own.pem"), ("KEY", "../own.key")] {
            place.set(&format!("DROVEWAY_NATS_{variable}"), file);
        }
        let url = format!("tls://{in_url}@127.0.0.1:{port}");
        let refusal = match login[0] {
            "--user" => place.cli(&["events", "--nats", &url.replace("ops", "other")]).exits(3, &["USER:PASSWORD@"]),
            _ => place.cli(&["events", "--nats", &url, "--nats-ca", "../stranger.pem"]).exits(3, &["Check --nats-ca"]),
        };
        let mut cluster = Cluster::beside(place, "127.0.0.1", (nats, url), &[]);
        cluster.add_worker(&[]);
        cluster.run(ECHO, &[]).ok();
        assert!(
            ![refusal.stderr, cluster.coordinator.output(), cluster.workers[0].output()].concat().contains("hunter2")
        );
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, kind: &str, mut nats: Value) -> String {
    (nats["type"], nats["version"]) = (kind.into(), 2.into());
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "name": kind, "iat": 1, "nats": nats});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn nats_takes_a_credentials_file() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let unlimited = |names: &str| names.split(' ').map(|name| (name, -1)).collect::<Value>();
    let limits = unlimited("subs data payload conn mem_storage disk_storage streams consumer");
    let config = json!({
        "operator": jwt(&operator, &operator, "operator", json!({})),
        "system_account": system.public_key(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key(): jwt(&operator, &system, "account", json!({})),
            account.public_key(): jwt(&operator, &account, "account", json!({"limits": limits})),
        },
    });
    let mut place = Place::empty();
    place.write("../nats.conf", format!("{config:#}\n"));
    let (jwt, seed) = (jwt(&account, &user, "user", unlimited("subs data payload")), user.seed().unwrap());
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    place.write("../user.creds", block("NATS USER JWT", jwt) + &block("USER NKEY SEED", seed));
    place.set("DROVEWAY_NATS_CREDS", "../user.creds");
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server", "--config", "../nats.conf"], &[]);
    cluster.add_worker(&[]);
    cluster.run(ECHO, &[]).ok();
    cluster
        .cli(&["events", "--nats", &cluster.nats_url, "--nats-creds", "../nats.conf"])
        .exits(2, &["not a NATS credentials file"]);
    assert!(crate::block_on(async_nats::connect(&cluster.nats_url)).is_err());
}
