//! The SDKs as users get them: packed around the binary under test, and installed outside the checkout.

use std::path::PathBuf;
use std::sync::LazyLock;

use droveway_tests::{Cluster, Place, Ran, binary, shared_folder, tool};

use crate::installed;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The file of `make dist` whose name ends like this.
fn packed(ending: &str) -> String {
    static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
        let python = format!("PYTHON={}", installed("venv/bin/python"));
        tool(shared_folder(), &["env", &python, &format!("{CHECKOUT}/tools/dist"), &binary(), "dist"]);
        shared_folder().join("dist")
    });
    let mut files = DIST.read_dir().unwrap().map(|file| file.unwrap().path().display().to_string());
    files.find(|file| file.ends_with(ending)).unwrap()
}

fn shell(place: &Place, script: &str) -> Ran {
    place.program(&["sh", "-ec", script])
}

/// Makes `venv` in the project, with Debian's pytest in reach.
fn install_the_wheel(place: &Place) {
    tool(&place.path("project"), &["cp", "-r", &format!("{CHECKOUT}/sdk/python/tests"), "."]);
    let wheel = packed(".whl");
    shell(place, &format!("python3 -m venv --system-site-packages venv; venv/bin/pip install --no-index {wheel}")).ok();
}

fn the_python_tests_pass(place: &Place, files: &str) {
    install_the_wheel(place);
    place.build_image("python-full");
    let tests = format!("cd tests; ../venv/bin/python -m pytest -q -x -p no:cacheprovider --tb=short {files}");
    assert!(shell(place, &tests).ok().stdout.contains(" passed"));
}

#[test]
fn python_with_no_server() {
    the_python_tests_pass(&Place::new(), ".");
}

#[test]
fn python_on_a_cluster() {
    the_python_tests_pass(&Cluster::start(2, &[]), "test_runs.py test_client.py");
}

/// Its image gets pandas from the host's own index.
#[test]
fn the_python_example_runs_in_a_fresh_environment_with_its_progress_on_a_terminal() {
    let place = Place::new();
    place.build_image("python-full");
    place.add_examples();
    let wheel = packed(".whl");
    let install = format!("python3 -m venv ../venv; ../venv/bin/pip install --no-index {wheel}");
    shell(&place, &install).ok();
    assert!(shell(&place, ". ../venv/bin/activate; droveway --version").ok().stdout.starts_with("droveway "));

    let example = "../venv/bin/python examples/python-sdk/rank.py";
    let on_a_terminal = shell(&place, &format!("TERM=xterm script -qec '{example}' /dev/null")).ok().stdout;
    assert!(on_a_terminal.contains("best") && on_a_terminal.trim_end().ends_with("4.5"), "{on_a_terminal}");
    let again = shell(&place, example).ok();
    assert_eq!((&*again.stdout, &*again.stderr), ("4.5\n", ""));
}

#[test]
fn a_python_client_rides_out_the_loss_of_its_coordinator() {
    let mut cluster = Cluster::on_postgres(2, 1, &[]);
    install_the_wheel(&cluster);
    cluster.place.set("DROVEWAY_SERVER", cluster.addresses_from(0));
    let program = r#"
import os, sys, droveway
def rows():
    for n in range(200):
        if n == 100:
            while not client.list(limit=1): pass
            os.kill(int(sys.argv[1]), 9)
        yield {"n": n}
client = droveway.Client()
batch = client.submit_batch("w.yaml", rows())
print(client.wait_batch(batch).counts.succeeded, [row.outputs["n"] for row in client.export_batch(batch)] == list(range(200)))
"#;
    cluster.write("w.yaml", "{inputs: {n: {}}, nodes: {a: {echo: 1}}, outputs: {n: '${{ inputs.n }}'}}");
    let coordinator = cluster.coordinator.pid().as_raw_pid().to_string();
    assert_eq!(cluster.program(&["venv/bin/python", "-c", program, &coordinator]).ok().stdout, "200 True\n");
}

#[test]
fn the_tar_holds_the_binary() {
    let place = Place::empty();
    let unpack = format!("tar -xf {}; test -s LICENSE; ./droveway --version", packed(".tar.gz"));
    assert_eq!(shell(&place, &unpack).ok().stdout, place.cli(&["--version"]).ok().stdout);
}

fn the_node_tests_pass(place: &Place) {
    place.build_image("airalogy");
    place.add_examples();
    tool(&place.path("project"), &["cp", "-r", &format!("{CHECKOUT}/sdk/node/test"), "."]);
    place.hand_over();
    place.write("package.json", "{}");
    let script = format!(
        "npm install --offline --no-audit --no-save {}; npx --no droveway --version
        EXAMPLES=$PWD/examples node --test --test-reporter=tap test/*.test.mjs",
        packed(".tgz")
    );
    assert!(shell(place, &script).ok().stdout.contains("# fail 0"));
}

#[test]
fn node_with_no_server() {
    the_node_tests_pass(&Place::new());
}

#[test]
fn node_on_a_cluster() {
    the_node_tests_pass(&Cluster::start(1, &[]));
}
