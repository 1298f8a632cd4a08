//! What an agent's tools do, and what the model is told.

use droveway_tests::{MODEL_KEY, Model, Place, call, free_port, tool, words};
use serde_json::{Value, json};

use crate::agents::{patch, sh};
use crate::{files_that_hold, installed};

/// Runs an agent that makes these calls, checks what it was told of each, and saves its workspace in got/agent.
#[track_caller]
fn try_calls(mut place: Place, mut agent: Value, calls: Vec<(Value, &str)>) -> (Place, Model) {
    let (replies, told): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let model = Model::start(&mut place, json!(replies));
    (agent["prompt"], agent["mode"]) = (json!("go"), json!("auto"));
    let run = place
        .run(&json!({"nodes": {"agent": {"agent": agent}}}).to_string(), &["--allow-net", "127.0.0.1"])
        .ok()
        .json();
    model.saw_results(&told);
    place.cli(&["artifacts", run["id"].as_str().unwrap(), "--to", "got"]).ok();
    (place, model)
}

#[test]
fn files_and_commands_stay_in_the_workspace_and_see_no_key() {
    let place = Place::new();
    place.write("seed/a.txt", "one\r\ntwo\r\nthree\r\n");
    let search = format!(
        "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1; grep -rs '{}[{}]' /droveway /out /src /tmp /etc; echo searched",
        &MODEL_KEY[..9],
        &MODEL_KEY[9..10]
    );
    let meet = |own, other| json!({"name": own, "description": "", "behaviour": "read", "run": ["sh", "-c", format!("touch /tmp/{own}; until [ -e /tmp/{other} ]; do sleep 0.05; done")]});
    let (custom, time) = (
        json!({"name": "shout", "description": "d", "run": ["tr", "a-z", "A-Z"], "schema": {"required": ["w"]}}),
        call("get_current_time", json!({})),
    );
    let calls = vec![
        (
            call("read_file", json!({"path": "a.txt", "offset": 2, "limit": 1})),
            r#""content":"2\ttwo\n","total_lines":3,"next_offset":3"#,
        ),
        (patch("*** Add File: d/b.rs\n+fn b() {}\n*** Update File: a.txt\n-two\n+2"), r#""action":"updated""#),
        (patch("*** Add File: c\n+1\n*** Update File: a.txt\n-four"), "nothing was written"),
        (call("search_files", json!({"pattern": "*.rs", "query": "fn \\w"})), r#"{"path":"d/b.rs","line":1"#),
        (sh("ln -s /etc up; exit 3"), r#""ok":true,"status":"exited","exit_code":3"#),
        (call("read_file", json!({"path": "up/passwd"})), "leads outside"),
        (call("delete_file", json!({"path": "../etc/passwd"})), "leads outside"),
        (call("delete_file", json!({"path": "d"})), "recursive"),
        (call("list_dir", json!({})), r#"[{"name":"d","path":"d","dir":true"#),
        (call("read_fil", json!({})), "Did you mean read_file?"),
        (call("read_file", json!({"path": "a.txt", "limit": 0})), "at `limit`"),
        (call("read_file", json!("{")), "not valid JSON"),
        (call("run_command", json!({"command": "id", "env": ["LD_PRELOAD=x"]})), "cannot be set"),
        (call("run_command", json!({"command": "echo on; sleep 600", "timeout_ms": 300})), "goes on in the background"),
        (call("task_output", json!({"task_id": "t1"})), r#""status":"running","exit_code":null,"output":"on\n""#),
        (call("task_stop", json!({"task_id": "t1"})), r#""exit_code":137"#),
        (sh("seq 1000000"), "read it with read_file"),
        (call("search_files", json!({"pattern": "spill/trunc/*", "query": "^999999$"})), r#""text":"999999""#),
        (sh("echo x > locked/f; echo x > beside"), "is protected"),
        (sh(&search), "searched"),
        (call("shout", json!({"w": "hi"})), r#"{"W":"HI"}"#),
        (time.clone(), "iso_week"),
        (time.clone(), "timezone"),
        (time, "repeat_note"),
        (
            call(
                "todo_write",
                json!({"todos": [{"content": "a", "status": "in_progress"}, {"content": "b", "status": "in_progress"}]}),
            ),
            "at most one",
        ),
    ];
    place.write("seed/locked/f", "kept");
    let agent = json!({"workspace": "seed", "tools": ["fs", "patch", "cmd", "time", "todo", custom], "sandbox": {"protected": ["locked"]}});
    let (place, mut model) = try_calls(place, agent, calls);
    assert!(
        !model.seen("tool").concat().contains(MODEL_KEY)
            && files_that_hold(&place.path("home/runs"), MODEL_KEY).is_empty()
    );
    assert_eq!(
        tool(&place.path("project/got/agent"), &["sh", "-c", "ls; cat a.txt locked/f"]),
        "a.txt\nd\nlocked\none\r\n2\r\nthree\r\nkept"
    );

    model.load(json!([{"calls": [{"name": "a"}, {"name": "b"}]}]));
    let readers = json!({"prompt": "go", "tools": [meet("a", "b"), meet("b", "a")]});
    place.run(&json!({"nodes": {"a": {"agent": readers}}}).to_string(), &[]).ok();
    model.saw_results(&[r#""ok":true"#; 2]);
    model.load(json!([patch("*** Add File: a\n+1"), sh("cat a; touch b")]));
    place.run("nodes: {a: {agent: {prompt: go, mode: auto, sandbox: {mode: read-only}}}}", &[]).ok();
    model.saw_results(&["added", "1\\ntouch: b: Read-only file system"]);
    assert!(model.seen("tool")[1].contains("will not help"));
}

#[test]
fn a_custom_tool_need_not_read_its_arguments() {
    let run = ["sh", "-c", "exec <&-; sleep 0.2; echo done"];
    let custom = json!({"name": "ignore", "description": "d", "run": run, "schema": {"required": ["text"]}});
    let more_than_a_pipe_holds = "x".repeat(70_000);
    let calls = vec![
        (call("ignore", json!({"text": more_than_a_pipe_holds})), r#""output":"done\n""#),
        (sh("(yes; echo $? > status) | head -n 1; cat status"), r#""output":"y\n141\n""#),
    ];
    try_calls(Place::new(), json!({"tools": ["cmd", custom]}), calls);
}

#[test]
fn pages_office_files_skills_and_hidden_tools() {
    let (place, port) = (Place::new(), free_port().to_string());
    place.write("site/index.html", "<title>T</title><nav>menu</nav><h1>Head</h1><script>x()</script><p>a <b>b</b></p>");
    place.write("site/deep.html", "<div><b>".repeat(4000));
    place.write(
        "skills/sail/SKILL.md",
        "\u{feff}---\r\nname: sail\r\ndescription: How to sail\r\n---\r\nHold the tiller.",
    );
    let mut site = place.daemon(
        "site",
        &words(&["python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", "site", &port]),
    );
    site.until_it_says("Serving");
    let fetch = |path: &str| call("web_fetch", json!({"url": format!("http://127.0.0.1:{port}/{path}")}));
    let blocks = json!([{"type": "heading", "text": "题 <&>"}, {"type": "list_item", "text": "a"}, {"type": "table", "rows": [["b", 1], ["c"]]}]);
    let calls = vec![
        (fetch(""), r##""title":"T","markdown":"# Head\n\na **b**""##),
        (fetch("deep.html"), r#""ok":true"#),
        (fetch("none"), "404"),
        (call("web_fetch", json!({"url": format!("http://127.0.0.2:{port}/")})), "permanent"),
        (call("skill", json!({"skill": "sail"})), "Hold the tiller."),
        (call("write_docx", json!({"path": "a.docx", "blocks": blocks})), "with tool_search first"),
        (call("tool_search", json!({"query": "+write docx", "max_results": 1})), r#""matches":[{"name":"write_docx""#),
        (call("write_docx", json!({"path": "a.docx", "blocks": blocks})), r#""ok":true"#),
        (call("tool_search", json!({"query": "select:read_docx,write_xlsx,read_xlsx"})), "read_xlsx"),
        (call("read_docx", json!({"path": "a.docx"})), r#""题 <&>\na\nb | 1\nc | ""#),
        (
            call("write_xlsx", json!({"path": "a.xlsx", "sheets": [{"name": "S", "rows": [["=1+1", null, 2.5]]}]})),
            r#""ok":true"#,
        ),
        (call("read_xlsx", json!({"path": "a.xlsx"})), r#"[["=1+1","","2.5"]]"#),
        (call("read_docx", json!({"path": "a.xlsx"})), "another kind"),
        (call("skill_run", json!({"code": "for (;;);", "timeout_secs": 1})), "script timeout"),
    ];
    let agent = json!({"tools": ["web", "office", "script"], "dynamic_tools": ["office"], "skills": ["skills"]});
    let (place, model) = try_calls(place, agent, calls);
    let first = model.requests()[0].to_string();
    assert!(first.contains("How to sail") && !first.contains("tiller") && !first.contains("Write a Word file"));
    let check = "import docx, openpyxl; cell = openpyxl.load_workbook('a.xlsx')['S']['A1']; print(docx.Document('a.docx').paragraphs[0].style.name, cell.data_type)";
    assert_eq!(tool(&place.path("project/got/agent"), &[&installed("venv/bin/python"), "-c", check]), "Heading 1 s\n");
}
