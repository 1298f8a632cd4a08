//! Hosts as network namespaces, joined by a bridge that is itself inside the first. Nothing leads out of them.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use crate::{as_user, tool, words};

pub struct Hosts(Vec<String>);

impl Hosts {
    pub fn new(count: usize) -> Self {
        let tag = fastrand::u32(..);
        let hosts = Self((0..count).map(|index| format!("droveway-{tag}-{index}")).collect());
        for (index, host) in hosts.0.iter().enumerate() {
            tool(Path::new("/"), &["ip", "netns", "add", host]);
            match index {
                // A bridge would take its address from a port, and change it as ports come.
                0 => hosts.ip(0, "link add net address 02:00:00:00:00:01 type bridge"),
                _ => hosts.ip(0, &format!("link add port{index} up master net type veth peer name net netns {host}")),
            }
            hosts.ip(index, &format!("address add {}/24 dev net", Self::address(index)));
            ["lo", "net"].into_iter().for_each(|link| hosts.ip(index, &format!("link set {link} up")));
        }
        hosts
    }

    pub fn address(index: usize) -> String {
        format!("10.77.0.{}", index + 1)
    }

    pub fn ip(&self, index: usize, line: &str) {
        tool(Path::new("/"), &["ip", "-n", &self.0[index]].into_iter().chain(line.split(' ')).collect::<Vec<_>>());
    }

    /// How many run on a host.
    pub fn processes(&self, index: usize) -> usize {
        tool(Path::new("/"), &["ip", "netns", "pids", &self.0[index]]).lines().count()
    }

    /// The words that run a command on a host.
    pub fn enter(&self, index: usize, user: u32) -> Vec<String> {
        [words(&["nsenter", &format!("--net=/run/netns/{}", self.0[index])]), as_user(user)].concat()
    }

    /// Runs `work` on the first host, with all threads and processes that it starts.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let moved = || {
            let host = File::open(format!("/run/netns/{}", self.0[0])).unwrap();
            rustix::thread::move_into_link_name_space(host.as_fd(), None).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(moved).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Packets between the two vanish without an answer, as each takes the other for a device that does not exist.
    pub fn cut(&self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            self.ip(from, &format!("neighbour replace {} lladdr 02:00:00:00:00:ff dev net", Self::address(to)));
        }
    }

    pub fn mend(&self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            self.ip(from, &format!("neighbour flush to {} nud permanent", Self::address(to)));
        }
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.iter().for_each(|host| drop(std::process::Command::new("ip").args(["netns", "delete", host]).status()));
    }
}
