//! A real PostgreSQL, with fsync on. Coordinators log in as a role that owns its database and is no superuser.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::Signal;

use crate::{Daemon, Place, USER, as_user, children_of, eventually, process_state, shared_folder, tool, words};

pub const DATABASE_PASSWORD: &str = "hunter2-of-the-database";

/// Shared memory is of the System V kind, which ends with the server's IPC namespace even after a kill.
const SETTINGS: &str = "
shared_buffers = 16MB
dynamic_shared_memory_type = sysv
wal_keep_size = 512MB
wal_retrieve_retry_interval = 200ms
";
const ACCESS: &str = "
local all all trust
host all all all trust
host replication all all trust
";

/// Of the newest version that is installed.
fn program(name: &str) -> String {
    let folders = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed").flatten();
    let servers = folders.filter(|folder| folder.path().join("bin/postgres").exists());
    let newest = servers.filter_map(|folder| folder.file_name().to_str()?.parse::<u32>().ok()).max().unwrap();
    format!("/usr/lib/postgresql/{newest}/bin/{name}")
}

#[track_caller]
fn run(prefix: &[String], argv: &[&str]) -> String {
    let whole: Vec<&str> = prefix.iter().map(String::as_str).chain(["env", "-i"]).chain(argv.iter().copied()).collect();
    tool(Path::new("/"), &whole)
}

fn make_own_folder(path: &str) {
    let owner = USER.to_string();
    run(&[], &["install", "-d", "-m", "700", "-o", &owner, "-g", &owner, path]);
}

/// A copy of this is much quicker than `initdb`.
fn template() -> &'static str {
    static FOLDER: LazyLock<String> = LazyLock::new(|| {
        let folder = shared_folder().join("postgres").display().to_string();
        make_own_folder(&folder);
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        run(&as_user(USER), &[&[&*program("initdb"), &folder][..], &options].concat());
        let statements = format!(
            "create role droveway login password '{DATABASE_PASSWORD}'\n\
             alter database postgres rename to droveway\n\
             alter database droveway owner to droveway"
        );
        let script = r#"echo "$2" | "$0" --single -D "$1" -c exit_on_error=on template1"#;
        run(&as_user(USER), &["sh", "-ec", script, &program("postgres"), &folder, &statements]);
        fs::write(format!("{folder}/postgresql.conf"), SETTINGS).unwrap();
        fs::write(format!("{folder}/pg_hba.conf"), ACCESS).unwrap();
        folder
    });
    &FOLDER
}

/// A primary or a standby. All its processes end with the test.
pub struct Postgres {
    server: Daemon,
    pub data: PathBuf,
    sockets: PathBuf,
    host: String,
    port: u16,
    prefix: Vec<String>,
}

impl Postgres {
    /// On loopback.
    pub fn start(place: &Place) -> Self {
        Self::start_under(place, &place.prefix, "127.0.0.1", crate::free_port())
    }

    /// `prefix` must change to the tests' user.
    pub fn start_under(place: &Place, prefix: &[String], host: &str, port: u16) -> Self {
        let data = folder(place, host, port);
        run(&[], &["cp", "-a", template(), &data]);
        Self::serve(place, prefix, host, port)
    }

    /// An asynchronous standby on loopback.
    pub fn standby(&self, place: &Place) -> Self {
        self.standby_under(place, &place.prefix, "127.0.0.1", crate::free_port())
    }

    pub fn standby_under(&self, place: &Place, prefix: &[String], host: &str, port: u16) -> Self {
        self.copy_to(prefix, &folder(place, host, port));
        let standby = Self::serve(place, prefix, host, port);
        self.until_standby_has_all();
        standby
    }

    /// From now on a commit on either waits for the other, also once their roles are swapped.
    pub fn make_synchronous(&self, standby: &Self) {
        // With `*`, a running `pg_basebackup` could pass for the standby.
        standby.set("synchronous_standby_names", "walreceiver");
        self.set("synchronous_standby_names", "walreceiver");
        eventually("the standby is synchronous", || self.psql("select sync_state from pg_stat_replication") == "sync");
    }

    fn serve(place: &Place, prefix: &[String], host: &str, port: u16) -> Self {
        let data = folder(place, host, port);
        // A base backup would copy the socket's lock file from the data folder.
        let sockets = format!("{data}.sockets");
        make_own_folder(&sockets);
        // The prefix may set variables that are meant for the coordinator, such as a false clock.
        let own = ["env", "-i", &program("postgres"), "-D", &data, "-k", &sockets, "-h", host, "-p", &port.to_string()];
        let argv = [words(&["unshare", "--ipc"]), prefix.to_vec(), words(&own)].concat();
        let mut server = place.daemon("postgres", &argv);
        server.until_it_says("ready to accept");
        Self {
            server,
            data: data.into(),
            sockets: sockets.into(),
            host: host.to_owned(),
            port,
            prefix: prefix.to_vec(),
        }
    }

