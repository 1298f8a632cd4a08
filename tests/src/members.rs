//! The coordinators of a cluster, numbered in the order in which they were added.

use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::Seat;
use crate::{Cluster, Daemon, Ran, eventually, free_port};

impl Cluster {
    pub fn member(&mut self, index: usize) -> &mut Daemon {
        match index {
            0 => &mut self.coordinator,
            _ => &mut self.peers[index - 1],
        }
    }

    /// As in `http://127.0.0.1:7420`.
    pub fn address(&self, index: usize) -> String {
        self.seats[index].url()
    }

    pub fn addresses(&self) -> Vec<String> {
        self.seats.iter().map(Seat::url).collect()
    }

    /// All of them, as a value of `--server`.
    pub fn addresses_from(&self, first: usize) -> String {
        let mut addresses = self.addresses();
        addresses.rotate_left(first);
        addresses.join(",")
    }

    /// The value of its `--http`.
    pub fn http(&self, index: usize) -> String {
        self.seats[index].option("--http").expect("the cluster was started without --http").to_owned()
    }

    /// A command that knows of this coordinator only.
    pub fn through(&self, index: usize, args: &[&str]) -> Ran {
        self.cli_with(&[("DROVEWAY_SERVER", &self.address(index))], "", args)
    }

    pub fn add_coordinator(&mut self) {
        let host = self.seats[0].host.clone();
        self.add_coordinator_under(&self.prefix.clone(), &host);
    }

    /// With the first one's options. Its data folder is `coordinator-<index>`, and clients try it first.
    pub fn add_coordinator_under(&mut self, prefix: &[String], host: &str) {
        let index = self.seats.len();
        let mut options = self.seats[0].options.clone();
        if let Some(flag) = options.iter().position(|option| option == "--http") {
            options[flag + 1] = format!("{host}:{}", free_port());
        }
        let seat = Seat::new(&format!("coordinator-{index}"), prefix, host, options);
        let mut peer = seat.start(&self.place, &[]);
        peer.until_it_says("listening");
        self.peers.push(peer);
        self.seats.push(seat);
        self.server = self.addresses_from(index);
        self.place.set("DROVEWAY_SERVER", &self.server);
    }

    /// Kills it if it runs.
    #[track_caller]
    pub fn restart_member(&mut self, index: usize) {
        self.member(index).restart();
        self.member(index).until_it_says("listening");
    }

    /// Kills it if it runs, and does not wait for the new one.
    pub fn restart_member_with(&mut self, index: usize, more_options: &[&str]) {
        self.member(index).kill();
        *self.member(index) = self.seats[index].start(&self.place, more_options);
    }

    #[track_caller]
    pub fn stop_member(&mut self, index: usize) {
        self.member(index).signal(Signal::TERM);
        assert_eq!(self.member(index).exit_code(), Some(0));
    }

    /// The lines of `coordinators list`.
    #[track_caller]
    pub fn members(&self) -> Vec<Value> {
        self.cli(&["coordinators", "list", "--json"]).ok().json_lines()
    }

    #[track_caller]
    pub fn until_members(&self, count: usize) {
        eventually(&format!("there are {count} coordinators"), || {
            let members = self.members();
            members.len() == count && members.iter().all(|member| member["state"] == "active")
        });
    }

    /// Until the members own so many namespaces, from the fewest to the most.
    #[track_caller]
    pub fn until_shares(&self, shares: &[usize]) {
        eventually(&format!("the coordinators own {shares:?} namespaces"), || {
            let members = self.members();
            let mut owned: Vec<_> = members.iter().map(|one| one["namespaces"].as_array().unwrap().len()).collect();
            owned.sort_unstable();
            owned == shares
        });
    }

    /// Makes a call in the namespace, so that it has an owner.
    #[track_caller]
    pub fn owner_of(&self, namespace: &str) -> usize {
        self.cli(&["schedule", "list", "--namespace", namespace]).ok();
        let owns_it = |member: &&Value| member["namespaces"].as_array().unwrap().iter().any(|name| name == namespace);
        let mut address = None;
        eventually(&format!("{namespace} has an owner"), || {
            address = self.members().iter().find(owns_it).map(|member| member["address"].clone());
            address.is_some()
        });
        let address = address.unwrap();
        self.addresses().iter().position(|own| address == *own).unwrap_or_else(|| panic!("{address} is a stranger"))
    }
}
