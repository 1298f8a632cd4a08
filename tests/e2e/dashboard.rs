//! The dashboard in real browsers. The steps are in `browser/`. `ONLY` picks steps by a part of their names, and
//! `SCREENSHOTS` names a folder for pictures of the pages.

use droveway_tests::{Cluster, Hosts, Model, Nginx, Place, Store, call, in_a_browser};
use serde_json::json;

const HTTP: &str = "127.0.0.1:7421";

fn with_a_cluster(store: Store, work: impl FnOnce(&mut Cluster) + Send) {
    let place = Place::new();
    Hosts::new(1).within(|| {
        let mut cluster = Cluster::on(store, place, &["--http", HTTP]);
        let run = |command: &str| call("run_command", json!({"command": command}));
        let mut replies = [
            ("Leave a note", run("echo hello | tee note.txt; sleep 3")),
            ("and sign it", json!({"text": "The note is in <b>note.txt</b>, and signed."})),
            (
                "Paint",
                call("ask_user", json!({"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]})),
            ),
            ("Blue", json!({"text": "Blue it is."})),
            ("Think hard", json!({"text": "Too late.", "delay_ms": 600_000, "times": 2})),
            ("Rhyme", json!({"text": "The first verse."})),
            ("Rhyme", json!({"text": "The second verse."})),
            ("Hurry", json!({"text": "Done at once."})),
        ];
        replies.iter_mut().for_each(|(when, reply)| reply["when"] = json!(when));
        let _model = Model::start(&mut cluster.place, json!(replies.map(|(_, reply)| reply)));
        (0..2).for_each(|_| cluster.add_worker(&["--slots", "4"]));
        work(&mut cluster);
    });
}

fn in_chromium(script: &str) {
    with_a_cluster(Store::chosen(2), |cluster| in_a_browser(cluster, script, &format!("http://{HTTP}"), &[]));
}

#[test]
fn each_page_works_from_the_keyboard_and_passes_axe() {
    in_chromium("e2e/browser/pages.mjs");
}

#[test]
fn it_shows_what_is_so_and_does_what_was_clicked() {
    in_chromium("e2e/browser/faults.mjs");
}

#[test]
fn the_main_path_passes_in_firefox_behind_nginx_and_through_a_failover() {
    with_a_cluster(Store::Postgres(2), |cluster| {
        crate::tls::make_certificates(cluster);
        let nginx = Nginx::with_tls_for_http(cluster, &[cluster.http(0), cluster.http(1)]);
        let owner = cluster.coordinator.pid().as_raw_nonzero().to_string();
        in_a_browser(cluster, "e2e/browser/failover.mjs", &nginx.url, &[("OWNER", owner)]);
        assert_eq!(cluster.owner_of("default"), 1);
    });
}