    fn copy_to(&self, prefix: &[String], data: &str) {
        let source = format!("--dbname=postgres://postgres@{}", self.address());
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"];
        run(prefix, &[&[&*program("pg_basebackup"), &source, "--pgdata", data][..], &options].concat());
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn url(&self) -> String {
        Self::url_of(&[self.address()])
    }

    pub fn url_of(addresses: &[String]) -> String {
        format!("postgres://droveway:{DATABASE_PASSWORD}@{}/droveway", addresses.join(","))
    }

    /// As the superuser and through the socket file, which no cut of a network touches.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        let login = format!("host={} port={} user=postgres dbname=droveway", self.sockets.display(), self.port);
        let options = ["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql];
        run(&[], &[&[&*program("psql"), &login][..], &options].concat()).trim().to_owned()
    }

    /// For a setting that needs no restart. `value` is spelled as `show` prints it.
    #[track_caller]
    pub fn set(&self, name: &str, value: &str) {
        self.psql(&format!("alter system set {name} = '{value}'"));
        self.psql("select pg_reload_conf()");
        eventually(&format!("{name} is {value}"), || self.psql(&format!("show {name}")) == value);
    }

    /// Call it on the primary.
    #[track_caller]
    pub fn until_standby_has_all(&self) {
        let written = self.psql("select pg_current_wal_flush_lsn()");
        let query = format!("select 1 from pg_stat_replication where state = 'streaming' and flush_lsn >= '{written}'");
        eventually("the standby has caught up", || !self.psql(&query).is_empty());
    }

    #[track_caller]
    pub fn promote(&self) {
        assert_eq!(self.psql("select pg_promote()"), "t");
    }

    /// Throws its data away.
    pub fn rebuild_as_standby_of(&mut self, primary: &Self) {
        self.kill();
        fs::remove_dir_all(&self.data).unwrap();
        primary.copy_to(&self.prefix, self.data.to_str().unwrap());
        self.restart();
        primary.until_standby_has_all();
    }

    /// A fast shutdown: it ends all sessions, and writes a checkpoint.
    #[track_caller]
    pub fn stop(&mut self) {
        self.server.signal(Signal::INT);
        assert_eq!(self.server.exit_code(), Some(0));
    }

    /// All its processes at once. Left alone, they would go on for a while without their parent.
    pub fn kill(&mut self) {
        if self.server.has_ended() {
            return;
        }
        // While the server is stopped it neither starts nor reaps a child, so these ids stay its children's.
        self.server.signal(Signal::STOP);
        let id = self.server.pid();
        eventually("the server has stopped", || matches!(process_state(id.as_raw_pid()), None | Some('T' | 'Z')));
        for child in children_of(id) {
            let _ = rustix::process::kill_process(child, Signal::KILL);
        }
        let has_ended = |child: &rustix::process::Pid| matches!(process_state(child.as_raw_pid()), None | Some('Z'));
        eventually("its children have ended", || children_of(id).iter().all(has_ended));
        self.server.kill();
        // These name its id, which another process of the same user may get.
        for lock in [self.data.join("postmaster.pid"), self.sockets.join(format!(".s.PGSQL.{}.lock", self.port))] {
            let _ = fs::remove_file(lock);
        }
    }

    /// Kills it if it runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.server.restart();
        self.server.until_it_says("ready to accept");
    }

    /// Of all its processes, with those that have ended.
    pub fn cpu_seconds(&self) -> f64 {
        let ticks = |stat: String| {
            let fields = stat.rsplit(") ").next().unwrap().split(' ');
            fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        };
        self.of_each_process("stat").map(ticks).sum::<f64>() / 100.0
    }

    /// What its processes hold now, with shared pages counted once.
    pub fn memory_bytes(&self) -> u64 {
        let kibibytes = |sums: String| {
            sums.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
        };
        self.of_each_process("smaps_rollup").filter_map(kibibytes).sum::<u64>() * 1024
    }

    fn of_each_process(&self, file: &str) -> impl Iterator<Item = String> {
        let ids = children_of(self.server.pid()).into_iter().chain([self.server.pid()]);
        ids.filter_map(move |id| fs::read_to_string(format!("/proc/{id}/{file}")).ok())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

fn folder(place: &Place, host: &str, port: u16) -> String {
    place.path(&format!("pg-{host}-{port}")).display().to_string()
}
