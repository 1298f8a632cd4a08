//! Damage to the store or a blob is noticed; what a crash or a full disk leaves is no damage.

use std::fs;
use std::path::{Path, PathBuf};

use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, Place, Store, USER, eventually, tool};
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::Signal;
use serde_json::json;

use crate::{block_on, outputs};

const SEEDS: u64 = 240;
const HOW_TO_RESTORE: &str = "droveway restore";

fn stop(cluster: &mut Cluster) {
    cluster.coordinator.signal(Signal::TERM);
    assert_eq!(cluster.coordinator.exit_code(), Some(0));
}

fn copy(cluster: &Cluster, from: &str, to: &str) {
    tool(&cluster.path(""), &["sh", "-ec", "rm -rf $1; cp -a $0 $1", from, to]);
}

/// Returns whether it serves; if not, it has refused as it should.
fn start(cluster: &mut Cluster) -> bool {
    cluster.coordinator.restart();
    let coordinator = &mut cluster.coordinator;
    eventually("it serves or ends", || coordinator.has_ended() || coordinator.output().contains("listening"));
    if !coordinator.has_ended() {
        return true;
    }
    let said = coordinator.output();
    assert!(
        coordinator.exit_code() == Some(3) && said.contains(HOW_TO_RESTORE) && !said.contains("panicked"),
        "{said}"
    );
    false
}

fn files_beneath(folder: &Path) -> Vec<PathBuf> {
    let listed = tool(folder, &["sh", "-c", "find . -type f -size +0 | sort"]);
    listed.lines().map(|path| folder.join(path)).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut content = fs::read(path).unwrap();
    change(&mut content);
    fs::write(path, content).unwrap();
}

/// Returns what it did.
fn damage(data: &Path, rng: &mut Rng) -> String {
    let candidates = match rng.u8(..10) {
        0..5 => vec![data.join("store/db")],
        5..7 => [files_beneath(&data.join("store")), vec![data.join("store.commit")]].concat(),
        _ => files_beneath(&data.join("blobs")),
    };
    let file = rng.choice(candidates).unwrap();
    // Most of the store's file is padding.
    let used: Vec<_> =
        fs::read(&file).unwrap().iter().zip(0..).filter(|(byte, _)| **byte != 0).map(|(_, at)| at).collect();
    let at: usize = rng.choice(used).unwrap();
    let kind = rng.choice(["flip", "flip", "flip", "flip", "cut", "cut", "remove"]).unwrap();
    match kind {
        "flip" => edit(&file, |content| content[at] ^= 1 << rng.u8(..8)),
        "cut" => edit(&file, |content| content.truncate(at)),
        _ => fs::remove_file(&file).unwrap(),
    }
    format!("{kind} {} at {at}", file.display())
}

fn submit_many(cluster: &Cluster, count: u32) {
    block_on(async {
        let (client, workflow) =
            (cluster.client(), Workflow::from_text("inputs: {n: {}}\nnodes: {a: {value: '${{ inputs.n }}'}}"));
        let rows = stream::iter(0..count).map(|n| json!({"n": n}));
        for answer in client.batch(&workflow, rows).try_collect::<Vec<_>>().await.unwrap() {
            client.wait(&answer.id).await.unwrap();
        }
    });
}

/// Fills the store over two starts, so that it has a snapshot. Returns the commands that read it all.
fn fill(cluster: &mut Cluster) -> Vec<String> {
    submit_many(cluster, 60);
    cluster.restart_coordinator();
    cluster.cli_with(&[], "a kept secret", &["secret", "set", "KEY"]).ok();
    cluster.cli(&["token", "create", "reader", "--role", "read"]).ok();
    let rich = cluster.submit("nodes: {a: {shell: 'seq 20000 | tee /out/numbers', capture: text}}");
    cluster.wait(&rich);
    let waiting = cluster.submit("nodes: {gate: {approval: {payload: '${{ range(9000) }}'}}}");
    cluster.until(&waiting, "gate", "waiting");
    cluster.workers[0].kill();
    let whole =
        ["list --json --limit 100", "secret list", "token list", "audit --limit 1000", "artifacts RICH --to saved"];
    let of_runs = ["get RICH --json", "events RICH --json", "logs RICH a", "get WAITING --json"];
    whole.into_iter().chain(of_runs).map(|line| line.replace("RICH", &rich).replace("WAITING", &waiting)).collect()
}

