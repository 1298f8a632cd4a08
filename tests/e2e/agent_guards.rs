//! An agent does only what was approved, keeps its secrets and its budget, and loses no work.

use droveway_tests::{Cluster, Model, Place, call};
use serde_json::{Value, json};

use crate::agents::{events, file, patch, sh, submit};
use crate::sessions::Session;

fn together(replies: impl IntoIterator<Item = Value>) -> Value {
    json!({"calls": replies.into_iter().map(|mut reply| reply["calls"][0].take()).collect::<Value>()})
}

#[test]
fn the_writes_of_one_reply_run_in_order() {
    let edits = (0..12).map(|n| patch(&format!("*** Update File: a\n-{n}\n+{}", n + 1)));
    let last = [sh("sleep 0.2; echo x >> a"), sh("echo y >> a"), call("read_file", json!({"path": "a"}))];
    let calls = [patch("*** Add File: a\n+0")].into_iter().chain(edits).chain(last);
    let (cluster, model) = Model::with_cluster(1, &[], json!([together(calls)]));
    let id = submit(&cluster, json!({"mode": "auto"}));
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
    assert_eq!(file(&cluster, &id, "agent/a"), "12\nx\ny\n");
    assert!(model.seen("tool")[15].contains(r"1\t12\n2\tx\n3\ty\n"), "{:?}", model.seen("tool"));
}

