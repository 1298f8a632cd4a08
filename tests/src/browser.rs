use std::path::Path;

use crate::{Cluster, binary, words};

/// Runs a script that uses `tests/e2e/browser/harness.mjs`, and prints what it prints. Browsers call home, so call it
/// within a network namespace that has no way out.
pub fn in_a_browser(cluster: &Cluster, script: &str, origin: &str, more: &[(&str, String)]) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("tests");
    let script = tests.join(script).display().to_string();
    let mut command = cluster.command(&words(&["timeout", "900", "node", &script]));
    command.env("BINARY", binary()).env("ORIGIN", origin).envs(more.iter().cloned());
    command.envs(["SCREENSHOTS", "ONLY"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))));
    let ran = command.output().unwrap();
    print!("{}", String::from_utf8_lossy(&ran.stdout));
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}
