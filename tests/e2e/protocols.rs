//! Airalogy protocol calls, on packages written for these tests.

use droveway_proto::airalogy::{Call, Options, Package};
use droveway_proto::digest_of;
use droveway_tests::{Cluster, Place, Ran, WorkerKind};
use serde_json::{Value, json};

use crate::block_on;

const TOML: &str = "[airalogy_protocol]\nid = 'p'\nname = 'P'\nversion = '1.0.0'\n";

pub fn cluster(workers: usize) -> Cluster {
    let cluster = Cluster::start(workers, &["--lease", "3s"]);
    cluster.build_image("airalogy");
    cluster
}

/// Its assigner runs the Python in `code`, and assigns what that calls `result`.
fn write_package(place: &Place) {
    place.write("p/protocol.aimd", "{{var|code}} {{var|result}} {{var|n: int, ge=0}}");
    place.write("p/protocol.toml", TOML);
    place.write("p/notes.txt", "as shipped");
    place.write(
        "p/assigner.py",
        r#"
from airalogy.assigner import AssignerResult, assigner
@assigner(assigned_fields=["result"], dependent_fields=["code"])
def run(given):
    names = {"result": None}
    exec("import os, sys, time, subprocess, pathlib\n" + given["code"], names)
    return AssignerResult(assigned_fields={"result": names["result"]})
"#,
    );
}

fn python(place: &Place, code: &str, options: &[&str]) -> Ran {
    place.write("data.json", json!({"code": code}).to_string());
    place.cli(&[&["protocol", "assign", "p", "result", "--data", "data.json"], options].concat())
}

#[track_caller]
fn result_of(place: &Place, code: &str) -> Value {
    python(place, code, &[]).ok().json()["data"]["assigned_fields"]["result"].take()
}

#[test]
fn the_examples_validate_a_thousand_records_on_two_workers_and_draw_a_chart() {
    let cluster = cluster(2);
    cluster.add_examples();
    let run = |args: &[&str]| cluster.cli(&[&["run", "--json"], args].concat()).ok().json();
    let records = run(&["examples/airalogy/records.yaml"]);
    let invalid: Vec<_> = (0..10).map(|hundreds| format!("S-{}", hundreds * 100 + 99)).collect();
    assert_eq!(records["outputs"], json!({"valid": 990, "invalid": invalid, "highest_molarity": 0.096}));
    assert!(cluster.workers.iter().all(|worker| worker.cpu_seconds() > 0.5));

    let chart = run(&["examples/airalogy/chart.yaml", "--file", "readings=examples/airalogy/readings.csv"]);
    cluster.cli(&["artifacts", chart["id"].as_str().unwrap(), "--to", "saved"]).ok();
    assert!(cluster.read("saved/publish/curve.svg").contains("end point: 20 ml"));
    assert_eq!(run(&["examples/airalogy/dilution.yaml"])["outputs"], json!({"dilutions": 3, "volume_ml": 37.5}));
}

#[test]
fn calls_work_as_a_user_other_than_root_and_share_a_runner() {
    let mut cluster = cluster(0);
    cluster.add_worker_under(&WorkerKind::Range.prefix(), &["--slots", "1"]);
    write_package(&cluster);
    let code = "open('/tmp/x', 'w'); result = [os.getuid(), os.stat(f'/proc/{os.getppid()}').st_ino]";
    let call = json!({"path": "p", "call": "assign", "var": "result", "data": {"code": code}});
    let workflow = json!({"nodes": {"a": {"map": [1, 2], "protocol": call, "user": "1000"}}});
    let run = cluster.run(&workflow.to_string(), &[]).ok().json();
    let [first, second] = [0, 1].map(|item| &run["nodes"]["a"]["output"][item]["data"]["assigned_fields"]["result"]);
    assert!(first[0] == 1000 && first == second, "{run}");
}

