use std::collections::BTreeSet;
use std::time::Duration;

use droveway_proto::v1;
use droveway_tests::{Cluster, Model, Place, Ran, call, eventually, processes_with};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::agents::{events, sh};
use crate::{sleeping, unique_seconds};

pub struct Session<'a>(pub &'a Place, pub String);

impl<'a> Session<'a> {
    pub fn new(place: &'a Place, agent: Value, options: &[&str]) -> Self {
        place.write("agent.json", json!({"nodes": {"agent": {"agent": agent}}}).to_string());
        Self(place, place.cli(&[&["session", "create", "agent.json"], options].concat()).ok().stdout.trim().to_owned())
    }

    pub fn cli(&self, verb: &str, args: &[&str]) -> Ran {
        self.0.cli(&[&["session", verb, &self.1], args].concat())
    }

    /// Returns the request that is waiting, once it is in this state and holds no worker.
    #[track_caller]
    pub fn until(&self, state: &str) -> Value {
        let mut got = Value::Null;
        eventually(&format!("the session is {state}"), || {
            got = self.cli("get", &["--json"]).ok().json();
            got["state"] == state && self.0.get(&self.1)["nodes"]["agent"]["status"] == "waiting"
        });
        got["request"]["data"].take()
    }

    #[track_caller]
    pub fn act(&self, verb: &str, args: &[&str], then: &str) -> Value {
        self.cli(verb, args).ok();
        self.until(then)
    }
}

fn restart_all(cluster: &mut Cluster) {
    cluster.nats.restart();
    cluster.nats.until_it_says("Server is ready");
    cluster.restart_coordinator();
    cluster.workers.iter_mut().for_each(|worker| worker.restart());
}

