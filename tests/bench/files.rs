//! What it costs to hand files to the next step, beside plain tools on the same files. The two take turns.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use droveway_proto::Hasher;
use droveway_tests::{Cluster, tool};
use serde_json::json;

use crate::{ROUNDS, cluster, median, seconds};

struct Files {
    workload: &'static str,
    name: &'static str,
    /// Scripts for the folder that holds them.
    make: &'static str,
    check: &'static str,
    /// What is done to the folder `from` in this one.
    peer: fn(&Path),
}

const LARGE: Files = Files {
    workload: "large-file",
    name: "2 GB; a copy, a SHA-256 and a sync",
    make: "dd if=/dev/zero of=large bs=1000000 count=2000 2> /dev/null; echo end >> large",
    check: "test $(stat -c %s large) = 2000000004; test $(tail -c 4 large) = end",
    peer: |folder| {
        tool(folder, &["cp", "--reflink=never", "from/large", "copy"]);
        let mut file = BufReader::with_capacity(256 << 10, File::open(folder.join("from/large")).unwrap());
        io::copy(&mut file, &mut Hasher::default()).unwrap();
        tool(folder, &["sync", "copy"]);
    },
};

const MANY: Files = Files {
    workload: "many-files",
    name: "100,000 small files; tar c | tar x",
    make: "for d in $(seq 100); do mkdir $d; for f in $(seq 1000); do echo $f > $d/$f; done; done",
    check: "test $(find . -type f | wc -l) = 100000; test $(cat 100/1000) = 1000",
    peer: |folder| drop(tool(folder, &["sh", "-ec", "mkdir to; tar -C from -c . | tar -C to -x"])),
};

/// From the end of one step's script to the start of the next one's.
fn seconds_between_steps(cluster: &Cluster, files: &Files) -> f64 {
    let now = "read now idle < /proc/uptime; echo $now";
    let nodes = json!({
        "make": {"shell": format!("cd /out; {}; {now}", files.make), "capture": "json"},
        "use": {"needs": "make", "shell": format!("{now}; cd /in/make; {}", files.check), "capture": "json"},
    });
    let run = cluster.run(&json!({"nodes": nodes}).to_string(), &[]).ok().json();
    let at = |node: &str| run["nodes"][node]["output"].as_f64().unwrap();
    at("use") - at("make")
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    for files in [LARGE, MANY].into_iter().filter(|files| wanted(files.workload)) {
        println!("\n{:44}{:>14}{:>14}{:>8}", "Files to the next step", "Droveway", "peer", "cost");
        let (mut droveway, mut peer) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            // A new cluster has none of the files yet.
            let cluster = cluster();
            droveway.push(seconds_between_steps(&cluster, &files));
            let folder = cluster.path("project");
            tool(&folder, &["sh", "-ec", &format!("sync -f .; mkdir from; cd from; {}", files.make)]);
            peer.push(seconds(async { (files.peer)(&folder) }).await);
        }
        let (droveway, peer) = (median(droveway), median(peer));
        println!("{:44}{droveway:>12.2} s{peer:>12.2} s{:>7.2}x", files.name, droveway / peer);
    }
}
