use std::ops::Deref;
use std::path::PathBuf;

use droveway_proto::Client;

use crate::{Daemon, Place, Postgres, Store, binary, free_port, shared_blobs, shared_key, words};

/// nats-server, coordinators and workers as separate processes. Its [`Place`] is set to talk to them.
pub struct Cluster {
    pub workers: Vec<Daemon>,
    /// The first. It has the token files, and owns the namespace `default` at the start.
    pub coordinator: Daemon,
    pub peers: Vec<Daemon>,
    pub databases: Vec<Postgres>,
    pub nats: Daemon,
    /// All coordinators, with commas. The newest comes first, so that calls are forwarded.
    pub server: String,
    pub nats_url: String,
    pub(crate) seats: Vec<Seat>,
    pub place: Place,
}

impl Cluster {
    /// Each worker has four slots. `options` go to the coordinator. With `STORE=postgres` there are two of those.
    pub fn start(workers: usize, options: &[&str]) -> Self {
        Self::start_on(Store::chosen(2), workers, options)
    }

    /// With one coordinator on either store, for a test of what happens while there is none.
    pub fn alone(workers: usize, options: &[&str]) -> Self {
        Self::start_on(Store::chosen(1), workers, options)
    }

    pub fn on_sled(workers: usize, options: &[&str]) -> Self {
        Self::start_on(Store::Sled, workers, options)
    }

    pub fn on_postgres(coordinators: usize, workers: usize, options: &[&str]) -> Self {
        Self::start_on(Store::Postgres(coordinators), workers, options)
    }

    fn start_on(store: Store, workers: usize, options: &[&str]) -> Self {
        let mut cluster = Self::on(store, Place::new(), options);
        (0..workers).for_each(|_| cluster.add_worker(&["--slots", "4"]));
        cluster
    }

    /// On loopback, with no worker yet.
    pub fn on(store: Store, place: Place, options: &[&str]) -> Self {
        let nats = start_nats(&place, "127.0.0.1", &["nats-server"]);
        Self::on_and_beside(store, place, "127.0.0.1", nats, options)
    }

    /// With no worker yet. `nats` is its program and any options.
    pub fn at(place: Place, host: &str, nats: &[&str], options: &[&str]) -> Self {
        let nats = start_nats(&place, host, nats);
        Self::beside(place, host, nats, options)
    }

    /// Beside a NATS server that runs, at this URL.
    pub fn beside(place: Place, host: &str, nats: (Daemon, String), options: &[&str]) -> Self {
        Self::on_and_beside(Store::chosen(2), place, host, nats, options)
    }

    pub fn on_and_beside(
        store: Store,
        mut place: Place,
        host: &str,
        (nats, nats_url): (Daemon, String),
        options: &[&str],
    ) -> Self {
        let (url, databases, coordinators) = match store {
            Store::Sled => (None, Vec::new(), 1),
            Store::Given { url, servers } => (Some(url), servers, 1),
            Store::Postgres(coordinators) => {
                let database = Postgres::start_under(&place, &place.prefix, host, free_port());
                (Some(database.url()), vec![database], coordinators)
            }
        };
        let mut all_options = words(&[&["--nats", &nats_url], options].concat());
        if let Some(url) = url {
            let needed = [("--store", url), ("--blobs", shared_blobs(&place)), ("--secrets-key", shared_key(&place))];
            let missing = needed.into_iter().filter(|(flag, _)| !options.contains(flag));
            all_options.extend(missing.flat_map(|(flag, value)| [flag.to_owned(), value]));
        }
        let seat = Seat::new("coordinator", &place.prefix, host, all_options);
        let mut coordinator = seat.start(&place, &[]);
        coordinator.until_it_says("listening");
        let server = seat.url();
        let token = std::fs::read_to_string(place.path("coordinator/admin.token")).unwrap();
        place.env.extend([("DROVEWAY_SERVER".to_owned(), server.clone()), ("DROVEWAY_TOKEN".to_owned(), token)]);
        let (workers, peers, seats) = (Vec::new(), Vec::new(), vec![seat]);
        let mut cluster = Self { workers, coordinator, peers, databases, nats, server, nats_url, seats, place };
        if coordinators > 1 {
            assert_eq!(cluster.owner_of("default"), 0);
        }
        (1..coordinators).for_each(|_| cluster.add_coordinator());
        cluster
    }

    /// The folder that holds the blobs, unless they are in S3.
    pub fn blobs(&self) -> PathBuf {
        self.path(if self.databases.is_empty() { "coordinator/blobs" } else { "blobs" })
    }

    /// The folder that holds the files of sled or of PostgreSQL.
    pub fn store_folder(&self) -> PathBuf {
        self.databases.first().map_or_else(|| self.path("coordinator/store"), |database| database.data.clone())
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

    /// Kills and starts all of them, so that on either store nothing is left of what was only in memory.
    pub fn restart_coordinator(&mut self) {
        let all = 0..self.seats.len();
        all.clone().for_each(|index| self.member(index).kill());
        all.for_each(|index| self.restart_member(index));
    }
}

fn start_nats(place: &Place, host: &str, program: &[&str]) -> (Daemon, String) {
    let (port, store) = (free_port().to_string(), place.path("nats").display().to_string());
    let own = words(&["--jetstream", "--addr", host, "--port", &port, "--store_dir", &store]);
    let mut nats = place.daemon("nats", &[place.prefix.clone(), words(program), own].concat());
    nats.until_it_says("Server is ready");
    (nats, format!("nats://{host}:{port}"))
}

/// Where and how one coordinator runs.
pub(crate) struct Seat {
    folder: String,
    prefix: Vec<String>,
    pub host: String,
    port: u16,
    pub options: Vec<String>,
}

impl Seat {
    pub fn new(folder: &str, prefix: &[String], host: &str, options: Vec<String>) -> Self {
        Self { folder: folder.to_owned(), prefix: prefix.to_vec(), host: host.to_owned(), port: free_port(), options }
    }

    pub fn option(&self, flag: &str) -> Option<&str> {
        self.options.iter().skip_while(|option| *option != flag).nth(1).map(String::as_str)
    }

    pub fn url(&self) -> String {
        let scheme = if self.option("--tls-cert").is_some() { "https" } else { "http" };
        format!("{scheme}://{}:{}", self.host, self.port)
    }

    pub fn start(&self, place: &Place, more_options: &[&str]) -> Daemon {
        let listen = format!("{}:{}", self.host, self.port);
        let data = place.path(&self.folder).display().to_string();
        let own = words(&[&binary(), "coordinator", "--listen", &listen, "--data", &data]);
        let mut command = place.command(&[&self.prefix[..], &own, &self.options, &words(more_options)].concat());
        // A coordinator must not lean on a client's token to reach its peers.
        command.env_remove("DROVEWAY_SERVER").env_remove("DROVEWAY_TOKEN");
        Daemon::start(command, place.path(&format!("{}-{:08x}.log", self.folder, fastrand::u32(..))))
    }
}

impl Deref for Cluster {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}