#[test]
fn after_any_damage_all_is_there_or_it_is_refused_with_how_to_restore() {
    let mut cluster = Cluster::on_sled(1, &[]);
    let commands = fill(&mut cluster);
    let read = |cluster: &Cluster, line: &str| {
        let _ = fs::remove_dir_all(cluster.path("project/saved"));
        let mut ran = cluster.cli(&line.split(' ').collect::<Vec<_>>());
        ran.stdout += &fs::read_to_string(cluster.path("project/saved/a/numbers")).unwrap_or_default();
        ran
    };
    let sound: Vec<_> = commands.iter().map(|line| read(&cluster, line).ok().stdout).collect();
    stop(&mut cluster);
    copy(&cluster, "coordinator", "sound");

    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed: u64| seed..seed + 1).unwrap());
    let (mut refused_starts, mut refused_reads) = (0, 0);
    for seed in seeds.clone() {
        cluster.coordinator.kill();
        copy(&cluster, "sound", "coordinator");
        println!("SEED={seed}: {}", damage(&cluster.path("coordinator"), &mut Rng::with_seed(seed)));
        if !start(&mut cluster) {
            refused_starts += 1;
            continue;
        }
        let mut is_refused = false;
        for (line, sound) in commands.iter().zip(&sound) {
            let ran = read(&cluster, line);
            if ran.code != 0 || ran.stdout != *sound {
                ran.exits(3, &[HOW_TO_RESTORE]);
                is_refused = true;
            }
        }
        refused_reads += u32::from(is_refused);
        assert!(!cluster.coordinator.output().contains("panicked"));
    }
    println!("of {} damages, {refused_starts} stopped the start and {refused_reads} a read", seeds.clone().count());
    assert!(seeds.count() == 1 || (refused_starts > 20 && refused_reads > 10));
}

#[test]
fn a_store_that_has_lost_its_tail_says_what_is_missing() {
    let mut cluster = Cluster::on_sled(0, &[]);
    submit_many(&cluster, 2020);
    stop(&mut cluster);
    copy(&cluster, "coordinator", "sound");
    let used = |content: &[u8]| content.iter().rposition(|byte| *byte != 0).unwrap();
    let mut is_refused_after = |change: &dyn Fn(&mut Vec<u8>)| {
        cluster.coordinator.kill();
        copy(&cluster, "sound", "coordinator");
        edit(&cluster.path("coordinator/store/db"), change);
        let starts_whole = |cluster: &mut Cluster| {
            let has_started = start(cluster);
            if has_started {
                assert_eq!(cluster.cli(&["list", "--json", "--limit", "3000"]).ok().json_lines().len(), 2020);
            }
            has_started
        };
        if starts_whole(&mut cluster) {
            return false;
        }
        assert!(cluster.coordinator.output().contains("missing"), "{}", cluster.coordinator.output());
        // sled changes its files as it opens them, and a second try must not take what is left for the whole.
        starts_whole(&mut cluster);
        true
    };
    // A place may hold only what has been written anew since.
    let flip = |content: &mut Vec<u8>, part: usize| {
        let at = used(content) / 48 * part;
        content[at] ^= 1;
    };
    assert!((1..48).map(|step| step * 11 % 48).any(|part| is_refused_after(&|content| flip(content, part))));
    assert!((1..10).rev().any(|tenths| is_refused_after(&|content| content.truncate(used(content) / 10 * tenths))));
    fs::remove_dir_all(cluster.path("coordinator/store")).unwrap();
    assert!(!start(&mut cluster));
}

#[test]
fn a_damaged_blob_fails_its_run_and_a_backup_until_a_new_upload_heals_it() {
    let mut cluster = Cluster::on_sled(1, &[]);
    let workflow = "inputs: {pay: {}, notes: {}}\nnodes: {gate: {approval: {}}, a: {needs: gate, echo: '${{ inputs.pay + 1000 }}'}}";
    cluster.write("w.yaml", workflow);
    cluster.write("inputs.json", json!({"pay": 1000, "notes": "n".repeat(100_000)}).to_string());
    let submit =
        |cluster: &Cluster| cluster.cli(&["submit", "w.yaml", "--inputs", "inputs.json"]).ok().stdout.trim().to_owned();
    for (text, spoiled) in [("\"pay\":1000", "\"pay\":9000"), ("+ 1000", "+ 9000")] {
        let id = submit(&cluster);
        cluster.until(&id, "gate", "waiting");
        cluster.cli(&["backup", "../backup"]).ok();
        let backup = fs::read(cluster.path("backup")).unwrap();
        let blob = PathBuf::from(crate::files_that_hold(&cluster.path("coordinator/blobs"), text).trim());
        edit(&blob, |content| {
            let at = content.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
            content[at..at + text.len()].copy_from_slice(spoiled.as_bytes());
        });
        cluster.cli(&["backup", "../backup"]).exits(3, &[blob.file_name().unwrap().to_str().unwrap(), "damaged"]);
        assert!(fs::read(cluster.path("backup")).unwrap() == backup);

        cluster.restart_coordinator();
        cluster.cli(&["approve", &id, "gate"]);
        cluster.cli(&["wait", &id]).exits(3, &["damaged", HOW_TO_RESTORE]);
        cluster.cli(&["cancel", &submit(&cluster)]).ok();
        cluster.cli(&["resume", &id, "--detach"]).ok();
        eventually("it goes on", || {
            cluster.cli(&["approve", &id, "gate"]);
            cluster.get(&id)["status"] != "running"
        });
        assert_eq!(outputs(&cluster.get(&id))["a"], 2000);
    }
}