#[test]
fn no_file_process_or_variable_of_one_call_reaches_the_next() {
    let cluster = cluster(1);
    write_package(&cluster);
    // The runner's start time tells whether it is the same one.
    let look = r#"
import builtins, resource
folders = ["/tmp", "/var/tmp", "/dev/shm", "/dev", "/out", "/etc", "/", ".", "protocol"]
result = {
    "runner": open(f"/proc/{os.getppid()}/stat").read().split()[21],
    "seen": [
        [sorted(os.listdir(folder)) for folder in folders], open("protocol/notes.txt").read(),
        len([name for name in os.listdir("/proc") if name.isdigit()]), os.environ.get("LEFT"), hasattr(builtins, "left"),
        open("/proc/sysvipc/shm").read(), os.listxattr("/tmp"), resource.getrlimit(resource.RLIMIT_NOFILE),
    ],
}"#;
    let mut last = result_of(&cluster, look);
    let usual = r#"
import builtins
builtins.left = os.environ["LEFT"] = "1"
for path in ["/tmp/a", "/var/tmp/a", "/dev/shm/a", "/out/a", "a", "protocol/notes.txt"]: open(path, "w").write("left")
os.mkdir("/tmp/d"); open("/tmp/d/f", "w"); os.chmod("/tmp/d", 0)
subprocess.Popen(["sleep", "600"], start_new_session=True)
try: open(f"/proc/{os.getppid()}/mem", "rb")
except PermissionError: result = "closed""#;
    assert_eq!(result_of(&cluster, usual), "closed");
    assert_eq!(result_of(&cluster, look), last);
    for code in [
        "open('/etc/left', 'w')",
        "open('/dev/left', 'w')",
        "os.setxattr('/tmp', 'user.left', b'1')",
        "import ctypes; assert ctypes.CDLL(None).shmget(7, 64, 0o1600) >= 0",
        "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (50, 50))",
    ] {
        result_of(&cluster, code);
        let next = result_of(&cluster, look);
        assert!(next["seen"] == last["seen"] && next["runner"] != last["runner"], "{code}: {next}\n{last}");
        last = next;
    }
    for options in [["--namespace", "other"], ["--env", "OTHER=1"], ["--allow", "example.test"]] {
        let elsewhere = python(&cluster, look, &options).ok().json();
        assert_ne!(elsewhere["data"]["assigned_fields"]["result"]["runner"], last["runner"], "{options:?}");
    }
}

