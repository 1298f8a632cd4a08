//! What an agent is told and shown, its final check, and what can be done with a session.

use base64::Engine;
use droveway_tests::{Model, Place, call, eventually, tool};
use serde_json::{Value, json};

use crate::agents::{dot_png, events, file, sh, submit};
use crate::sessions::Session;

/// How many images each message of the last request has, of those that have any.
fn images_seen(model: &Model) -> Vec<usize> {
    let url = format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(dot_png()));
    let last = model.requests().pop().unwrap();
    let parts = last["messages"].as_array().unwrap().iter().filter_map(|message| message["content"].as_array());
    parts.map(|parts| parts.iter().filter(|part| part["image_url"]["url"] == url).count()).collect()
}

#[test]
fn it_is_told_of_its_container_and_of_agents_md_and_can_read_a_skills_files() {
    let read = |path| call("read_file", json!({"path": path}));
    let replies = json!([
        call("skill", json!({"skill": "sail"})), read("/src/skills/sail/knots.md"), call("list_dir", json!({"path": "/src/skills/sail"})),
        read("/src/skills/../private"), read("/src/private"), sh("echo Use spaces. > AGENTS.md"), {"text": "done"},
    ]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    cluster.write("seed/AGENTS.md", "\u{feff}Use tabs.\r\n");
    cluster.write("skills/sail/SKILL.md", "---\nname: sail\ndescription: d\n---\nSee knots.md.");
    cluster.write("skills/sail/knots.md", "bowline");
    cluster.write("private", "");
    let session = Session::new(&cluster, json!({"mode": "auto", "workspace": "seed", "skills": ["skills"]}), &[]);
    session.act("send", &["go"], "ended");
    model.saw_results(&["/src/skills/sail", "bowline", "knots.md", "leads outside", "leads outside", "exit_code"]);
    let system = model.seen("system").remove(0);
    assert!(system.contains("/out of a Linux container") && system.ends_with("says:\nUse tabs."), "{system}");
    session.act("send", &["again"], "ended");
    assert!(model.seen("system")[0].ends_with("says:\nUse spaces."));
}

#[test]
fn images_come_in_prompts_messages_and_results() {
    let replies =
        json!([call("read_file", json!({"path": "dot.png"})), {"text": "a dot"}, sh("touch a"), {"text": "dots"}]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    cluster.write("seed/dot.png", dot_png());
    let session =
        Session::new(&cluster, json!({"prompt": "look", "images": ["seed/dot.png"], "workspace": "seed"}), &[]);
    session.until("ended");
    assert_eq!(images_seen(&model), [1, 1]);
    session.cli("send", &["and", "--attach", "agent.json"]).exits(2, &["agent.json is not a PNG"]);
    session.act("send", &["two", "--attach", "seed/dot.png", "--attach", "seed/dot.png"], "pending_approval");
    session.cli("send", &["queued", "--attach", "seed/dot.png"]).ok();
    session.act("answer", &["--approve"], "ended");
    assert_eq!(images_seen(&model), [1, 1, 2, 1]);
}

#[test]
fn a_final_check_sends_it_back_to_work() {
    let replies = json!([{"text": "too soon"}, {"when": "no such answer", "calls": sh("touch answer")["calls"]}, {"text": "done"}]);
    let (cluster, mut model) = Model::with_cluster(1, &[], replies);
    let check = "test -e answer || { echo no such answer; false; }";
    let id = submit(&cluster, json!({"mode": "auto", "check": check}));
    assert_eq!(cluster.wait(&id)["nodes"]["agent"]["output"], "done");
    assert_eq!(
        events(&cluster, &id, "check").iter().map(|check| check["ok"].clone()).collect::<Value>(),
        json!([false, true])
    );
    assert_eq!(file(&cluster, &id, "agent/answer"), "");
    for (check, calls) in [(json!("false"), 3), (json!({"run": "false", "retries": 0}), 1)] {
        model.load("[]");
        let error = cluster.wait(&submit(&cluster, json!({"check": check})))["error"].take();
        assert!(
            error["code"] == "agent" && error["message"].as_str().unwrap().contains("check still fails"),
            "{error}"
        );
        assert_eq!(model.requests().len(), calls);
    }
}

#[test]
fn it_recalls_its_owners_sessions_and_nobody_elses() {
    let recall = |query| call("recall", json!({"query": query}));
    let replies =
        json!([{"text": "Noted: Brest."}, {"text": "ok"}, recall("HARBOUR brest"), recall("harbour oslo"), recall("")]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    let earlier = Session::new(&cluster, json!({}), &[]);
    earlier.act("send", &["Remember my harbour"], "ended");
    assert!(!model.requests()[0]["tools"].to_string().contains("recall"));
    let ann = cluster.cli(&["token", "create", "ann", "--role", "submit"]).ok().stdout;
    let by_ann = |args: &[&str]| cluster.cli_with(&[("DROVEWAY_TOKEN", &ann)], "", args).ok();
    by_ann(&["session", "send", by_ann(&["session", "create"]).stdout.trim(), "My harbour is Oslo", "--wait"]);
    let id = cluster.cli(&["session", "create", "--recall"]).ok().stdout.trim().to_owned();
    Session(&cluster, id).act("send", &["Which harbour?"], "ended");
    model.saw_results(&[r#"["User: Remember my harbour","Agent: Noted: Brest."]"#, r#""sessions":[]"#, &earlier.1]);
    assert!(!model.seen("tool").concat().contains("Oslo"));
}

#[test]
fn a_fork_has_the_conversation_and_the_files_and_goes_its_own_way() {
    let replies = json!([
        sh("echo shared > log"), call("spawn", json!({"task": "t"})), {"text": "helped"}, {"text": "one"},
        sh("echo old >> log"), {"text": "two"}, sh("echo $KEY | wc -c; cat log"), {"text": "three"}, sh("rm log"),
    ]);
    let (mut cluster, model) = Model::with_cluster(1, &[], replies);
    cluster.place.set("KEY", "12345678");
    let node = json!({"agent": {"prompt": "first", "mode": "auto", "spawn": {}}, "secrets": ["KEY"]});
    cluster.write("agent.json", json!({"nodes": {"agent": node}}).to_string());
    let id = cluster.cli(&["session", "create", "agent.json", "--secret", "KEY"]).ok().stdout.trim().to_owned();
    let original = Session(&cluster, id);
    original.until("ended");
    let id = original.cli("fork", &[]).ok().stdout.trim().to_owned();
    original.act("send", &["only here"], "ended");
    original.cli("delete", &[]).ok();
    Session(&cluster, id.clone()).until("ended");
    cluster.restart_coordinator();
    let fork = Session(&cluster, id);
    fork.act("send", &["second"], "ended");
    assert_eq!(model.seen("user"), ["first", "second"]);
    model.saw_results(&["exit_code", "helped", r#""9\nshared\n""#]);
    assert_eq!(cluster.cli(&["session", "list", "--json"]).ok().json()["title"], "first");
    fork.act("send", &["third", "--mode", "manual"], "pending_approval");
    fork.cli("fork", &[]).exits(2, &["in the middle of a turn"]);
}

#[test]
fn a_sessions_model_can_be_changed_and_a_wrong_name_does_not_end_it() {
    let mut place = Place::new();
    let model = Model::start(&mut place, "[]");
    let first = place.cli_with(&[], "one\n", &["agent"]).ok();
    let id = first.stderr.trim().rsplit(' ').next().unwrap();
    let lines = "two\n/model anthropic/none\nthree\n/model third\nfour\n";
    let second = place.cli_with(&[], lines, &["agent", "--resume", id, "--model", "other"]).ok();
    assert!(second.stdout.contains("ANTHROPIC_API_KEY"), "{second:?}");
    place.cli(&["session", "send", id, "five"]).ok();
    let asked: Value = model.requests().iter().map(|request| request["model"].clone()).collect();
    assert_eq!(asked, json!(["main", "other", "third", "third"]));
    place.cli(&["agent", "--resume", id, "--image", "python"]).exits(2, &["cannot be used with"]);
}

#[test]
fn the_agent_image_has_bash_coreutils_and_ripgrep() {
    let mut place = Place::new();
    place.build_image("agent");
    let model = Model::start(&mut place, json!([sh("echo {1..3}; sort --version; echo needle | rg -c needle")]));
    place.run("nodes: {a: {image: agent, agent: {prompt: go, mode: auto}}}", &[]).ok();
    model.saw_results(&[r#""exit_code":0,"output":"1 2 3\nsort (GNU coreutils)"#]);
}

#[test]
fn a_line_of_the_chat_can_be_edited_and_recalled() {
    let mut place = Place::new();
    let model = Model::start(&mut place, json!([{"text": "First."}, {"text": "Second."}]));
    let socket = place.path("tmux").display().to_string();
    let tmux = |args: &[&str]| tool(&place.path(""), &[&["tmux", "-S", &socket], args].concat());
    let start = ["tmux", "-S", &socket, "-f", "/dev/null", "new-session", "-d", "-x", "150"].map(String::from);
    assert!(place.command(&[&start[..], &place.argv(&["agent"])].concat()).status().unwrap().success());
    let prompts_after = |text: &str| {
        eventually("it prompts", || {
            let screen = tmux(&["capture-pane", "-p"]);
            screen.contains(text) && screen.trim_end().ends_with("\n>")
        })
    };
    prompts_after("/quit");
    tmux(&["send-keys", "helo", "Left", "l", "Enter"]);
    prompts_after("First.");
    tmux(&["send-keys", "Up", "C-a", "oh ", "Enter"]);
    prompts_after("Second.");
    tmux(&["send-keys", "C-d"]);
    assert_eq!(model.seen("user"), ["hello", "oh hello"]);
}
