//! Coordinators, three NATS servers, three workers and any databases, each on a host of its own, and what can be
//! done to them. The clients share the first coordinator's host.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use droveway_tests::{Cluster, Daemon, Hosts, Place, Postgres, Store, USER, children_of, tool, words};
use rustix::process::Signal;

use crate::Mounted;

/// Parts are numbered as their hosts.
const COORDINATOR: usize = 0;
const NATS: [usize; 3] = [1, 2, 3];
pub const WORKERS: [usize; 3] = [4, 5, 6];
const COORDINATORS: [usize; 3] = [COORDINATOR, 7, 8];
const DATABASES: [usize; 2] = [9, 10];

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// With one coordinator.
    Sled,
    /// With three, a primary and a synchronous standby.
    Postgres,
}

impl Layout {
    pub fn hosts(self) -> usize {
        match self {
            Self::Sled => WORKERS[2] + 1,
            Self::Postgres => DATABASES[1] + 1,
        }
    }

    pub fn coordinators(self) -> &'static [usize] {
        match self {
            Self::Sled => &[COORDINATOR],
            Self::Postgres => &COORDINATORS,
        }
    }

    pub fn namespaces(self) -> &'static [&'static str] {
        match self {
            Self::Sled => &["default"],
            Self::Postgres => &["default", "red", "blue"],
        }
    }
}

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
    StopPrimary,
    KillPrimary,
    /// The primary is killed for good, and comes back as the standby of its successor.
    Promote,
}

impl Fault {
    pub fn each_kind(layout: Layout, rng: &mut fastrand::Rng) -> Vec<Self> {
        let (nats, worker) =
            (|rng: &mut fastrand::Rng| NATS[rng.usize(..3)], |rng: &mut fastrand::Rng| WORKERS[rng.usize(..3)]);
        let coordinator = |rng: &mut fastrand::Rng| match layout {
            Layout::Sled => COORDINATOR,
            Layout::Postgres => COORDINATORS[rng.usize(..3)],
        };
        let mut faults = vec![
            Self::KillLaunchers(worker(rng)),
            Self::Terminate([coordinator(rng), nats(rng), worker(rng)][rng.usize(..3)]),
            Self::Cut(worker(rng), NATS.into()),
            Self::Cut(worker(rng), layout.coordinators().into()),
            Self::Cut(coordinator(rng), NATS.into()),
            Self::Wipe(vec![nats(rng)]),
            Self::Wipe(NATS.into()),
            Self::FillDisk(COORDINATOR),
            Self::FillDisk(WORKERS[0]),
        ];
        for kind in [Self::Kill, Self::Freeze] {
            faults.extend([coordinator(rng), nats(rng), worker(rng)].map(kind));
        }
        if layout == Layout::Postgres {
            let lonely = coordinator(rng);
            faults.extend([
                Self::Terminate(coordinator(rng)),
                Self::Cut(coordinator(rng), DATABASES.into()),
                Self::Cut(lonely, COORDINATORS.into_iter().filter(|peer| *peer != lonely).collect()),
                Self::Cut(worker(rng), vec![coordinator(rng)]),
                Self::StopPrimary,
                Self::KillPrimary,
                Self::Promote,
            ]);
        }
        rng.shuffle(&mut faults);
        faults
    }

    /// Whether it keeps a worker or a coordinator from being heard, and kills neither.
    pub fn silences_a_lease(&self) -> bool {
        match self {
            Self::Freeze(part) => !NATS.contains(part),
            Self::Cut(_, others) => others != &NATS,
            _ => false,
        }
    }

    /// Two faults at a time never share one.
    pub fn parts(&self) -> Vec<usize> {
        match self {
            Self::Wipe(parts) => parts.clone(),
            Self::Kill(part) | Self::Terminate(part) | Self::Freeze(part) => vec![*part],
            Self::KillLaunchers(part) | Self::Cut(part, _) | Self::FillDisk(part) => vec![*part],
            Self::StopPrimary | Self::KillPrimary | Self::Promote => DATABASES.into(),
        }
    }
}

