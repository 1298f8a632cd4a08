//! `droveway debug`.

use droveway_tests::{Cluster, Place, eventually, tool};

use crate::debian;

const FAILING: &str = r#"
nodes:
  first: {shell: echo from a need > /out/note}
  plain: {echo: 1}
  count:
    needs: first
    map: [one, two]
    tolerate: 1
    shell: exit 3
    with: {word: "${{ item }}"}
    env: {WORD: "${{ item }}"}
    secrets: [KEY]
"#;

/// Returns the run's id. The source is changed afterwards.
fn fail(place: &Place) -> String {
    place.write("note", "as submitted\n");
    place.write("w.yaml", FAILING);
    let ran = place.cli_with(&[("KEY", "of-the-run")], "", &["run", "w.yaml", "--secret", "KEY", "--json"]);
    place.write("note", "as edited\n");
    ran.exits(1, &[]).json()["id"].as_str().unwrap().to_owned()
}

fn a_failed_item_is_entered(place: &Place) {
    let id = fail(place);
    let debug = |stdin: &str, args: &[&str]| {
        place.cli_with(&[("KEY", "of-the-caller")], stdin, &[&["debug", &id], args].concat())
    };

    let files = debug("", &["count[1]", "--", "cat", "/src/note", "/in/first/note"]);
    assert_eq!(files.ok().stdout, "as submitted\nfrom a need\n");
    let input = debug("", &["count[1]", "--", "sh", "-c", "cat $DROVEWAY_INPUT"]);
    assert_eq!(input.ok().json()["word"], "two");

    let script = "echo $WORD $DROVEWAY_RUN $DROVEWAY_NODE ${KEY:-unset}; echo aside >&2; exit 7\n";
    let without = debug(script, &["count[1]"]).exits(7, &["aside"]);
    assert_eq!(without.stdout, format!("two {id} count[1] unset\n"));
    let with = debug("test $KEY = of-the-caller && echo $WORD\n", &["count[0]", "--secret", "KEY"]);
    assert_eq!(with.ok().stdout, "one\n");

    debug("", &["absent"]).exits(2, &["absent"]);
    debug("", &["count[2]"]).exits(2, &["count[2]"]);
    debug("", &["plain"]).exits(2, &["plain", "container"]);
    debug("", &["count[1]", "--secret", "NOT_SET"]).exits(2, &["NOT_SET"]);
}

#[test]
fn a_task_of_an_embedded_run_is_entered_with_its_files_and_variables_and_no_secret() {
    a_failed_item_is_entered(&Place::new());
}

#[test]
fn a_task_of_a_cluster_is_entered_with_its_files_and_variables_and_no_secret() {
    a_failed_item_is_entered(&Cluster::start(1, &[]));
}

#[test]
fn a_machine_that_lacks_the_image_gets_it_from_the_server_and_enters_as_the_tasks_user() {
    let mut cluster = Cluster::at(debian::place(), "127.0.0.1", &["nats-server"], &[]);
    cluster.add_worker(&[]);
    let run = cluster.run("nodes: {a: {image: test-app, workdir: here, shell: exit 3}}", &[]).exits(1, &[]).json();
    let mut laptop = Place::empty();
    laptop.set("DROVEWAY_SERVER", &cluster.server);
    laptop.set("DROVEWAY_TOKEN", cluster.token("admin"));
    let entered = laptop.cli_with(&[], "id -un; pwd\n", &["debug", run["id"].as_str().unwrap(), "a"]);
    assert_eq!(entered.ok().stdout, "app\n/srv/app/here\n");
}

#[test]
fn on_a_terminal_the_shell_has_one_too_and_ctrl_c_stops_only_its_command() {
    let place = Place::new();
    let id = fail(&place);
    let socket = place.path("tmux").display().to_string();
    let tmux = |args: &[&str]| tool(&place.path("project"), &[&["tmux", "-u", "-S", &socket], args].concat());
    let shows =
        |text: &str| eventually(&format!("the screen shows {text}"), || tmux(&["capture-pane", "-p"]).contains(text));
    let enter = |line: &str| tmux(&["send-keys", line, "Enter"]);
    let command = format!(
        "DROVEWAY_HOME=../home {}; echo status $?; read _",
        place.argv(&["debug", &id, "'count[1]'"]).join(" ")
    );
    tmux(&["new-session", "-d", "-x", "100", "-y", "30", "timeout", "--foreground", "200", "sh", "-c", &command]);
    shows(" #");

    enter("echo $WORD on $(tty) of $(stty size)");
    shows("two on /dev/pts/0 of 30 100");
    enter("sh -c 'echo asleep for $((20 * 30)); exec sleep 600'");
    shows("asleep for 600");
    tmux(&["send-keys", "C-c"]);
    shows("^C");
    enter("exit 7");
    shows("status 7");
    tmux(&["kill-server"]);
}

#[test]
fn a_round_a_nested_node_and_a_node_of_finally_have_the_variables_that_they_had() {
    let workflow = r#"
timeout: 8s
concurrency: {key: one}
nodes:
  rounds:
    loop: {state: 1, until: "${{ state > 4 }}"}
    shell: echo $((SEEN * 2))
    capture: json
    env: {SEEN: "${{ state }}"}
  outer:
    map: [a, b]
    with: {word: "${{ item }}"}
    graph: {nodes: {inner: {shell: 'true', env: {SEEN: "${{ inputs.word }}"}}}}
  slow: {needs: [rounds, outer], shell: sleep 600, env: {SEEN: "${{ nodes.rounds.output }}"}}
finally:
  last: {shell: 'true', env: {SEEN: "${{ run.status }} ${{ run.errors[0].code }}"}}
"#;
    let place = Place::new();
    // So that the image is unpacked before the timeout counts.
    place.run("nodes: {a: {shell: 'true'}}", &[]).ok();
    let run = place.run(workflow, &[]).exits(1, &[]).json();
    let debug = |path| place.cli(&["debug", run["id"].as_str().unwrap(), path, "--", "sh", "-c", "echo $SEEN"]);
    for (path, seen) in [("rounds[2]", "4"), ("outer[1].inner", "b"), ("slow", "8"), ("last", "failed timeout")] {
        assert_eq!(debug(path).ok().stdout.trim(), seen, "{path}");
    }
    debug("outer").exits(2, &["is a map", "outer[0]"]);
}
