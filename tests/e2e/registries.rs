//! Pulls from real registries with the user's mirrors, certificates and credential helpers.
//!
//! Retries and tokens are tested in `sandbox-agent/src/image/registry/tests.rs`.

use std::fs;

use droveway_tests::{Daemon, Place, free_port, words};
use serde_json::{Value, json};

use crate::images::Workshop;
use crate::tls::make_certificates;

/// The password is "sesame".
const HTPASSWD: &str = "test:$2b$04$K9jrKdZ0bG33QwxkY3dNUeaQoXEJsvoOfr.YD8.urgaw6BUZE/r8K\n";

fn with_small_image() -> Workshop {
    let workshop = Workshop(Place::empty());
    workshop.sh("umoci init --layout layout; umoci new --image layout:v1
        echo 1 > file; tar -cf layer.tar file; umoci raw add-layer --image layout:v1 layer.tar");
    workshop
}

/// Returns its address too.
fn start_registry(place: &Place, name: &str, mut config: Value) -> (Daemon, String) {
    let address = format!("127.0.0.1:{}", free_port());
    config["version"] = json!("0.1");
    config["storage"] = json!({"filesystem": {"rootdirectory": place.path(name)}});
    config["http"]["addr"] = json!(address);
    fs::write(place.path(&format!("{name}.json")), config.to_string()).unwrap();
    let mut registry = place.daemon(name, &words(&["docker-registry", "serve", &format!("../{name}.json")]));
    registry.until_it_says("listening on");
    (registry, address)
}

#[test]
fn a_mirror_is_tried_first_and_a_helper_is_asked_for_each_host_by_its_own_name() {
    let mut workshop = with_small_image();
    fs::write(workshop.0.path("htpasswd"), HTPASSWD).unwrap();
    let guarded = json!({"auth": {"htpasswd": {"realm": "test", "path": workshop.0.path("htpasswd")}}});
    let (_origin, origin) = start_registry(&workshop.0, "origin", guarded.clone());
    let (_guarded, guarded) = start_registry(&workshop.0, "guarded", guarded);
    let (_open, open) = start_registry(&workshop.0, "open", json!({}));
    workshop.sh(&format!(
        r#"for place in {origin}/own {guarded}/guarded {open}/cache/cached; do
          skopeo copy -q --dest-tls-verify=false --dest-creds test:sesame oci:layout:v1 docker://$place:v1
        done
        mkdir .docker bin; echo '{{"credsStore": "test"}}' > .docker/config.json
        cat > bin/docker-credential-test <<'END'
#!/bin/sh
[ "$(cat)" = {origin} ] || {{ echo credentials not found in native keychain; exit 1; }}
echo '{{"Username": "test", "Secret": "sesame"}}'
END
        chmod +x bin/*"#
    ));
    let place = &mut workshop.0;
    place.set("PATH", format!("{}:/usr/bin:/bin", place.path("bin").display()));
    place.set("DROVEWAY_REGISTRY_MIRRORS", format!("{origin}={guarded},{origin}={open}/cache"));
    let pull = |name: &str| place.cli(&["image", "pull", &format!("{origin}/{name}:v1")]);
    pull("cached").ok();
    pull("own").exits(0, &[&format!("passing over the mirror {open}")]);
    // The registry's password would have opened this mirror.
    pull("guarded").exits(2, &["has no image"]);

    let malformed = [("DROVEWAY_REGISTRY_MIRRORS", "ftp://127.0.0.1")];
    let refused = place.cli_with(&malformed, "", &["image", "pull", &format!("{origin}/own:v1")]);
    refused.exits(2, &["entry 1 of DROVEWAY_REGISTRY_MIRRORS"]);
}

#[test]
fn a_private_authority_and_a_client_certificate_come_from_certs_d() {
    let workshop = with_small_image();
    let place = &workshop.0;
    make_certificates(place);
    let tls = json!({"certificate": place.path("own.pem"), "key": place.path("own.key"), "clientcas": [place.path("ca.pem")]});
    let (_registry, address) = start_registry(place, "registry", json!({"http": {"tls": tls}}));
    let podman = format!(".config/containers/certs.d/{address}");
    let docker = format!(".docker/certs.d/{address}");
    workshop.sh(&format!(
        "mkdir all; cp ca.pem all/ca.crt; cp own.pem all/client.cert; cp own.key all/client.key
        skopeo copy -q --dest-cert-dir all oci:layout:v1 docker://{address}/app:v1
        mkdir -p {podman} {docker}; cp stranger.pem {podman}/ca.crt"
    ));
    let pull = || place.cli(&["image", "pull", &format!("{address}/app:v1")]);
    pull().exits(3, &["UnknownIssuer", "certs.d"]);
    workshop.sh(&format!("cp all/ca.crt {podman}"));
    pull().exits(3, &["cannot pull"]);
    workshop.sh(&format!("cp all/client.cert {docker}"));
    pull().exits(2, &["client.cert", "needs its .key"]);
    workshop.sh(&format!("cp all/client.key {docker}"));
    pull().ok();
}