#[test]
fn a_package_that_loops_eats_memory_forks_or_forges_files_harms_nothing() {
    let cluster = cluster(1);
    write_package(&cluster);
    for (code, options, message) in [
        ("while True: pass", &["--timeout", "1.5"][..], "Execution timed out after 1.5 seconds"),
        ("print('why', file=sys.stderr); os._exit(3)", &[], "Protocol exec failed with return code 3"),
        ("os.kill(os.getppid(), 9); time.sleep(60)", &[], "Protocol exec failed with return code 137"),
        ("result = float('nan')", &[], "Invalid JSON output from protocol executor"),
        ("result = {1}", &[], "TypeError('Object of type set is not JSON serializable')"),
        ("a = bytearray(1 << 30)", &["--memory", "200MiB"], "Protocol exec failed with return code 137"),
        (
            "while os.fork(): pass\ntime.sleep(600)",
            &[],
            "ValueError('Assigner function execute fail, error: [Errno 11]",
        ),
    ] {
        let result = python(&cluster, code, options).exits(1, &[]).json();
        assert!(result["message"].as_str().unwrap().starts_with(message), "{code}: {result}");
        assert!(!code.contains("why") || result["output"] == "why");
        assert_eq!(result_of(&cluster, "result = 1 + 1"), 2);
    }

    cluster.write("in.csv", "a,b");
    cluster.write(
        "bridge.json",
        r#"{"inputs": [{"id": "../x y", "path": "in.csv"}, {"id": ""}], "outputDir": "../home/got"}"#,
    );
    let forge = r#"
import json, airalogy
files = airalogy.Airalogy(base_url="unused", api_key="unused")
files.upload_file_bytes("copy.csv", files.download_file_bytes("../x y") * 2)
os.symlink("/etc/passwd", "/out/link.bin")
for name, id in [("up", "../escaped"), ("root", "/etc/passwd"), ("link", "link")]: json.dump({"id": id}, open(f"/out/{name}.json", "w"))
raise KeyError("late")"#;
    let result = python(&cluster, forge, &["--file-bridge", "bridge.json"]).exits(1, &[]).json();
    let [file] = &result["files"].as_array().unwrap()[..] else { panic!("{result}") };
    assert_eq!(json!([file["name"], file["content_type"], file["size"]]), json!(["copy.csv", "text/csv", 6]));
    assert_eq!(cluster.read(file["path"].as_str().unwrap()), "a,ba,b");
    assert_eq!(cluster.path("home/got").read_dir().unwrap().count(), 2);
    cluster.write("bridge.json", r#"{"inputs": [{"id": "x", "path": "p"}]}"#);
    python(&cluster, "", &["--file-bridge", "bridge.json"]).exits(2, &["fileBridge input must be a file: p"]);
}

#[test]
fn quirks_that_break_working_code_are_mended_and_secrets_stay_out_of_the_debug_log() {
    let mut place = Place::new();
    place.build_image("airalogy");
    write_package(&place);
    place.set("KEY", "open-sesame");
    let code = format!(
        "import datetime as d, decimal\n# {}\nprint('said', os.environ['KEY']); os.system('echo child')\n\
         result = [d.date(2026, 1, 2), d.timedelta(seconds=90), decimal.Decimal('1.10'), os.environ['PLAIN']]",
        "x".repeat(300_000)
    );
    let options = ["--secret", "KEY", "--env", "PLAIN=${{ 1 }}", "--debug"];
    let result = python(&place, &code, &options).ok().json();
    assert_eq!(result["data"]["assigned_fields"]["result"], json!(["2026-01-02", "PT1M30S", "1.10", "${{ 1 }}"]));
    let log = place.read("protocol_debug.log");
    assert!(
        ["arguments: ", "said ***\nchild\n", "result: "].iter().all(|part| log.contains(part))
            && !log.contains("sesame")
    );
}

#[test]
fn a_broken_package_gives_the_result_object_of_its_first_fault() {
    let cluster = cluster(1);
    cluster.cli(&["protocol", "parse", "p"]).exits(2, &["protocol_path must be a directory: p"]);
    cluster.write("p/.env", "A=1\n");
    cluster.cli(&["protocol", "parse", "p"]).exits(2, &["protocol.aimd not found in protocol_path: p"]);
    let inline =
        "{{var|n: int}}\n```assigner\nfrom airalogy.assigner import *\n@assigner(['m'], ['n'])\ndef f(d): pass\n```";
    for (file, content, message) in [
        ("protocol.aimd", "{{var|a}} {{var|a}}", "ValueError('protocol.toml file not found in package')"),
        ("protocol.toml", "x", "ValueError(\"Error parsing protocol.aimd: "),
        ("protocol.aimd", inline, "ValueError(\"Error parsing protocol.toml: "),
        ("protocol.toml", "[airalogy_protocol]\nid = 1", "ValueError('Invalid protocol.toml, error: name not found in"),
        ("protocol.toml", TOML, "ValueError('Assigner field m not defined in protocol.aimd file')"),
        (
            "model.py",
            "def (",
            "ImportError('Protocol module `model` has syntax error: invalid syntax (model.py, line 1)",
        ),
        (
            "model.py",
            "import util",
            "ImportError(\"Import protocol module `model` fail, error: No module named 'util'\")",
        ),
    ] {
        cluster.write(&format!("p/{file}"), content);
        let result = cluster.cli(&["protocol", "parse", "p"]).exits(1, &[]).json();
        assert!(
            result["message"].as_str().unwrap().replace('"', "'").starts_with(&message.replace('"', "'")),
            "{result}"
        );
    }
    cluster.write("p/model.py", "");
    cluster.write("p/protocol.aimd", "\u{feff}{{var|n: int}}\r\n");
    let data = cluster.cli(&["protocol", "parse", "p"]).ok().json()["data"].take();
    assert_eq!(
        json!([data["env_vars"], data["aimd"], data["assigner_graph"]]),
        json!(["A=1\n", "{{var|n: int}}\n", null])
    );

    // Only the package's own node sees its `.env`, and a call that fails is a node that fails.
    let run = cluster.run(
        "nodes: {a: {protocol: {path: p, call: assign, var: n}}, b: {shell: 'ls -A /src/p', capture: lines},
                 c: {protocol: {path: p, call: parse}}, d: {protocol: {path: /in/none, call: parse}}}",
        &[],
    );
    let nodes = run.exits(1, &[]).json()["nodes"].take();
    assert_eq!(
        nodes["a"]["error"],
        json!({"code": "airalogy", "message": "ValueError('Protocol Package does not have assigner')"})
    );
    assert_eq!(nodes["b"]["output"], json!(["model.py", "protocol.aimd", "protocol.toml"]));
    assert_eq!(
        json!([nodes["c"]["output"]["data"]["env_vars"], nodes["d"]["error"]["code"]]),
        json!(["A=1\n", "input"])
    );
    let without = cluster.cli(&["protocol", "parse", "p", "--image", "base"]).exits(1, &[]).json();
    assert!(without["message"].as_str().unwrap().starts_with("Sandbox error: the program \"python3\""), "{without}");
}

