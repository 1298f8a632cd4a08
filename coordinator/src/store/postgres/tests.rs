//! What only this backend has: members, and a fence that holds against a real server's locks.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use strum::IntoEnumIterator;
use tokio_postgres::SimpleQueryMessage;

use super::connection::Connection;
use super::statements::Statement;
use super::{Applicant, DatabaseUrl, Joining, Postgres};
use crate::Error;
use crate::namespace::Namespace;
use crate::store::{CommitId, Membership, Mutation, Storage, View};

/// It listens on a socket in its own folder.
pub struct Server {
    process: Child,
    url: DatabaseUrl,
    folder: tempfile::TempDir,
}

/// PostgreSQL does not run as root.
fn program(name: &str) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("these tests need PostgreSQL");
    let newest: PathBuf = versions.map(|version| version.unwrap().path()).max().unwrap();
    let mut command = Command::new("setpriv");
    if rustix::process::geteuid().is_root() {
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    command.arg("--pdeathsig=QUIT").arg(newest.join("bin").join(name));
    command.current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Server {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let data = folder.path().join("data");
        assert!(program("initdb").args(["--no-sync", "-U", "droveway", "-D"]).arg(&data).status().unwrap().success());
        let mut postgres = program("postgres");
        postgres.args(["-F", "-h", "", "-c", "shared_buffers=16MB", "-k"]).arg(folder.path()).arg("-D").arg(data);
        #[allow(deprecated, reason = "it is the provider that the binary uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let url = format!("postgres://droveway@/postgres?host={}", folder.path().display());
        let server = Self { process: postgres.spawn().unwrap(), url: DatabaseUrl::parse(&url).unwrap(), folder };
        let answered = async {
            while Connection::open(&server.url).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), answered).await.unwrap();
        server
    }

    async fn try_to_join(&self, data: &Path) -> crate::Result<Postgres> {
        std::fs::create_dir_all(data).unwrap();
        let applicant = Applicant { address: "", lease: Duration::from_secs(30), key_fingerprint: "" };
        Joining::begin(&self.url, data, "aaaaaa", None).await?.finish(applicant, Vec::new()).await
    }

    async fn join(&self, name: &str) -> Postgres {
        self.try_to_join(&self.folder.path().join(name)).await.unwrap()
    }

    async fn execute(&self, sql: &str) {
        Connection::open(&self.url).await.unwrap().client.batch_execute(sql).await.unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), rustix::process::Signal::QUIT)
            .unwrap();
        self.process.wait().unwrap();
    }
}

/// Its member owns the namespace `a`.
pub async fn with_its_own_server(data: &Path) -> (Postgres, Server) {
    let server = Server::start().await;
    let member = server.try_to_join(data).await.unwrap();
    member.assign(&[(Namespace::stored("a"), member.identity().epoch)]).await.unwrap();
    (member, server)
}

async fn commit(member: &Postgres, number: u64) -> crate::Result<()> {
    let id = CommitId { epoch: member.identity().epoch, number };
    member.apply(id, vec![Mutation::PutLongestLease(Duration::from_millis(number))]).await
}

#[tokio::test]
async fn a_member_is_evicted_only_while_its_beat_stands_still_and_then_writes_nothing() {
    let server = Server::start().await;
    let (old, new) = (server.join("old").await, server.join("new").await);
    let (old_epoch, namespace) = (old.identity().epoch, Namespace::stored("a"));
    new.assign(&[(namespace.clone(), old_epoch)]).await.unwrap();
    new.assign(&[(namespace.clone(), new.identity().epoch)]).await.unwrap();
    let before = new.view(&View::default()).await.unwrap();
    assert_eq!(before.owner_of(&namespace), Some(old_epoch));

    commit(&old, 1).await.unwrap();
    assert!(!new.evict(old_epoch, 0).await.unwrap());
    assert!(new.evict(old_epoch, 1).await.unwrap());
    assert!(matches!(commit(&old, 2).await, Err(Error::Evicted)));
    assert_eq!(new.longest_lease().await.unwrap(), Duration::from_millis(1));

    new.assign(&[(namespace.clone(), old_epoch)]).await.unwrap();
    assert_eq!(new.view(&before).await.unwrap().owner_of(&namespace), None);
    new.assign(&[(namespace.clone(), new.identity().epoch)]).await.unwrap();
    let after = new.view(&before).await.unwrap().namespaces[&namespace];
    assert_eq!(
        (after.previous_epoch, after.earlier_leases),
        (before.namespaces[&namespace].epoch, Duration::from_secs(30))
    );
    assert!(after.epoch > after.previous_epoch);
}