#[test]
fn an_approval_waits_through_a_restart_of_everything_and_resumes_once() {
    let command = |id, command| json!({"id": id, "name": "run_command", "arguments": {"command": command}});
    let replies = json!([{"calls": [command("a", "echo a >> log"), command("b", "echo b >> log"), command("c", "ls")]}, {"text": "done"}, sh("cat log"), {"text": "again"}]);
    let (mut cluster, model) = Model::with_cluster(1, &[], replies);
    let session = Session::new(&cluster, json!({"instruction": "Serve {{owner}} in {{mode}}."}), &[]);
    let asked = session.act("send", &["Write the log"], "pending_approval");
    assert_eq!(
        json!([asked["items"][0]["summary"], asked["items"][1]["item_id"], asked["items"][2]]),
        json!(["echo a >> log", "b", null])
    );
    assert_eq!(cluster.cli(&["workers", "list", "--json"]).ok().json()["running"], 0);
    let id = session.1;
    restart_all(&mut cluster);
    let session = Session(&cluster, id);
    session.cli("answer", &["--approve", "z"]).exits(2, &["no item"]);
    let answer = ["--approve", "a", "--reject", "not b", "--request", asked["approval_id"].as_str().unwrap()];
    session.act("answer", &answer, "ended");
    session.cli("answer", &answer).exits(2, &["has been decided"]);
    assert!(session.cli("send", &["Show it", "--wait"]).ok().stdout.contains("again"));
    model.saw_results(&[r#""exit_code":0"#, "disapproved by the user: not b", r#""exit_code":0"#, r#""output":"a\n""#]);
    assert_eq!(model.seen("system"), ["Serve admin in manual."]);
    session.cli("files", &["--to", "got"]).ok();
    assert_eq!(cluster.read("got/log"), "a\n");
    let all = session.cli("watch", &["--json"]).ok().json_lines();
    assert_eq!(session.cli("watch", &["--json", "--after", &all[3]["id"].to_string()]).ok().json_lines(), all[4..]);
}

#[test]
fn a_decision_and_its_timeout_never_both_win() {
    let (cluster, model) =
        Model::with_cluster(2, &[], json!([{"when": "go", "calls": sh("touch a")["calls"], "times": 99}]));
    let (session, client, mut approved) =
        (Session::new(&cluster, json!({"approval_timeout": "400ms"}), &[]), std::sync::OnceLock::new(), 0);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let target = Some(droveway_proto::v1::Target { id: session.1.clone(), path: String::new() });
    for (round, early_ms) in [300, 20, 6, 3, 1, 0, -2, -200].into_iter().enumerate() {
        session.cli("send", &["go"]).ok();
        eventually("it asks", || events(&cluster, &session.1, "approval_request").len() > round);
        let deadline = events(&cluster, &session.1, "approval_request")[round]["deadline_ms"].as_i64().unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        std::thread::sleep(std::time::Duration::from_millis((deadline - early_ms - now).max(0) as u64));
        let request = droveway_proto::v1::AnswerRequest { target: target.clone(), approve: true, ..Default::default() };
        let is_accepted =
            runtime.block_on(async { client.get_or_init(|| cluster.client()).answer_agent(request).await }).is_ok();
        assert!(early_ms > 0 || !is_accepted);
        approved += usize::from(is_accepted);
        session.until("ended");
        let counts = ["approval_decision", "tool_result", "approval_timeout"]
            .map(|name| events(&cluster, &session.1, name).len());
        assert_eq!(
            (counts, model.requests().len()),
            ([approved, approved, round + 1 - approved], round + 1 + approved)
        );
    }
}

#[test]
fn plans_questions_and_forced_approvals() {
    let plan = call("submit_plan", json!({"task": "T", "summary": "S", "steps": [{"title": "touch"}]}));
    let ask =
        call("ask_user", json!({"question": "Which?", "options": [{"label": "Red", "value": "r"}, {"label": "Blue"}]}));
    let replies = json!([ask, plan, plan, sh("touch kept gone"), sh("rm gone"), sh("touch other"), {"text": "done"}, sh("touch a"), sh("touch b; ls; ls plans/*"), {"text": "done"}, plan, {"text": "filed"}]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    let session = Session::new(
        &cluster,
        json!({"mode": "plan", "keep": ["kept"], "always_ask": [{"tool": "run_command", "matches": "rm "}]}),
        &[],
    );
    assert_eq!(session.act("send", &["go"], "pending_approval")["question"], "Which?");
    session.cli("answer", &["--text", "green"]).exits(2, &["r, Blue"]);
    assert!(session.act("answer", &["--choose", "r"], "pending_approval")["path"].as_str().unwrap().ends_with("/1.md"));
    assert!(
        session.act("answer", &["--reject", "shorter"], "pending_approval")["path"]
            .as_str()
            .unwrap()
            .ends_with("/2.md")
    );
    assert_eq!(session.act("answer", &["--approve"], "pending_approval")["items"][0]["summary"], "rm gone");
    session.act("answer", &["--approve"], "ended");
    assert_eq!(
        session.act("send", &["more"], "pending_approval")["items"][0]["summary"],
        "touch a",
        "the grant has ended"
    );
    session.act("answer", &["--approve"], "ended");
    session.act("send", &["plan", "--mode", "auto"], "ended");
    model.saw_results(&[
        r#"["r"]"#,
        "shorter",
        "approved",
        "exit",
        "exit",
        "exit",
        "exit",
        r"a\nb\nkept\nplans\n1.md\n2.md",
        "filed",
    ]);
}

#[test]
fn steering_flushing_and_stopping() {
    let (gate, seconds) = (unique_seconds(), unique_seconds());
    let replies = json!([sh(&format!("sleep {gate}")), sh(&format!("touch half; sleep {seconds}")), {"delay_ms": 600_000}, {"status": 401}, sh("ls"), {"text": "done"}]);
    let (cluster, model) = Model::with_cluster(1, &[], replies);
    let session = Session::new(&cluster, json!({"mode": "auto"}), &[]);
    session.cli("send", &["go"]).ok();
    let sleeper = sleeping(&gate);
    ["one", "two", "three"].into_iter().for_each(|text| drop(session.cli("send", &[text]).ok()));
    [["--edit", "q1=ONE"], ["--remove", "q2"], ["--order", "q3,q1"]]
        .iter()
        .for_each(|change| drop(session.cli("queue", change).ok()));
    rustix::process::kill_process(rustix::process::Pid::from_raw(sleeper).unwrap(), rustix::process::Signal::TERM)
        .unwrap();
    sleeping(&seconds);
    assert_eq!(
        model.seen("user"),
        ["go", "[Added while you were working] three", "[Added while you were working] ONE"]
    );
    session.cli("send", &["instead"]).ok();
    session.cli("stop", &["--flush"]).ok();
    model.until_requests(3);
    assert!(
        model.seen("user")[3].contains("half run")
            && model.seen("user")[4] == "instead"
            && model.seen("tool").len() == 1
    );
    eventually("the command is gone", || processes_with(&seconds) == 0);
    session.act("stop", &[], "error");
    session.cli("send", &["once more", "--wait"]).exits(1, &[]);
    session.act("send", &["and again"], "ended");
    assert_eq!(
        events(&cluster, &session.1, "error").iter().map(|error| error["code"].clone()).collect::<Value>(),
        json!(["ABORTED", "AUTH"])
    );
    model.saw_results(&["143", "half"]);
}

#[test]
fn sessions_are_their_owners_alone_and_expire() {
    let (cluster, _model) = Model::with_cluster(1, &[], "[]");
    let token = |name, role| cluster.cli(&["token", "create", name, "--role", role]).ok().stdout;
    let (ann, boss) = (token("ann", "submit"), token("boss", "admin"));
    let by = |token: &str, args: &[&str]| cluster.cli_with(&[("DROVEWAY_TOKEN", token)], "", args);
    let id = by(&ann, &["session", "create"]).ok().stdout.trim().to_owned();
    ["A title", "a Needle"].into_iter().for_each(|text| drop(by(&ann, &["session", "send", &id, text, "--wait"]).ok()));
    assert_eq!(by(&ann, &["session", "list", "needle", "--json"]).ok().json()["title"], "A title");
    assert_eq!(by(&ann, &["session", "list", "other", "--json"]).ok().stdout, "");
    for args in [
        &["session", "send", &id, "hi"][..],
        &["session", "watch", &id],
        &["session", "delete", &id],
        &["get", &id],
        &["logs", &id, "agent"],
        &["cancel", &id],
    ] {
        by(&boss, args).exits(2, &["no run"]);
    }
    assert_eq!(by(&boss, &["list", "--json"]).ok().stdout + &by(&boss, &["session", "list", "--json"]).ok().stdout, "");
    assert_eq!(by(&boss, &["session", "list", "--all", "--json"]).ok().json()["owner"], "ann@default");
    by(&ann, &["session", "list", "--all"]).exits(3, &["admin"]);
    by(&ann, &["session", "create", "--model", "anthropic/x"]).exits(2, &["ANTHROPIC_API_KEY"]);

    let brief = Session::new(&cluster, json!({}), &["--ttl", "1s"]);
    eventually("it has expired", || brief.cli("get", &[]).code == 2);
    by(&ann, &["session", "delete", &id]).ok();
    assert_eq!(by(&boss, &["session", "list", "--all", "--json"]).ok().stdout, "");
}

#[test]
fn the_chat_needs_no_server_and_can_be_resumed() {
    let mut place = Place::new();
    let patch =
        call("apply_patch", json!({"patch": "*** Begin Patch\n*** Add File: a\n+\u{1b}[2Jline\n*** End Patch"}));
    let model = Model::start(&mut place, json!([patch, {"text": "Written."}, sh("touch b"), {"text": "Fine."}]));
    let first = place.cli_with(&[], "write\ny\n/files got\n", &["agent"]).ok();
    assert!(
        first.stdout.contains("+line") && first.stdout.contains("Written.\n") && !first.stdout.contains('\u{1b}'),
        "{first:?}"
    );
    assert_eq!(place.read("got/a"), "\u{1b}[2Jline\n");
    let second = place
        .cli_with(&[], "more\nnot now\n", &["agent", "--resume", first.stderr.trim().rsplit(' ').next().unwrap()])
        .ok();
    assert!(second.stdout.contains("Written.") && second.stdout.contains("Fine."), "{second:?}");
    model.saw_results(&["added", "not now"]);
}

#[test]
fn a_message_that_is_accepted_while_sessions_expire_keeps_its_session() {
    let (mut cluster, _model) = Model::with_cluster(1, &[], json!([]));
    let image = cluster.cli(&["image", "push", "base", "--json"]).ok().json()["digest"].as_str().unwrap().to_owned();
    let text = "nodes: {agent: {agent: {}, image: base}}";
    let workflow = v1::Workflow { images: [("base".to_owned(), image)].into(), ..v1::Workflow::from_text(text) };
    crate::block_on(async {
        let client = cluster.client();
        let submission = Some(v1::Submission { workflow: Some(workflow), ..Default::default() });
        let request = v1::CreateSessionRequest { submission, inputs: Some(v1::Value::json("{}")), ttl_ms: 10_000 };
        let created = join_all((0..100).map(|_| client.create_session(request.clone()))).await;
        let ids: Vec<_> = created.into_iter().map(|session| session.unwrap().id).collect();
        let all = v1::ListSessionsRequest { limit: 1000, ..Default::default() };
        let listed = async || client.list_sessions(all.clone()).await.unwrap();
        while listed().await.len() == ids.len() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        // The sweep is under way. With no worker, a session that has a message never becomes idle again.
        cluster.workers[0].kill();
        let send = async |id: &String| {
            let target = Some(v1::Target { id: id.clone(), path: String::new() });
            client
                .send(v1::SendRequest { target, text: "wait".to_owned(), ..Default::default() })
                .await
                .ok()
                .map(|()| id.clone())
        };
        let accepted: BTreeSet<_> = join_all(ids.iter().map(send)).await.into_iter().flatten().collect();
        tokio::time::sleep(Duration::from_secs(6)).await;
        assert_eq!(listed().await.into_iter().map(|session| session.id).collect::<BTreeSet<_>>(), accepted);
    });
}