#[test]
fn the_rust_client_imports_and_migrates_records() {
    let cluster = cluster(1);
    write_package(&cluster);
    let transform = "import os\ndef up(data): return {**data, 'env': os.environ.get('A')}";
    cluster.write("p/up.py", transform);
    cluster.write("p/rows.csv", "\u{feff}code,result,n\r\na,b,1\r\nc,d,-1\r\n");
    let image = cluster.cli(&["image", "push", "airalogy", "--json"]).ok().json()["digest"].take();
    block_on(async {
        let package = Package::upload(&cluster.client(), &cluster.path("project/p"), image.as_str().unwrap()).await;
        let (package, mut options) = (package.unwrap(), Options::default());
        options.env.insert("A".to_owned(), "1".to_owned());
        let import = async |name| {
            package.call(Call::ImportRecords { arguments: json!({"input_filename": name}) }, &options).await
        };
        let imported = import("rows.csv").await.unwrap()["data"].take();
        assert_eq!(
            json!([imported["records"][0]["data"]["var"]["n"], imported["errors"][0]["column"]]),
            json!([1, "n"])
        );
        let outside = "ValueError('input_filename must point inside the protocol package')";
        assert_eq!(import("../x.csv").await.unwrap()["message"], outside);

        let migrate = async |hash: &str| {
            let manifest = json!({
                "version": "airalogy.migration.v1", "from": "1.0.0", "to": "2.0.0",
                "operations": [{"op": "rename", "from": "var.old", "to": "var.new"}],
                "transform": {"entrypoint": "up.py:up", "code_hash": hash},
            });
            package.call(Call::Migrate { data: json!({"var": {"old": 1}}), manifest }, &options).await.unwrap()
        };
        let migrated = migrate(&digest_of(transform.as_bytes()).digest["sha256:".len()..]).await;
        assert_eq!(migrated["data"]["data"], json!({"var": {"new": 1}, "env": null}), "{migrated}");
        let refused = migrate(&"0".repeat(64)).await;
        assert_eq!(refused["message"], "ValueError('migration transform code_hash does not match source')");
    });
}