#[test]
fn what_a_crash_or_a_full_disk_leaves_is_never_refused() {
    let place = Place::empty();
    let mount = format!("mkdir coordinator; mount -t tmpfs -o size=64m,uid={USER},mode=700 none coordinator");
    tool(&place.path(""), &["sh", "-ec", &mount]);
    let (mut cluster, mut rng) = (Cluster::on(Store::Sled, place, &[]), Rng::with_seed(1));
    let _mounted = crate::Mounted(cluster.path("coordinator"));
    let mut acknowledged = Vec::new();
    for round in 0..24 {
        let is_full = round % 2 == 1;
        if is_full {
            let fill = format!("cat /dev/zero > filler 2> /dev/null || truncate -s -{}K filler", rng.u32(..200));
            tool(&cluster.path("coordinator"), &["sh", "-ec", &fill]);
        }
        let workflow = Workflow::from_text("inputs: {n: {}}\nnodes: {a: {value: '${{ inputs.n }}'}}");
        block_on(async {
            let client = cluster.client().with_patience(std::time::Duration::ZERO);
            let submit = async {
                while let Ok(id) = client.submit(&workflow, &json!({"n": "n".repeat(2000)})).await {
                    acknowledged.push(id);
                }
            };
            let span = std::time::Duration::from_millis(if is_full { 3000 } else { rng.u64(..200) });
            let _ = tokio::time::timeout(span, submit).await;
            cluster.coordinator.kill();
        });
        if is_full {
            // A start on the full disk may fail, but not for damage.
            cluster.coordinator.restart();
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..500)));
            assert!(!cluster.coordinator.output().contains("damaged"), "{}", cluster.coordinator.output());
            cluster.coordinator.kill();
            fs::remove_file(cluster.path("coordinator/filler")).unwrap();
        }
        cluster.restart_coordinator();
    }
    let listed = cluster.cli(&["list", "--limit", "100000"]).ok().stdout;
    assert!(acknowledged.len() > 24 && acknowledged.iter().all(|id| listed.contains(id)));
}

#[test]
fn a_damaged_blob_stops_neither_the_cache_nor_retention() {
    let mut cluster = Cluster::on_sled(1, &["--retain", "5s"]);
    let spoil = |cluster: &Cluster, text: &str| {
        let blob = crate::files_that_hold(&cluster.path("coordinator/blobs"), text);
        edit(blob.trim().as_ref(), |content| content[20] ^= 1);
    };
    let workflow = r#"
nodes:
  a:
    shell: printf '"%s"' "$(printf 'made%.0s' $(seq 20000))" > "$DROVEWAY_OUTPUT"
    cache: {ttl: 1h}"#;
    cluster.run(workflow, &[]).ok();
    spoil(&cluster, "mademade");
    cluster.run(workflow, &[]).exits(3, &["damaged"]);
    assert_eq!(outputs(&cluster.run(workflow, &[]).ok().json())["a"], "made".repeat(20_000));

    cluster.write("w.yaml", "name: registered\nnodes: {a: {value: 1}}");
    cluster.cli(&["register", "w.yaml"]).ok();
    spoil(&cluster, "name: registered");
    cluster.restart_coordinator();
    cluster.run("nodes: {passing: {value: 1}}", &[]).ok();
    let blobs = cluster.path("coordinator/blobs");
    let is_held =
        || std::process::Command::new("grep").arg("-rqs").arg("passing").arg(&blobs).status().unwrap().success();
    assert!(is_held());
    eventually("its workflow is swept", || !is_held());
}
