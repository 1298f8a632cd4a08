//! Every process of a task that is stopped has three seconds to end.

use droveway_tests::{Place, WorkerKind, eventually, processes_with};
use serde_json::json;

use crate::unique_seconds;
use crate::workers::{assert_fails, with_worker};

/// The first process dies at once. Another, in a session of its own, needs a second, and a third never ends.
const SCRIPT: &str = r#"
(trap '' TERM; exec sleep $STUBBORN) &
setsid sh -c 'trap "sleep 1; echo saved; exit" TERM; echo up; sleep 600 & wait' &
wait
"#;

#[test]
fn at_a_cancel_or_a_timeout_the_other_processes_outlive_the_first_until_the_grace_ends() {
    for kind in WorkerKind::ALL {
        with_worker(Place::new(), kind, |cluster| {
            let seconds = unique_seconds();
            let mut workflow = json!({"nodes": {"a": {"shell": SCRIPT, "env": {"STUBBORN": seconds}}}});
            let cancelled = cluster.submit(&workflow.to_string());
            cluster.until_logged(&cancelled, "a", "up");
            eventually("the stubborn process runs", || processes_with(&seconds) == 1);
            cluster.cli(&["cancel", &cancelled]).ok();

            workflow["nodes"]["a"]["timeout"] = json!("3s");
            let timed_out = cluster.run(&workflow.to_string(), &[]).exits(1, &[]).json();
            assert_fails(&timed_out, "a", "timeout", &[]);
            assert_eq!(cluster.cli(&["logs", timed_out["id"].as_str().unwrap(), "a"]).ok().stdout, "up\nsaved\n");
            cluster.until_logged(&cancelled, "a", "saved");
            eventually("the stubborn processes are killed", || processes_with(&seconds) == 0);
        });
    }
}
