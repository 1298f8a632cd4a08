//! The PostgreSQL of a local cluster. It listens only on a socket, in a folder that no other user can enter.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use droveway_coordinator::{DatabaseUrl, inspect_database};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Command;

use super::server::Server;
use crate::commands::doctor::find_program;
use crate::{Error, Result};

/// Debian keeps each version's programs here, and none of them on PATH.
const DEBIANS_VERSIONS: &str = "/usr/lib/postgresql";
/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;
const START_PATIENCE: Duration = Duration::from_secs(60);

pub struct Database {
    pub server: Server,
    pub url: DatabaseUrl,
    _socket: TempDir,
}

/// The folder of the version that made the data, or else of the newest.
fn programs(data: &Path) -> Result<PathBuf> {
    let version_of = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let wanted = fs::read_to_string(data.join("PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
    let folders = fs::read_dir(DEBIANS_VERSIONS).into_iter().flatten().flatten().map(|entry| entry.path());
    let with_a_server = folders.filter(|folder| folder.join("bin/initdb").is_file());
    let best = with_a_server.max_by_key(|folder| (version_of(folder) == wanted, version_of(folder)));
    let on_the_path = || Some(find_program("initdb")?.parent()?.to_owned());
    best.map(|folder| folder.join("bin")).or_else(on_the_path).ok_or_else(|| {
        Error::unavailable(
            "`dev --coordinators` needs PostgreSQL: run `apt-get install postgresql`, or put initdb on PATH",
        )
    })
}

pub async fn start(folder: &Path) -> Result<Database> {
    let log_file = folder.with_extension("log");
    let failed = |cause| Error::unavailable(format!("cannot start PostgreSQL in {}: {cause}", folder.display()));
    let did_not_start = || Error::unavailable(format!("PostgreSQL did not start; see {}", log_file.display()));
    let programs = programs(folder)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
    // A socket's path may have only 107 bytes.
    let socket = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().map_err(failed)?;
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        [folder, socket.path()].iter().try_for_each(|own| chown(own, Some(NOBODY), Some(NOBODY))).map_err(failed)?;
    }
    // Through a descriptor, it reaches its folder even beneath one that only root may enter.
    let inherited = File::open(folder).map_err(failed)?;
    fcntl_setfd(&inherited, FdFlags::empty()).map_err(|cause| failed(cause.into()))?;
    let data = format!("/proc/self/fd/{}/.", inherited.as_raw_fd());
    let log = || File::options().create(true).append(true).open(&log_file).map_err(failed);
    let program = |name| {
        let mut command = Command::new(programs.join(name));
        command.current_dir("/").env_clear().args(["-D", &data]);
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };

    if !folder.join("PG_VERSION").exists() {
        let mut initdb = program("initdb");
        initdb.args(["--username=droveway", "--auth=trust", "--encoding=UTF8", "--no-locale"]);
        let mut initdb = Server::start(initdb, log()?, Signal::TERM).map_err(failed)?;
        if !initdb.0.wait().await.map_err(failed)?.success() {
            return Err(did_not_start());
        }
    }
    let mut postgres = program("postgres");
    postgres.args(["-h", "", "-c", "max_connections=200", "-k"]).arg(socket.path());
    let mut server = Server::start(postgres, log()?, Signal::QUIT).map_err(failed)?;
    drop(inherited);

    let host = socket.path().to_string_lossy();
    let host = percent_encoding::utf8_percent_encode(&host, percent_encoding::NON_ALPHANUMERIC);
    let url = DatabaseUrl::parse(&format!("postgres://droveway@{host}/postgres"))?;
    let began = Instant::now();
    while inspect_database(&url).await.is_err() {
        if server.0.try_wait().map_err(failed)?.is_some() || began.elapsed() > START_PATIENCE {
            return Err(did_not_start());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(Database { server, url, _socket: socket })
}