#[test]
fn a_command_that_runs_unasked_can_neither_write_nor_reach_the_network() {
    let reach = sh("cat /proc/self/environ /proc/net/dev /proc/1/environ");
    let replies = json!([sh("echo x | uniq -- - -made.txt"), sh("ls"), reach, sh("env | grep -ci proxy; ls")]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    cluster.write("seed/a", "");
    let node =
        json!({"agent": {"prompt": "go", "workspace": "seed"}, "network": {"allow": ["a.test"]}, "secrets": ["TOKEN"]});
    cluster.cli_with(&[], "a-long-token", &["secret", "set", "TOKEN"]).ok();
    let id = cluster.submit(&json!({"nodes": {"agent": node}}).to_string());
    cluster.until(&id, "agent", "waiting");
    cluster.cli(&["approve", &id, "agent"]).ok();
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
    model.saw_results(&["Read-only file system", r#""output":"a\n"#, "Permission denied", r#"\na\n""#]);
    let reach = model.seen("tool")[2].to_lowercase();
    assert!(reach.contains("path=") && reach.contains(" lo:"), "{reach}");
    assert!(["proxy", "token=", "eth"].iter().all(|word| !reach.contains(word)), "{reach}");
    assert!(!model.seen("tool")[3].contains(r#""output":"0"#), "an approved command has its network");
}

#[test]
fn calls_run_as_they_were_given_and_no_secret_is_shown() {
    const LONG: &str = "zq7-long-secret-value-9fk2";
    let cut_at = |before: usize| sh(&format!("head -c {before} /dev/zero | tr '\\0' .; echo $LONG; seq 9000"));
    let replies = json!([
        {"text": format!("0123456789 {LONG} ends with zq"), "thinking": format!("0123456789 {LONG}"), "calls": patch("*** Add File: a\n+image: postgres:16")["calls"]},
        sh("echo $WORD; printf ...$LONG'\\nquiz…' > wide"),
        cut_at(8180),
        cut_at(1925),
        call("read_file", json!({"path": "wide", "line_width": 15})),
        {"delay_ms": 200, "text": "done"},
    ]);
    let (mut cluster, model) = Model::with_cluster(1, &[], replies);
    cluster.place.set("WORD", "postgres");
    cluster.cli_with(&[], LONG, &["secret", "set", "LONG"]).ok();
    let node = json!({"agent": {"mode": "auto", "prompt": "Use postgres"}, "secrets": ["WORD", "LONG"]});
    cluster.write("agent.json", json!({"nodes": {"agent": node}}).to_string());
    let id = cluster.cli(&["session", "create", "agent.json", "--secret", "WORD"]).ok().stdout.trim().to_owned();
    let session = Session(&cluster, id);
    session.until("ended");
    session.act("send", &[&format!("The key is {LONG}")], "ended");
    assert_eq!(model.seen("user"), ["Use postgres".to_owned(), format!("The key is {LONG}")]);
    let results = model.seen("tool").concat();
    assert!(results.contains(r#""***\n""#) && !results.contains("zq7") && !results.contains("postgres"), "{results}");
    assert!(results.contains("quiz…"), "what only begins like a secret stays");
    session.cli("files", &["--to", "got"]).ok();
    assert_eq!(cluster.read("got/a"), "image: postgres:16\n");
    let shown = session.cli("watch", &[]).ok().stdout + &session.cli("watch", &["--json"]).ok().stdout;
    assert!(shown.contains("0123456789 *** ends with zq\n") && shown.contains("The key is ***"), "{shown}");
    assert!(!shown.contains("zq7") && !shown.contains("postgres"), "{shown}");

    cluster.write("agent.json", json!({"nodes": {"agent": {"agent": {}, "secrets": ["LONG"]}}}).to_string());
    let id = cluster.cli(&["session", "create", "agent.json"]).ok().stdout.trim().to_owned();
    Session(&cluster, id).act("send", &[&format!("{} {LONG}", ".".repeat(70))], "ended");
    let titles = cluster.cli(&["session", "list", "--all"]).ok().stdout;
    assert!(titles.contains("....") && !titles.contains("zq7"), "{titles}");
}

#[test]
fn protected_paths_stay_as_they_were() {
    let tamper = json!({"command": "until [ -e /tmp/go ]; do sleep 0.01; done; echo bad > conf/a; touch /tmp/done", "background": true});
    let wait = json!({"name": "wait", "description": "", "behaviour": "read", "run": ["sh", "-c", "touch /tmp/go"]});
    let mut place = Place::new();
    place.write("seed/conf/a", "kept");
    place.write("seed/other", "");
    let mut model = Model::start(&mut place, "[]");
    let slowly = json!({"delay_ms": 500, "text": "done"});
    let delayed =
        |command| call("run_command", json!({"command": format!("sleep 0.2; {command}"), "background": true}));
    let plan = json!({"delay_ms": 500, "calls": call("submit_plan", json!({"task": "T", "summary": "S", "steps": [{"title": "t"}]}))["calls"]});
    for (keep, replies) in [
        (json!(["other"]), json!([sh("touch gone")])),
        (json!(["other", "conf"]), json!([delayed("echo bad > conf/a"), slowly])),
        (json!(null), json!([delayed("rm -r conf"), plan, slowly])),
        (json!(null), json!([call("run_command", tamper), call("wait", json!({})), slowly])),
        (json!(null), json!([sh("chmod 700 conf"), sh("mkdir fake; echo bad > fake/a; mv conf old; ln -s fake conf")])),
    ] {
        model.load(&replies);
        let agent = json!({"prompt": "go", "mode": "auto", "workspace": "seed", "tools": ["cmd", "plan", wait], "keep": keep, "sandbox": {"protected": ["conf"]}});
        let run = place.run(&json!({"nodes": {"agent": {"agent": agent}}}).to_string(), &[]).ok().json();
        let id = run["id"].as_str().unwrap();
        place.cli(&["artifacts", id, "--to", &format!("../{id}")]).ok();
        assert_eq!(place.read(&format!("../{id}/agent/conf/a")), "kept", "{replies}");
        assert!(!place.path(&format!("{id}/agent/gone")).exists());
    }
    model.saw_results(&["is protected"; 2]);
}

#[test]
fn the_workers_keys_serve_only_the_namespaces_that_it_lists() {
    let mut cluster = Cluster::start(0, &[]);
    let model = Model::start(&mut cluster.place, json!([{"text": "hi", "times": 9}]));
    cluster.add_worker(&["--model-namespace", "red", "--allow-net", "127.0.0.1"]);
    let ask = "nodes: {a: {model: {prompt: hi, model: m}}}";
    for namespace in ["default", "red"] {
        cluster.run(ask, &["--namespace", namespace]).ok();
    }
    let refused = cluster.run(ask, &["--namespace", "blue"]).exits(1, &[]).json()["error"].take();
    assert!(refused["message"].as_str().unwrap().contains("--model-namespace blue"), "{refused}");
    assert_eq!(model.requests().len(), 2);
    let own = json!({"model": {"prompt": "hi", "model": "m"}, "env": {"OPENAI_BASE_URL": model.url}});
    cluster.run(&json!({"nodes": {"a": own}}).to_string(), &["--namespace", "blue"]).ok();
}

#[test]
fn sub_agents_share_one_budget() {
    let spawns = |count| together(vec![call("spawn", json!({"task": "t"})); count]);
    let mut first = spawns(20);
    first["usage"] = json!([90, 10]);
    let costly = |tokens: u64| json!({"model": "small", "calls": [{"name": "get_current_time"}], "usage": [tokens, 0], "times": 999});
    let mut cluster = Cluster::start(0, &[]);
    let mut model = Model::start(&mut cluster.place, json!([first, costly(900)]));
    cluster.add_worker(&["--slots", "20"]);
    let id = submit(&cluster, json!({"budget": 1000, "spawn": {"model": "small"}}));
    let error = cluster.wait(&id)["error"].take();
    assert!(error["code"] == "budget" && error["message"].as_str().unwrap().contains("1000 tokens"), "{error}");
    assert_eq!(model.requests().len(), 2);

    // Three at once, so each may have one call under way when the budget ends.
    model.load(json!([spawns(3), costly(10_000)]));
    let id = submit(&cluster, json!({"budget": 100_000, "spawn": {"model": "small"}}));
    assert_eq!(cluster.wait(&id)["error"]["code"], "budget");
    assert!((11..=13).contains(&model.requests().len()), "{}", model.requests().len());
}

#[test]
fn after_an_overflow_all_earlier_turns_are_summarised_or_kept() {
    let overflow = json!({"model": "main", "when": "third", "status": 400, "text": "prompt is too long"});
    let brief = |when, text| json!({"model": "brief", "when": when, "text": text});
    let replies = json!([
        overflow, {"model": "brief", "text": "I will not.", "finish": "content_filter"},
        overflow, brief("ALPHA", "about alpha"), brief("OMEGA", "about both"), {"model": "brief", "when": "about both", "text": "about both"},
        {"model": "brief", "when": "about alpha", "text": "about alpha", "times": 9},
    ]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    let session = Session::new(&cluster, json!({"summary_model": "brief"}), &[]);
    session.act("send", &[&format!("ALPHA {}", "a ".repeat(4000))], "ended");
    session.act("send", &[&format!("{} OMEGA", "b ".repeat(4000))], "ended");
    session.act("send", &["third"], "error");
    assert!(events(&cluster, &session.1, "error")[0]["message"].as_str().unwrap().contains("summarising it failed"));
    session.act("send", &["third, again"], "ended");
    let said = model.seen("user");
    assert!(said.len() == 1 && said[0].contains("about both") && said[0].ends_with("third, again"), "{said:?}");
    let pieces: Vec<_> = model
        .requests()
        .iter()
        .map(Value::to_string)
        .filter(|asked| asked.contains("OMEGA") && asked.contains("Condense"))
        .collect();
    assert!(pieces[0].contains("about alpha"), "each piece comes with the summary so far");
}

#[test]
fn a_call_that_was_cut_off_is_not_run_and_the_model_is_told_why() {
    let mut cut = together([sh("echo x >> whole"), sh("touch cut")]);
    (cut["finish"], cut["times"]) = (json!("length"), json!(2));
    let (cluster, mut model) = Model::with_cluster(1, &[], json!([cut, sh("ls")]));
    assert_eq!(cluster.wait(&submit(&cluster, json!({"mode": "auto"})))["status"], "succeeded");
    model.saw_results(&["exit_code", "smaller steps", "exit_code", "smaller steps", r#""whole\n""#]);
    cut["times"] = json!(100);
    model.load(json!([cut]));
    let error = cluster.wait(&submit(&cluster, json!({"mode": "auto"})))["error"].take();
    assert!(error["message"].as_str().unwrap().contains("CUT_OFF") && model.requests().len() == 3, "{error}");

    model.load(json!([{"text": "half", "finish": "length"}, {"when": "Give it again", "text": "whole"}]));
    let run = cluster.run("nodes: {a: {agent: {prompt: go}, retry: {attempts: 2, backoff: 1ms}}}", &[]).ok().json();
    assert_eq!(run["nodes"]["a"]["output"], "whole");
}

#[test]
fn a_page_is_converted_under_the_tasks_limits() {
    let mut place = Place::new();
    let port = droveway_tests::free_port().to_string();
    place.write("site/index.html", format!("{}<pre>{}", "<blockquote>".repeat(200), "x\n".repeat(200_000)));
    let serve = ["python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", "site", &port];
    let mut site = place.daemon("site", &droveway_tests::words(&serve));
    site.until_it_says("Serving");
    let model =
        Model::start(&mut place, json!([call("web_fetch", json!({"url": format!("http://127.0.0.1:{port}/")}))]));
    // Its Markdown has 80 MB.
    let node = json!({"agent": {"prompt": "go", "tools": ["web"]}, "resources": {"memory": "64MiB"}});
    place.run(&json!({"nodes": {"agent": node}}).to_string(), &["--allow-net", "127.0.0.1"]);
    model.saw_results(&["memory"]);
}