/// A small ext4 file system.
fn mount_disk(place: &Place, name: &str) -> Mounted {
    let script = format!("mkdir $0; mkfs.ext4 -q -m 0 -E root_owner={USER}:{USER} $0.img 2G; mount -o loop $0.img $0");
    tool(&place.path(""), &["sh", "-ec", &script, name]);
    Mounted(place.path(name))
}

fn start_databases(hosts: &Hosts, place: &Place) -> Store {
    let [first, second] = DATABASES;
    let primary = Postgres::start_under(place, &hosts.enter(first, USER), &Hosts::address(first), 5432);
    let standby = primary.standby_under(place, &hosts.enter(second, USER), &Hosts::address(second), 5432);
    primary.make_synchronous(&standby);
    Store::given(vec![primary, standby])
}

pub struct World<'a> {
    pub layout: Layout,
    disks: [Mounted; 2],
    more_nats: Vec<Daemon>,
    pub cluster: Cluster,
    hosts: &'a Hosts,
}

impl<'a> World<'a> {
    /// Call it within the first host.
    pub fn start(layout: Layout, hosts: &'a Hosts, place: Place) -> Self {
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
        let store = match layout {
            Layout::Sled => Store::Sled,
            Layout::Postgres => start_databases(hosts, &place),
        };
        let options = ["--insecure", "--lease", "3s"];
        let mut cluster = Cluster::on_and_beside(store, place, &Hosts::address(COORDINATOR), nats, &options);
        for host in &layout.coordinators()[1..] {
            cluster.add_coordinator_under(&hosts.enter(*host, USER), &Hosts::address(*host));
        }
        for host in WORKERS {
            cluster.add_worker_under(&hosts.enter(host, USER), &["--slots", "4", "--grace", "1s"]);
        }
        Self { layout, disks, more_nats: servers, cluster, hosts }
    }

    pub fn part(&mut self, part: usize) -> &mut Daemon {
        match part {
            COORDINATOR => &mut self.cluster.coordinator,
            1 => &mut self.cluster.nats,
            2 | 3 => &mut self.more_nats[part - 2],
            4..=6 => &mut self.cluster.workers[part - WORKERS[0]],
            _ => &mut self.cluster.peers[part - COORDINATORS[1]],
        }
    }

    /// Starts what has ended, as a service manager would. A database is started by the healing of its fault.
    pub fn revive_all_but(&mut self, suffering: &[usize]) {
        for part in (0..self.layout.hosts()).filter(|part| !suffering.contains(part) && !DATABASES.contains(part)) {
            if self.part(part).has_ended() {
                self.part(part).restart();
            }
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
            Fault::StopPrimary => self.cluster.databases[0].stop(),
            Fault::KillPrimary => self.cluster.databases[0].kill(),
            Fault::Promote => {
                self.cluster.databases[0].kill();
                self.cluster.databases.swap(0, 1);
                self.cluster.databases[0].promote();
            }
        }
    }

    /// Other parts than databases are left to [`Self::revive_all_but`].
    pub fn heal(&mut self, fault: &Fault) {
        match fault {
            Fault::Freeze(part) => self.part(*part).signal(Signal::CONT),
            Fault::Cut(one, others) => others.iter().for_each(|other| self.hosts.mend(*one, *other)),
            Fault::FillDisk(part) => fs::remove_file(self.filler(*part)).unwrap(),
            Fault::StopPrimary | Fault::KillPrimary => {
                self.cluster.databases[0].restart();
                // Only a standby that is attached may be promoted, which the next fault might do.
                self.cluster.databases[0].until_standby_has_all();
            }
            Fault::Promote => {
                let [primary, old] = &mut self.cluster.databases[..] else { unreachable!() };
                old.rebuild_as_standby_of(primary);
            }
            Fault::Kill(_) | Fault::Terminate(_) | Fault::KillLaunchers(_) | Fault::Wipe(_) => {}
        }
    }
}
