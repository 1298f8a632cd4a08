//! Says what this host supports, by trying it.

use std::path::PathBuf;

use droveway_coordinator::inspect_database;
use droveway_proto::v1::{Database, Status};
use droveway_sandbox::{Enforcement, IdMap, Sandbox};
use serde_json::json;

use crate::args::{Global, StoreArgs};
use crate::engine::home;
use crate::output::{print, table};
use crate::report::mark;
use crate::{Error, Result, images};

struct Finding {
    subject: &'static str,
    /// `Skipped` is for what only some commands need.
    status: Status,
    detail: String,
}

/// Debian puts servers in /usr/sbin, which is not on a user's PATH.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

/// Such as `cgroups v2 for memory and processes, and polls and rlimits for CPU`.
pub fn describe_limits(enforcement: Enforcement) -> String {
    let limits = [("memory", enforcement.memory), ("processes", enforcement.pids), ("CPU", enforcement.cpu)];
    let names = |in_a_cgroup| {
        let chosen = limits.iter().filter(|(_, is_delegated)| *is_delegated == in_a_cgroup);
        chosen.map(|(name, _)| *name).collect::<Vec<_>>().join(" and ")
    };
    let cgroups = if enforcement.is_v2 { "cgroups v2" } else { "cgroups v1" };
    match [names(true), names(false)] {
        [delegated, _] if delegated.is_empty() => "polls and rlimits, as no cgroup is delegated".to_owned(),
        [_, others] if others.is_empty() => cgroups.to_owned(),
        [delegated, others] => format!("{cgroups} for {delegated}, and polls and rlimits for {others}"),
    }
}

pub fn describe_users() -> String {
    match IdMap::of_this_process().why_only_one() {
        None => "65,536 ids, none of them the host's root".to_owned(),
        Some(cause) => format!("one id, so changes of owner and user succeed and do nothing: {cause}"),
    }
}

fn judge_database(Database { version, risks, standbys }: Database) -> (Status, String) {
    match standbys {
        _ if !risks.is_empty() => (Status::Failed, risks.join("; ")),
        0 => (Status::Succeeded, format!("PostgreSQL {version}, with no standby: its disk holds the only copy")),
        count => (Status::Succeeded, format!("PostgreSQL {version}, standbys: {count}, with synchronous commits")),
    }
}

/// `None` unless a database is named, or the server has one that the token may see.
async fn database(global: &Global, store: &StoreArgs) -> Result<Option<(Status, String)>> {
    if let Some(url) = store.database()? {
        return Ok(Some(
            inspect_database(&url).await.map_or_else(|error| (Status::Failed, error.to_string()), judge_database),
        ));
    }
    let Some(client) = global.remote()? else { return Ok(None) };
    Ok(client.list_coordinators().await.ok().and_then(|listed| listed.database).map(judge_database))
}

pub async fn doctor(global: &Global, store: &StoreArgs) -> Result<()> {
    let mut findings = Vec::new();
    let mut note = |subject, status, detail: String| findings.push(Finding { subject, status, detail });
    let system = rustix::system::uname();
    note(
        "host",
        Status::Succeeded,
        format!("Linux {} on {}", system.release().to_string_lossy(), system.machine().to_string_lossy()),
    );
    note("home", Status::Succeeded, home()?.display().to_string());
    match try_sandbox().await {
        Ok(enforcement) => {
            note(
                "containers",
                Status::Succeeded,
                "rootless, with their own namespaces and a seccomp filter".to_owned(),
            );
            note("users", Status::Succeeded, describe_users());
            note("limits", Status::Succeeded, describe_limits(enforcement));
        }
        Err(Error::Unavailable(cause) | Error::Input(cause)) => note("containers", Status::Failed, cause),
        Err(error) => return Err(error),
    }
    for (program, purpose) in
        [("mmdebstrap", "builds the built-in images"), ("nats-server", "`droveway dev` starts it")]
    {
        match find_program(program) {
            Some(path) => note(program, Status::Succeeded, path.display().to_string()),
            None => note(program, Status::Skipped, format!("not found ({purpose}): apt-get install {program}")),
        }
    }
    if let Some(client) = global.remote()? {
        match client.describe().await {
            Ok(server) => note(
                "server",
                Status::Succeeded,
                format!("version {}, workers connected: {}", server.version, server.workers),
            ),
            Err(error) => note("server", Status::Failed, error.to_string()),
        }
    }

    if let Some((status, detail)) = database(global, store).await? {
        note("database", status, detail);
    }

    print(if global.json {
        let entry = |finding: &Finding| {
            (finding.subject, json!({"ok": finding.status == Status::Succeeded, "detail": finding.detail}))
        };
        findings.iter().map(entry).collect::<serde_json::Value>().to_string()
    } else {
        table(
            findings
                .iter()
                .map(|finding| vec![format!("{} {}", mark(finding.status), finding.subject), finding.detail.clone()]),
        )
    })?;
    match findings.iter().find(|finding| finding.status == Status::Failed) {
        Some(finding) => Err(Error::unavailable(format!("the check of `{}` failed", finding.subject))),
        None => Ok(()),
    }
}

async fn try_sandbox() -> Result<Enforcement> {
    let images = images::store()?;
    let scratch = tempfile::tempdir_in(home()?).map_err(Error::unavailable)?;
    let sandbox = Sandbox::start(&scratch.path().join("sandbox"), &images, &[], &[]).await?;
    let enforcement = sandbox.enforcement();
    sandbox.shut_down().await;
    Ok(enforcement)
}
