use std::ops::Deref;

use droveway_proto::Client;

use crate::{Daemon, Place, binary, free_port, words};

/// nats-server, a coordinator and workers as separate processes. Its [`Place`] is set to talk to them.
pub struct Cluster {
    pub workers: Vec<Daemon>,
    pub coordinator: Daemon,
    pub nats: Daemon,
    pub server: String,
    pub nats_url: String,
    pub place: Place,
}

impl Cluster {
    /// Each worker has four slots. `options` go to the coordinator.
    pub fn start(workers: usize, options: &[&str]) -> Self {
        let mut cluster = Self::at(Place::new(), "127.0.0.1", &["nats-server"], options);
        (0..workers).for_each(|_| cluster.add_worker(&["--slots", "4"]));
        cluster
    }

    /// With no worker yet. `nats` is its program and any options.
    pub fn at(place: Place, host: &str, nats: &[&str], options: &[&str]) -> Self {
        let (port, store) = (free_port().to_string(), place.path("nats").display().to_string());
        let own = words(&["--jetstream", "--addr", host, "--port", &port, "--store_dir", &store]);
        let mut nats = place.daemon("nats", &[place.prefix.clone(), words(nats), own].concat());
        nats.until_it_says("Server is ready");
        Self::beside(place, host, (nats, format!("nats://{host}:{port}")), options)
    }

    /// Beside a NATS server that runs, at this URL.
    pub fn beside(mut place: Place, host: &str, (nats, nats_url): (Daemon, String), options: &[&str]) -> Self {
        let (listen, data) = (format!("{host}:{}", free_port()), place.path("coordinator").display().to_string());
        let server = format!("{}://{listen}", if options.contains(&"--tls-cert") { "https" } else { "http" });
        let mut coordinator = place
            .start(&[&["coordinator", "--listen", &listen, "--nats", &nats_url, "--data", &data], options].concat());
        coordinator.until_it_says("listening");
        let token = std::fs::read_to_string(place.path("coordinator/admin.token")).unwrap();
        place.env.extend([("DROVEWAY_SERVER".to_owned(), server.clone()), ("DROVEWAY_TOKEN".to_owned(), token)]);
        Self { workers: Vec::new(), coordinator, nats, server, nats_url, place }
    }

    pub fn token(&self, role: &str) -> String {
        std::fs::read_to_string(self.path(&format!("coordinator/{role}.token"))).unwrap()
    }

    /// Call it inside a Tokio runtime.
    pub fn client(&self) -> Client {
        Client::new(&self.server, &self.token("admin")).unwrap()
    }

    pub fn add_worker(&mut self, options: &[&str]) {
        self.add_worker_under(&self.prefix.clone(), options);
    }

    /// Its name and data folder are `worker-<index>`.
    pub fn add_worker_under(&mut self, prefix: &[String], options: &[&str]) {
        let name = format!("worker-{}", self.workers.len());
        let data = self.path(&name).display().to_string();
        let own = words(&[&binary(), "worker", "--nats", &self.nats_url, "--data", &data, "--name", &name]);
        let mut command = self.command(&[prefix, &own, &words(options)].concat());
        command.env("DROVEWAY_TOKEN", self.token("worker"));
        let mut worker = Daemon::start(command, self.path(&format!("{name}.log")));
        worker.until_it_says("connected to the coordinator");
        self.workers.push(worker);
    }

    /// The worker that runs a node.
    pub fn worker_of(&mut self, id: &str, node: &str) -> &mut Daemon {
        let name = self.get(id)["nodes"][node]["worker"].as_str().unwrap().to_owned();
        &mut self.workers[name.trim_start_matches("worker-").parse::<usize>().unwrap()]
    }

    pub fn restart_coordinator(&mut self) {
        self.coordinator.restart();
        self.coordinator.until_it_says("listening");
    }
}

impl Deref for Cluster {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}
