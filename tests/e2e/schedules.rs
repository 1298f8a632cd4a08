use std::time::Duration;

use droveway_tests::{Cluster, eventually};

/// The seconds for which a schedule's runs were made, oldest first.
fn times(cluster: &Cluster, name: &str) -> Vec<i64> {
    let runs =
        cluster.cli(&["list", "--json", "--limit", "1000", "--label", &format!("schedule={name}")]).ok().json_lines();
    let time = |run: &serde_json::Value| {
        cluster.wait(run["id"].as_str().unwrap())["nodes"]["at"]["output"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    runs.iter().rev().map(|run| time(run).as_second()).collect()
}

fn count(cluster: &Cluster, name: &str, filter: &[&str]) -> usize {
    cluster.cli(&[&["list", "--json", "--label", &format!("schedule={name}")], filter].concat()).ok().json_lines().len()
}

fn apply(cluster: &Cluster, name: &str, options: &str, node: &str) {
    cluster.write(
        "w.yaml",
        format!("name: {name}\nschedule: {{cron: '* * * * * *', {options}}}\nnodes: {{at: {{{node}}}}}"),
    );
    cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
}

#[test]
fn each_time_fires_once_across_a_restart_and_missed_ones_as_asked() {
    let mut cluster = Cluster::alone(0, &[]);
    let names = ["all", "latest", "none"];
    for name in names {
        apply(&cluster, name, &format!("overlap: allow, catch_up: {name}"), "value: '${{ run.scheduled_at }}'");
    }
    eventually("each has fired", || count(&cluster, "none", &[]) > 0);
    cluster.coordinator.kill();
    std::thread::sleep(Duration::from_secs(4));
    cluster.restart_coordinator();
    let before = count(&cluster, "none", &[]);
    eventually("each has fired again", || count(&cluster, "none", &[]) > before);
    names.iter().for_each(|name| drop(cluster.cli(&["schedule", "pause", name]).ok()));

    let [all, latest, none] = names.map(|name| times(&cluster, name));
    let gaps =
        |times: &[i64]| times.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap != 1).collect::<Vec<_>>();
    assert!(gaps(&all).is_empty(), "{all:?}");
    assert!(matches!((&gaps(&latest)[..], &gaps(&none)[..]), ([(3..)], [(4..)])), "{latest:?} {none:?}");

    cluster.restart_coordinator();
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(times(&cluster, "all"), all, "it stays paused");
    cluster.cli(&["schedule", "pause", "all", "--undo"]).ok();
    eventually("it fires again", || count(&cluster, "all", &[]) > all.len());
    assert_eq!(gaps(&times(&cluster, "all")).len(), 1, "what passed during the pause is not caught up");
    cluster.cli(&["schedule", "rm", "all"]).ok();
    assert_eq!(cluster.cli(&["schedule", "list", "--json"]).ok().json_lines().len(), 2);
    cluster.cli(&["schedule", "rm", "all"]).exits(2, &["no schedule"]);
}

#[test]
fn a_time_that_comes_during_a_run_is_skipped_queued_allowed_or_cancels_it() {
    let cluster = Cluster::start(0, &[]);
    for name in ["skip", "queue", "allow", "cancel"] {
        apply(&cluster, name, &format!("overlap: {name}"), "approval: {payload: '${{ run.scheduled_at }}'}");
    }
    eventually("some times have come", || count(&cluster, "cancel", &["--status", "cancelled"]) >= 3);
    assert!(
        count(&cluster, "allow", &["--status", "running"]) >= 3
            && count(&cluster, "cancel", &["--status", "running"]) <= 1
    );
    let step = |name: &str| {
        let newest = || {
            cluster.cli(&["list", "--json", "--label", &format!("schedule={name}")]).ok().json_lines()[0]["id"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let time = |id: &str| {
            cluster.until(id, "at", "waiting")["approval"]["payload"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_second()
        };
        assert_eq!(count(&cluster, name, &[]), 1);
        let first = time(&newest());
        cluster.cli(&["approve", &newest(), "at"]).ok();
        eventually("the next has come", || count(&cluster, name, &[]) == 2);
        time(&newest()) - first
    };
    assert!(step("queue") == 1 && step("skip") > 2);
}

#[test]
fn a_bad_cron_line_or_zone_is_refused_when_applied() {
    let cluster = Cluster::start(0, &[]);
    let cases = [
        ("schedule: {cron: '61 * * * *'}", "w.yaml:1:18: `61 * * * *` is not a cron line"),
        ("schedule: {cron: '0 0 30 2 *'}", "no day matches it"),
        ("schedule: {cron: '0 0 * * *', timezone: Europe/Pariss}", "did you mean `Europe/Paris`?"),
        ("schedule: {cron: '0 0 * * *'}\ninputs: {day: {}}", "the input `day` is required"),
        ("name: plain", "has no `schedule`"),
    ];
    for (head, cause) in cases {
        cluster.write("w.yaml", format!("{head}\nnodes: {{a: {{value: 1}}}}"));
        cluster.cli(&["schedule", "apply", "w.yaml"]).exits(2, &[cause]);
    }
    assert_eq!(cluster.cli(&["schedule", "list", "--json"]).ok().stdout, "");
}

const TWICE_DAILY: &str = r#"
name: daily
schedule: {cron: ["30 2 * * *", "0 12 * * *"], timezone: Europe/Paris, inputs: {site: a}}
inputs: {site: {}}
nodes: {at: {value: "${{ run.name }} ${{ inputs.site }} ${{ run.scheduled_at }}"}}
outputs: {at: "${{ nodes.at.output }}"}
"#;

#[test]
fn a_schedule_is_run_now_and_backfilled_over_all_its_lines() {
    let cluster = Cluster::start(0, &[]);
    cluster.write("w.yaml", TWICE_DAILY);
    cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
    cluster.cli(&["schedule", "pause", "daily"]).ok();
    let now = cluster.wait(cluster.cli(&["schedule", "run", "daily"]).ok().stdout.trim());
    assert!(now["labels"]["schedule"] == "daily" && now["outputs"]["at"].as_str().unwrap().starts_with("daily a 2"));

    let backfill = |from, to| cluster.cli(&["schedule", "backfill", "daily", "--from", from, "--to", to, "--key", "k"]);
    backfill("2000-01-01", "2020-01-01").exits(2, &["over 10000 times"]);
    backfill("2025-03-30", "2025-03-29").exits(2, &["before it begins"]);
    backfill("2025-03-29T03:00", "2025-03-29T04:00").exits(2, &["has no time"]);
    backfill("March", "2025-03-29").exits(2, &["`from` is \"March\""]);
    assert_eq!(count(&cluster, "daily", &[]), 1);
    // The clocks there skip 02:30 on the 30th.
    let [batch, again] = [(); 2].map(|()| backfill("2025-03-29", "2025-03-30").exits(0, &["4 runs"]).stdout);
    cluster.cli(&["batch", "wait", batch.trim()]).ok();
    let rows = cluster.cli(&["batch", "export", batch.trim()]).ok().json_lines();
    let wanted = ["29T01:30", "29T11:00", "30T01:00", "30T10:00"].map(|time| format!("daily a 2025-03-{time}:00Z"));
    assert_eq!(rows.iter().map(|row| row["outputs"]["at"].as_str().unwrap()).collect::<Vec<_>>(), wanted);
    assert_eq!((again, count(&cluster, "daily", &[])), (batch, 5));
}

#[test]
fn a_backfill_keeps_its_runs_apart_unless_they_may_overlap() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.write("w.yaml", "{name: daily, schedule: {cron: '0 0 * * *'}, nodes: {gate: {approval: {}}}}");
    cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
    let period = ["schedule", "backfill", "daily", "--from", "2025-01-01", "--to", "2025-01-03"];
    let batch = cluster.cli(&period).ok().stdout;
    let rows = cluster.cli(&["batch", "export", batch.trim()]).ok().json_lines();
    let ids: Vec<_> = rows.iter().map(|row| row["id"].as_str().unwrap()).collect();
    for (index, id) in ids.iter().enumerate() {
        cluster.until(id, "gate", "waiting");
        if index == 1 {
            cluster.restart_coordinator();
        }
        assert!(ids[index + 1..].iter().all(|later| cluster.get(later)["nodes"]["gate"]["status"] == "pending"));
        cluster.cli(&["approve", id, "gate"]).ok();
    }
    let batch = cluster.cli(&[&period[..], &["--parallel", "3"]].concat()).ok().stdout;
    let rows = cluster.cli(&["batch", "export", batch.trim()]).ok().json_lines();
    cluster.until(rows[2]["id"].as_str().unwrap(), "gate", "waiting");
}

#[test]
fn a_time_that_two_lines_share_fires_once() {
    let cluster = Cluster::start(0, &[]);
    let schedule = "{cron: ['*/2 * * * * *', '1-59/2 * * * * *', '*/3 * * * * *'], overlap: allow}";
    cluster.write(
        "w.yaml",
        format!("{{name: all, schedule: {schedule}, nodes: {{at: {{value: '${{{{ run.scheduled_at }}}}'}}}}}}"),
    );
    cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
    eventually("it has fired", || count(&cluster, "all", &[]) >= 4);
    cluster.cli(&["schedule", "pause", "all"]).ok();
    let times = times(&cluster, "all");
    assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 1), "{times:?}");
}
