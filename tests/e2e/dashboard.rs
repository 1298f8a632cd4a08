use droveway_tests::{Cluster, Hosts, Model, Place, binary, call, words};
use serde_json::json;

use crate::installed;

/// `RUNS` sets how many runs it lists, and `SCREENSHOTS` names a folder for a picture of each page.
#[test]
fn the_dashboard_works_in_a_browser() {
    // Chromium calls home, so it gets a network with no way out.
    let (hosts, mut place) = (Hosts::new(1), Place::new());
    place.prefix = hosts.enter(0, droveway_tests::USER);
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &["--http", "127.0.0.1:7421"]);
    let replies = json!([
        call("run_command", json!({"command": "echo hello | tee note.txt"})),
        {"text": "The note is in <b>note.txt</b>."},
    ]);
    let _model = Model::start(&mut cluster.place, replies);
    (0..2).for_each(|_| cluster.add_worker(&["--slots", "4"]));
    cluster.write("browser.mjs", include_str!("browser.mjs"));
    let [runs, screenshots] =
        [("RUNS", "1000"), ("SCREENSHOTS", "")].map(|(name, usual)| std::env::var(name).unwrap_or(usual.to_owned()));
    let node =
        words(&["timeout", "600", "node", "browser.mjs", &binary(), &installed("node/"), "7421", &runs, &screenshots]);
    let ran = cluster.command(&[hosts.enter(0, 0), node].concat()).output().unwrap();
    println!("{}", String::from_utf8_lossy(&ran.stdout));
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}