#[tokio::test]
async fn a_member_that_freezes_inside_a_commit_is_evicted_and_the_commit_never_lands() {
    let server = Server::start().await;
    let (frozen, peer) = (server.join("frozen").await, server.join("peer").await);
    let epoch = frozen.identity().epoch;
    let connection = Connection::open(&frozen.url).await.unwrap();
    let half = format!("BEGIN; SELECT fence({epoch}, 1); UPDATE cluster SET longest_lease_ms = 7");
    connection.client.batch_execute(&half).await.unwrap();
    assert!(peer.evict(epoch, 0).await.is_err(), "a commit that has only just begun is waited for");
    while !peer.evict(epoch, 0).await.unwrap_or(false) {}
    assert!(connection.client.batch_execute("COMMIT").await.is_err());
    assert_eq!(peer.longest_lease().await.unwrap(), Duration::ZERO);
}

#[tokio::test]
async fn a_commit_whose_answer_was_lost_is_not_applied_again() {
    let server = Server::start().await;
    let member = server.join("member").await;
    commit(&member, 1).await.unwrap();
    server
        .execute(&format!("SELECT fence({}, 2); UPDATE cluster SET longest_lease_ms = 77", member.identity().epoch))
        .await;
    commit(&member, 2).await.unwrap();
    assert_eq!(member.longest_lease().await.unwrap(), Duration::from_millis(77));

    server
        .execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'droveway %'")
        .await;
    commit(&member, 3).await.unwrap();
    assert_eq!(member.longest_lease().await.unwrap(), Duration::from_millis(3));
}

#[tokio::test]
async fn a_commit_that_is_cancelled_while_it_waits_for_its_standby_is_not_acknowledged() {
    let server = Server::start().await;
    let member = server.join("member").await;
    let require = async |names: &str| {
        server.execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'")).await;
        server.execute("SELECT pg_reload_conf()").await;
    };
    require("absent").await;
    // The server's checkpointer has to take the setting up.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut committing = std::pin::pin!(commit(&member, 1));
    let cancel_often = async {
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            server.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
        }
    };
    tokio::select! {
        _ = &mut committing => panic!("no standby has the commit"),
        () = cancel_often => {}
    }
    require("").await;
    committing.await.unwrap();
}

#[tokio::test]
async fn a_database_that_has_gone_back_is_refused_at_once_and_at_the_next_start() {
    let server = Server::start().await;
    let member = server.join("member").await;
    commit(&member, 1).await.unwrap();
    commit(&member, 2).await.unwrap();
    server.execute("UPDATE beat SET number = 1").await;
    assert!(matches!(commit(&member, 3).await, Err(Error::GoneBack(_))));
    assert!(matches!(server.try_to_join(&server.folder.path().join("member")).await, Err(Error::GoneBack(_))));
}

/// Autovacuum sees the journal nearly empty, and a plan from then must still do for a backlog.
#[tokio::test]
async fn every_statement_finds_its_rows_by_their_keys_though_the_tables_were_empty() {
    let server = Server::start().await;
    server.join("member").await;
    server.execute("VACUUM ANALYZE").await;
    let connection = Connection::open(&server.url).await.unwrap();
    for statement in Statement::iter()
        .filter(|statement| ![Statement::ReleaseNamespace, Statement::PutLongestLease].contains(statement))
    {
        let sql = statement.sql();
        let nulls = vec!["NULL"; connection.client.prepare(sql).await.unwrap().params().len()].join(", ");
        let explain = format!("DEALLOCATE ALL; PREPARE it AS {sql}; EXPLAIN EXECUTE it({nulls})");
        let messages = connection.client.simple_query(&explain).await.unwrap();
        let lines = messages
            .iter()
            .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { row.get(0) } else { None });
        let plan = lines.collect::<Vec<_>>().join("\n");
        let has_no_filter = !plan.contains("Seq Scan") && !plan.contains("Filter:");
        assert!(
            has_no_filter && plan.matches("Index Scan").count() == plan.matches("Index Cond").count(),
            "{statement:?}:\n{plan}"
        );
    }
}

#[tokio::test]
async fn a_frozen_host_does_not_hide_the_primary() {
    let server = Server::start().await;
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = server.folder.path().display().to_string().replace('/', "%2F");
    let url = format!("postgres://droveway@{},{socket}/postgres", frozen.local_addr().unwrap());
    Connection::open(&DatabaseUrl::parse(&url).unwrap()).await.unwrap();
}

#[test]
fn a_url_is_shown_and_refused_without_its_password() {
    #[allow(deprecated, reason = "it is the provider that the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let url = DatabaseUrl::parse("postgres://me:hunter2@a:1,b/work?sslmode=verify-full&connect_timeout=9").unwrap();
    assert_eq!(url.to_string(), "a:1, b:5432");
    for (unsound, cause) in [
        ("mysql://me:hunter2@a/work", "postgres://"),
        ("postgres://me:hunter2@a/work?sslmode=yes", "sslmode=yes"),
        ("postgres://me:hunter2@a/work?colour=red", "colour"),
        ("postgres://me:hunter2@a/work?sslrootcert=/absent", "/absent"),
    ] {
        let refusal = DatabaseUrl::parse(unsound).err().unwrap().to_string();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}
