//! A coordinator, three NATS servers and three workers, each on a host of its own, and what can be done to them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use droveway_tests::{Cluster, Daemon, Hosts, Place, USER, children_of, tool, words};
use rustix::process::Signal;

use crate::Mounted;

/// Parts are numbered as their hosts.
pub const COORDINATOR: usize = 0;
pub const NATS: [usize; 3] = [1, 2, 3];
pub const WORKERS: [usize; 3] = [4, 5, 6];
pub const PARTS: usize = 7;

#[derive(Clone, Debug)]
pub enum Fault {
    Kill(usize),
    Terminate(usize),
    Freeze(usize),
    /// The processes through which a worker starts its containers.
    KillLaunchers(usize),
    Cut(usize, Vec<usize>),
    Wipe(Vec<usize>),
    FillDisk(usize),
}

impl Fault {
    pub fn each_kind(rng: &mut fastrand::Rng) -> Vec<Self> {
        let (nats, worker) =
            (|rng: &mut fastrand::Rng| NATS[rng.usize(..3)], |rng: &mut fastrand::Rng| WORKERS[rng.usize(..3)]);
        let mut faults = vec![
            Self::KillLaunchers(worker(rng)),
            Self::Terminate([COORDINATOR, nats(rng), worker(rng)][rng.usize(..3)]),
            Self::Cut(worker(rng), NATS.into()),
            Self::Cut(worker(rng), vec![COORDINATOR]),
            Self::Cut(COORDINATOR, NATS.into()),
            Self::Wipe(vec![nats(rng)]),
            Self::Wipe(NATS.into()),
            Self::FillDisk(COORDINATOR),
            Self::FillDisk(WORKERS[0]),
        ];
        for kind in [Self::Kill, Self::Freeze] {
            faults.extend([COORDINATOR, nats(rng), worker(rng)].map(kind));
        }
        rng.shuffle(&mut faults);
        faults
    }

    /// Whether it keeps a worker and the coordinator from hearing each other, and kills neither.
    pub fn silences_a_lease(&self) -> bool {
        match self {
            Self::Freeze(part) => !NATS.contains(part),
            Self::Cut(_, others) => others == &[COORDINATOR],
            _ => false,
        }
    }

    /// Two faults at a time never share one.
    pub fn parts(&self) -> Vec<usize> {
        match self {
            Self::Wipe(parts) => parts.clone(),
            Self::Kill(part) | Self::Terminate(part) | Self::Freeze(part) => vec![*part],
            Self::KillLaunchers(part) | Self::Cut(part, _) | Self::FillDisk(part) => vec![*part],
        }
    }
}

/// A small ext4 file system.
fn mount_disk(place: &Place, name: &str) -> Mounted {
    let script = format!("mkdir $0; mkfs.ext4 -q -m 0 -E root_owner={USER}:{USER} $0.img 2G; mount -o loop $0.img $0");
    tool(&place.path(""), &["sh", "-ec", &script, name]);
    Mounted(place.path(name))
}

pub struct World<'a> {
    disks: [Mounted; 2],
    more_nats: Vec<Daemon>,
    pub cluster: Cluster,
    hosts: &'a Hosts,
}

impl<'a> World<'a> {
    /// Call it within the first host.
    pub fn start(hosts: &'a Hosts, place: Place) -> Self {
        let disks = ["coordinator", "worker-0"].map(|name| mount_disk(&place, name));
        let urls = |port| NATS.map(|host| format!("nats://{}:{port}", Hosts::address(host))).join(",");
        let mut servers = Vec::from(NATS.map(|host| {
            let (address, routes) = (Hosts::address(host), urls(6222));
            let line = format!(
                "nats-server --jetstream --name n{host} --addr {address} --store_dir ../nats-{host} \
                 --cluster_name chaos --cluster nats://{address}:6222 --routes {routes}"
            );
            place.daemon("nats", &[hosts.enter(host, USER), words(&line.split(' ').collect::<Vec<_>>())].concat())
        }));
        servers.iter_mut().for_each(|server| server.until_it_says("Server is ready"));
        let nats = (servers.remove(0), urls(4222));
        let mut cluster = Cluster::beside(place, &Hosts::address(COORDINATOR), nats, &["--insecure", "--lease", "3s"]);
        for host in WORKERS {
            cluster.add_worker_under(&hosts.enter(host, USER), &["--slots", "4", "--grace", "1s"]);
        }
        Self { disks, more_nats: servers, cluster, hosts }
    }

    pub fn part(&mut self, part: usize) -> &mut Daemon {
        match part {
            COORDINATOR => &mut self.cluster.coordinator,
            1 => &mut self.cluster.nats,
            2 | 3 => &mut self.more_nats[part - 2],
            _ => &mut self.cluster.workers[part - WORKERS[0]],
        }
    }

    fn filler(&self, part: usize) -> PathBuf {
        self.disks[usize::from(part != COORDINATOR)].0.join("filler")
    }

    pub fn strike(&mut self, fault: &Fault) {
        match fault {
            Fault::Kill(part) => self.part(*part).kill(),
            Fault::Terminate(part) => self.part(*part).signal(Signal::TERM),
            Fault::Freeze(part) => self.part(*part).signal(Signal::STOP),
            Fault::KillLaunchers(part) => {
                // While the worker is stopped it reaps no child, so these ids stay its children's.
                let worker = self.part(*part);
                worker.signal(Signal::STOP);
                for child in children_of(worker.pid()) {
                    let _ = rustix::process::kill_process(child, Signal::KILL);
                }
                worker.signal(Signal::CONT);
            }
            Fault::Cut(one, others) => others.iter().for_each(|other| self.hosts.cut(*one, *other)),
            Fault::Wipe(parts) => parts.iter().for_each(|part| {
                self.part(*part).kill();
                let _ = fs::remove_dir_all(self.cluster.path(&format!("nats-{part}")));
            }),
            Fault::FillDisk(part) => {
                let fill = Command::new("sh")
                    .args(["-c", "fallocate -l 2G $0; cat /dev/zero >> $0"])
                    .arg(self.filler(*part))
                    .output();
                assert!(String::from_utf8_lossy(&fill.unwrap().stderr).contains("No space left"));
            }
        }
    }

    /// What has ended is started again by the caller, as a service manager would.
    pub fn heal(&mut self, fault: &Fault) {
        match fault {
            Fault::Freeze(part) => self.part(*part).signal(Signal::CONT),
            Fault::Cut(one, others) => others.iter().for_each(|other| self.hosts.mend(*one, *other)),
            Fault::FillDisk(part) => fs::remove_file(self.filler(*part)).unwrap(),
            Fault::Kill(_) | Fault::Terminate(_) | Fault::KillLaunchers(_) | Fault::Wipe(_) => {}
        }
    }
}
