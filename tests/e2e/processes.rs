//! A task succeeds only if all of it did.

use std::time::Duration;

use droveway_tests::{Place, processes_with, tool};
use serde_json::json;

use crate::listener::listen;
use crate::{outputs, unique_seconds};

fn shell(script: &str, image: &str) -> String {
    json!({"nodes": {"a": {"shell": script, "image": image, "capture": "text"}}}).to_string()
}

#[test]
fn a_failure_in_a_pipe_fails_the_task() {
    let place = Place::new();
    let run = place.run(&shell("cat /src/missing.csv | gzip > /out/x.gz", "base"), &[]).exits(1, &[]).json();
    assert_eq!((&run["error"]["code"], &run["error"]["exit_code"]), (&json!("exit"), &json!(1)));
    place.run(&shell("yes | head -n 1", "base"), &[]).exits(1, &["141", "head"]);
}

#[test]
fn an_image_whose_sh_lacks_pipefail_uses_its_bash_or_refuses_a_pipe() {
    let place = Place::empty();
    for (name, programs) in [("with-bash", "bash"), ("only-dash", "")] {
        crate::build_image_with_dash(&place, name, programs);
        place.cli(&["image", "import", &format!("oci:../{name}"), "--name", name]).ok();
    }
    assert_eq!(place.run(&shell("false | true", "with-bash"), &[]).exits(1, &[]).json()["error"]["code"], "exit");
    assert_eq!(outputs(&place.run(&shell(r"echo 'a\tb'", "with-bash"), &[]).ok().json())["a"], "a\tb");
    let refused = place.run(&shell("false | true", "only-dash"), &[]).exits(1, &["pipefail", "bash"]).json();
    assert_eq!(refused["error"]["code"], "start");
    assert_eq!(outputs(&place.run(&shell("false || echo 'a|b'", "only-dash"), &[]).ok().json())["a"], "a|b");
}

#[test]
fn what_a_task_leaves_running_gets_a_short_time_to_end() {
    let (place, seconds) = (Place::new(), unique_seconds());
    let workflow = json!({"nodes": {
        "write": {"shell": "seq 300000 > >(gzip > /out/n.gz)"},
        "count": {"needs": "write", "shell": "gunzip < /in/write/n.gz | wc -l", "capture": "json"},
        "leave": {"shell": format!("sleep {seconds} &")},
        "in-time": {"shell": format!("sleep {seconds} &"), "timeout": "1900ms"},
    }});
    let run = place.run(&workflow.to_string(), &[]).exits(0, &["warning:", "sleep"]).json();
    assert_eq!((&outputs(&run)["count"], processes_with(&seconds)), (&json!(300_000), 0));
    place.cli(&["logs", run["id"].as_str().unwrap(), "leave"]).exits(0, &["killed", "sleep"]);
}

#[test]
fn a_script_that_names_its_interpreter_is_run_by_it() {
    let run = Place::new().run(&shell("#!/usr/bin/env python3\nprint(6 * 7)", "python"), &[]).ok().json();
    assert_eq!(outputs(&run)["a"], "42");
}

#[test]
fn line_endings_and_a_variable_that_names_itself_are_given_as_the_cause() {
    let place = Place::new();
    place.write("go.sh", "#!/bin/sh\r\nset -e\r\necho hello\r\n");
    tool(&place.path("project"), &["chmod", "+x", "go.sh"]);
    for node in ["run: [/src/go.sh]", "run: [sh, /src/go.sh]", "shell: /src/go.sh"] {
        place.run(&format!("nodes: {{a: {{{node}}}}}"), &[]).exits(1, &["CRLF", "go.sh"]);
    }
    let workflow = "nodes: {a: {shell: ls, env: {PATH: '/src/bin:$PATH'}}}";
    assert_eq!(place.run(workflow, &[]).exits(1, &["$PATH"]).json()["error"]["code"], "start");
}

#[test]
fn a_log_keeps_the_order_of_its_streams_and_their_times() {
    let place = Place::new();
    let began = jiff::Timestamp::now().as_millisecond();
    let run =
        place.run(&shell("for n in 1 3 5; do echo $n; sleep 0.05; echo $((n + 1)) >&2; sleep 0.05; done", "base"), &[]);
    let id = run.ok().json()["id"].as_str().unwrap().to_owned();
    let mut logs = place.start(&["logs", &id, "a", "--timestamps"]);
    assert_eq!(logs.exit_code(), Some(0));
    let output = logs.output();
    let (times, lines): (Vec<_>, Vec<_>) = output.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(lines, ["1", "2", "3", "4", "5", "6"]);
    let times: Vec<_> = times.iter().map(|time| time.parse::<jiff::Timestamp>().unwrap().as_millisecond()).collect();
    assert!(times.is_sorted() && began <= times[0] && times[0] < times[5], "{times:?}");
}

#[test]
fn a_retry_waits_for_as_long_as_the_server_asks_up_to_max_backoff() {
    let (url, requests) = listen(&["429 Busy\r\nRetry-After: 5", "429 Busy\r\nRetry-After: 86400", "200 OK"]);
    let node = json!({"http": {"url": url}, "retry": {"attempts": 3, "max_backoff": "6s"}});
    Place::empty().run(&json!({"nodes": {"a": node}}).to_string(), &["--allow-net", "127.0.0.1"]).ok();
    let times: Vec<_> = requests.iter().map(|request| request.at).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(5) && times[2] - times[1] >= Duration::from_secs(6));
}
