//! The contracts of [`Storage`]. Each test runs against every backend.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{
    AuditEntry, Blob, Cause, Entry, Lease, Log, Quota, RunSummary, Session, Status, Token, Value, log,
};
use fastrand::Rng;

use super::Mutation::*;
use super::*;
use crate::Error;
use crate::namespace::Namespace;
use crate::run_id::{Generator, RunId};

/// A new backend is one more line here.
macro_rules! for_every_backend {
    ($($test:ident),* $(,)?) => {
        for_every_backend!(@ in_memory, (async |_| (memory::Memory::default(), ())), $($test),*);
        for_every_backend!(@ on_sled, (async |folder| (crate::store::sled::Sled::open(folder, "aaaaaa").unwrap(), ())), $($test),*);
        for_every_backend!(@ on_postgres, postgres::tests::with_its_own_server, $($test),*);
    };
    (@ $backend:ident, $open:expr, $($test:ident),*) => {
        mod $backend {
            use super::*;
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("store");
                let (storage, _server) = ($open)(&path).await;
                super::$test(Tester::new(storage)).await
            })*
        }
    };
}

for_every_backend!(
    a_commit_out_of_turn_is_refused_whole,
    a_run_is_active_until_it_ends_and_again_once_it_is_reopened,
    changes_come_back_in_order_and_in_pages,
    lists_give_what_their_filters_match,
    a_list_of_all_runs_misses_none_that_ends_meanwhile,
    a_removed_run_leaves_only_its_changes,
    a_record_that_is_put_again_replaces_a_longer_one,
    the_journal_and_the_audit_record_follow_the_order_of_commits,
    only_what_has_expired_is_offered_for_removal,
    tallies_add_up_by_their_keys_and_go_at_zero,
    earlier_versions_keep_their_blobs_and_go_with_their_workflow,
    a_quota_is_replaced_whole,
);

pub struct Tester {
    storage: Arc<dyn Storage>,
    last: CommitId,
    ids: Generator,
}

impl Tester {
    pub fn new(storage: impl Storage + 'static) -> Self {
        let last = CommitId { epoch: storage.identity().epoch, number: 0 };
        Self { storage: Arc::new(storage), last, ids: Generator::new("aaaaaa", None) }
    }

    fn next_commit(&self) -> CommitId {
        CommitId { number: self.last.number + 1, ..self.last }
    }

    pub async fn apply(&mut self, mutations: impl IntoIterator<Item = Mutation>) -> CommitId {
        self.last.number += 1;
        self.storage.apply(self.last, mutations.into_iter().collect()).await.unwrap();
        self.last
    }

    fn new_run(&self, namespace: &str, header: Header) -> (RunId, Box<Header>, RunSummary) {
        let run = self.ids.next(1);
        let namespace = namespace.to_owned();
        let status = Status::Running.into();
        let summary = RunSummary { id: run.to_string(), namespace: namespace.clone(), status, ..Default::default() };
        (run, Box::new(Header { namespace, ..header }), summary)
    }

    pub async fn add_run(&mut self, namespace: &str, header: Header) -> RunId {
        let (run, header, summary) = self.new_run(namespace, header);
        self.apply([AddRun { run: run.clone(), header, summary, is_admitted: false }]).await;
        run
    }

    async fn end_run(&mut self, run: &RunId, ended_at_ms: u64) {
        let summary = self.storage.summary(run).await.unwrap();
        let summary = RunSummary { status: Status::Failed.into(), ended_at_ms, ..summary };
        self.apply([EndRun { run: run.clone(), summary }]).await;
    }

    async fn active(&self, namespace: &str) -> Vec<(RunId, String, bool)> {
        let runs = self.storage.active_runs(&Namespace::stored(namespace)).await.unwrap();
        runs.into_iter().map(|run| (run.id, run.batch.to_string(), run.is_admitted)).collect()
    }
}

fn blob(digest: &str) -> Value {
    Blob { digest: digest.to_owned(), size: 1 }.into()
}

/// Returns the batch and the summary of each that is left. Some are added, ended and removed within one commit.
pub async fn random_runs(tester: &mut Tester, seed: u64, count: usize) -> Vec<(String, RunSummary)> {
    let mut rng = Rng::with_seed(seed);
    let mut kept = Vec::new();
    while kept.len() < count {
        let mut pick = |choices: &[&str]| rng.choice(choices).unwrap().to_string();
        let header = Header { batch: pick(&["", "first", "second"]), ..Header::default() };
        let (run, header, mut summary) = tester.new_run(&pick(&["a", "a", "ab"]), header);
        summary.batch.clone_from(&header.batch);
        summary.name = pick(&["build", "test"]);
        summary.labels = [("team".to_owned(), pick(&["x", "y"])), (pick(&["os", "db"]), pick(&["x", "y"]))].into();
        let mut steps =
            vec![AddRun { run: run.clone(), header: header.clone(), summary: summary.clone(), is_admitted: true }];
        if rng.bool() {
            summary.set_stopping(droveway_proto::v1::Stopping::Cancelled);
            steps.push(MarkStopping { run: run.clone(), summary: summary.clone() });
        }
        for step in 0..rng.u8(..4) {
            let ending = rng.choice([Status::Succeeded, Status::Failed, Status::Cancelled]).unwrap();
            summary.set_status(if step == 1 { Status::Running } else { ending });
            let run = run.clone();
            let header = header.clone();
            let summary = summary.clone();
            steps.push(if step == 1 {
                ReopenRun { run, header, summary, is_admitted: true }
            } else {
                EndRun { run, summary }
            });
        }
        if summary.status().has_ended() && rng.u8(..4) == 0 {
            steps.push(RemoveRun { run });
        } else {
            kept.push((header.batch, summary));
        }
        let later = steps.split_off(rng.usize(..=steps.len()));
        tester.apply(steps).await;
        tester.apply(later).await;
    }
    kept
}

async fn a_commit_out_of_turn_is_refused_whole(mut tester: Tester) {
    let last = tester.apply([PutLongestLease(Duration::from_secs(1))]).await;
    let skipping = CommitId { number: last.number + 2, ..last };
    let stale = CommitId { epoch: last.epoch - 1, number: last.number + 1 };
    for commit in [last, skipping, stale] {
        assert!(tester.storage.apply(commit, vec![PutLongestLease(Duration::ZERO)]).await.is_err());
    }
    assert_eq!(tester.storage.longest_lease().await.unwrap(), Duration::from_secs(1));
}

async fn a_run_is_active_until_it_ends_and_again_once_it_is_reopened(mut tester: Tester) {
    let header = Header { batch: "batch".to_owned(), workflow: "w".repeat(10_000), ..Header::default() };
    let run = tester.add_run("a", header).await;
    let other = tester.add_run("ab", Header::default()).await;
    assert_eq!(tester.active("a").await, [(run.clone(), "batch".to_owned(), false)]);
    let sleeping = Dormancy { wake_at_ms: Some(7), approvals: 2, owner: "me".to_owned() };
    for dormancy in [None, Some(Dormancy::default()), None, Some(sleeping)] {
        let (namespace, batch) = ("a".to_owned(), "batch".to_owned());
        tester.apply([AdmitRun { run: run.clone(), namespace, batch, dormancy: dormancy.clone() }]).await;
        assert_eq!(tester.active("a").await, [(run.clone(), "batch".to_owned(), true)]);
        assert_eq!(tester.storage.active_runs(&Namespace::stored("a")).await.unwrap()[0].dormancy, dormancy);
    }

    let summary = tester.storage.summary(&run).await.unwrap();
    tester.end_run(&run, 5).await;
    assert_eq!(tester.active("a").await, []);
    assert_eq!(tester.storage.namespaces().await.unwrap(), BTreeSet::from([Namespace::stored("ab")]));
    assert_eq!(tester.storage.newest_run().await.unwrap(), Some(other));

    let header = Box::new(Header { workflow: "short".to_owned(), ..tester.storage.header(&run).await.unwrap() });
    tester.apply([ReopenRun { run: run.clone(), header, summary, is_admitted: false }]).await;
    assert_eq!(tester.active("a").await, [(run.clone(), "batch".to_owned(), false)]);
    assert_eq!(tester.storage.active_runs(&Namespace::stored("a")).await.unwrap()[0].dormancy, None);
    assert_eq!(tester.storage.header(&run).await.unwrap().workflow, "short");
    assert_eq!(tester.storage.namespaces().await.unwrap().len(), 2);
}

async fn changes_come_back_in_order_and_in_pages(mut tester: Tester) {
    let run = tester.add_run("a", Header::default()).await;
    let change = |sequence: u64| Change { at_ms: sequence, path: "p".repeat(100_000), ..Change::default() };
    for after in (0..40).step_by(2) {
        tester
            .apply([AddChanges { run: run.clone(), after, changes: vec![change(after + 1), change(after + 2)] }])
            .await;
    }
    assert_eq!(tester.storage.last_sequence(&run).await.unwrap(), 40);
    let some = tester.storage.changes(&run, 4..=7).await.unwrap();
    assert!(some.items.iter().map(|(sequence, _)| *sequence).eq(4..=7) && !some.has_more);
    assert!(tester.storage.changes(&run, 1..=u64::MAX).await.unwrap().has_more);
    let mut seen = Vec::new();
    let note = |sequence, change: Change| seen.push((sequence, change.at_ms, change.path.len()));
    tester.storage.visit_changes(&run, 5, note).await.unwrap();
    assert!(seen.into_iter().eq((6..=40).map(|sequence| (sequence, sequence, 100_000))));
}

async fn lists_give_what_their_filters_match(mut tester: Tester) {
    let runs = random_runs(&mut tester, 7, 120).await;
    let mut rng = Rng::with_seed(7);
    let mut listed = 0;
    for _ in 0..300 {
        let (batch, like) = rng.choice(&runs).unwrap();
        let filter = RunFilter {
            namespace: Namespace::stored(&like.namespace),
            status: rng.bool().then(|| like.status()),
            name: rng.bool().then(|| like.name.clone()),
            labels: like.labels.clone().into_iter().filter(|_| rng.bool()).collect::<BTreeMap<_, _>>(),
            batch: Some(batch.clone()).filter(|batch| !batch.is_empty() && rng.bool()),
        };
        let before: Option<RunId> = rng.bool().then(|| rng.choice(&runs).unwrap().1.id.parse().unwrap());
        let matches = |(batch, run): &&(String, RunSummary)| {
            run.namespace == like.namespace
                && before.as_ref().is_none_or(|before| run.id.as_str() < before.as_str())
                && (filter.status.is_none() || run.status == like.status)
                && (filter.name.is_none() || run.name == like.name)
                && filter.batch.iter().all(|wanted| wanted == batch)
                && filter.labels.iter().all(|(name, value)| run.labels.get(name) == Some(value))
        };
        let wanted: Vec<_> = runs.iter().rev().filter(matches).take(9).map(|(_, run)| run.clone()).collect();
        assert_eq!(tester.storage.runs(&filter, before.as_ref(), 9).await.unwrap(), wanted, "{filter:?}");
        listed += wanted.len();
    }
    assert!(listed > 1000);
}

async fn a_list_of_all_runs_misses_none_that_ends_meanwhile(mut tester: Tester) {
    let mut runs = Vec::new();
    for _ in 0..200 {
        runs.push(tester.add_run("a", Header::default()).await);
    }
    let storage = Arc::clone(&tester.storage);
    let all =
        RunFilter { namespace: Namespace::stored("a"), status: None, name: None, labels: BTreeMap::new(), batch: None };
    for run in &runs {
        let (listed, ()) = tokio::join!(storage.runs(&all, None, 1000), tester.end_run(run, 1));
        assert_eq!(listed.unwrap().len(), runs.len());
    }
}

async fn a_removed_run_leaves_only_its_changes(mut tester: Tester) {
    let header = Header {
        workflow: "workflow".into(),
        inputs: Some(blob("inputs")),
        key: "k".into(),
        position: 2,
        mounts: vec![PassedMount { list: Some(Blob { digest: "list".to_owned(), size: 1 }), ..PassedMount::default() }],
        ..Header::default()
    };
    let run = tester.add_run("a", header).await;
    let id = || run.clone();
    let log = Log { form: Some(log::Form::Blob(Blob { digest: "log".to_owned(), size: 1 })) };
    let entry = Entry { id: 1, blobs: vec!["layer".to_owned()], ..Entry::default() };
    tester
        .apply([
            AddChanges {
                run: id(),
                after: 0,
                changes: vec![Change { output: Some(blob("output")), ..Change::default() }],
            },
            AddKeyUse { key: "k".to_owned(), position: 2, used: KeyUse { run: run.to_string(), ..KeyUse::default() } },
            PutLog { run: id(), name: log_name("a", 1), log: log.clone() },
            PutCheckpoint { run: id(), task: "t".to_owned(), index: 0, value: blob("checkpoint") },
            AddEntry { run: id(), conversation: conversation_name("a"), entry: entry.clone() },
            PutSession { run: id(), session: Session { id: run.to_string(), ..Session::default() } },
        ])
        .await;
    let storage = Arc::clone(&tester.storage);
    let named = storage.named_blobs().await.unwrap();
    let digests: BTreeSet<_> = named
        .blobs
        .iter()
        .chain(&named.workflows)
        .chain(&named.file_lists)
        .map(|(_, digest)| digest.as_str())
        .collect();
    assert_eq!(digests, ["checkpoint", "inputs", "layer", "list", "log", "output", "workflow"].into());
    assert_eq!(named.file_lists, [(Namespace::stored("a"), "list".to_owned())].into());
    assert_eq!(storage.log(&run, &log_name("a", 1)).await.unwrap(), Some(log));
    assert_eq!(storage.entries(&run, "a", 0).await.unwrap().items, [entry]);
    assert!(storage.entries_name(&run, "layer").await.unwrap() && storage.sessions().await.unwrap().len() == 1);
    assert_eq!(storage.first_key_use("k").await.unwrap().unwrap().run, run.as_str());

    assert!(storage.key_uses("k", 2, 1).await.unwrap().into_keys().eq([2]));
    assert!(storage.key_uses("k", 3, 10).await.unwrap().is_empty());

    tester.end_run(&run, 5).await;
    let summary = storage.summary(&run).await.unwrap();
    tester.apply([AddDeletedRun { run: id(), summary: summary.clone() }, RemoveRun { run: id() }]).await;
    assert_eq!(storage.deleted_run(&run).await.unwrap(), Some(summary));
    assert!(matches!(storage.header(&run).await, Err(Error::NotFound(_))));
    assert!(storage.key_uses("k", 0, 10).await.unwrap().is_empty() && storage.session(&run).await.unwrap().is_none());
    assert!(
        storage.checkpoints(&run, "t").await.unwrap().is_empty() && !storage.entries_name(&run, "layer").await.unwrap()
    );
    assert!(storage.named_blobs().await.unwrap().blobs.is_empty());
    assert_eq!(storage.last_sequence(&run).await.unwrap(), 1);
    tester.apply([RemoveChanges { run: id() }, RemoveRun { run: id() }]).await;
    assert_eq!(storage.last_sequence(&run).await.unwrap(), 0);
    assert_eq!(storage.deleted_run(&run).await.unwrap(), None);
}

async fn a_record_that_is_put_again_replaces_a_longer_one(mut tester: Tester) {
    let run = tester.add_run("a", Header::default()).await;
    let namespace = Namespace::stored("a");
    let records = |size: usize| {
        let namespace = "a".to_owned();
        let name = "n".to_owned();
        let text = "x".repeat(size);
        let token = Token { namespace: namespace.clone(), name: name.clone(), ..Token::default() };
        [
            PutCheckpoint { run: run.clone(), task: "t".to_owned(), index: 0, value: Value::json(&text) },
            PutToken(StoredToken { token, hash: text.clone() }),
            PutSecret(StoredSecret {
                namespace: namespace.clone(),
                name: name.clone(),
                sealed: vec![1; size],
                set_at_ms: 1,
            }),
            PutSchedule(ScheduleState { namespace, name, workflow: text, ..ScheduleState::default() }),
        ]
    };
    tester.apply(records(20_000)).await;
    tester.apply(records(9_000).into_iter().chain(records(5))).await;
    let storage = Arc::clone(&tester.storage);
    assert_eq!(storage.checkpoints(&run, "t").await.unwrap(), [Value::json("xxxxx")]);
    assert!(matches!(&storage.tokens().await.unwrap()[..], [only] if only.hash.len() == 5));
    assert!(matches!(&storage.secrets(&namespace).await.unwrap()[..], [only] if only.sealed.len() == 5));
    assert!(matches!(&storage.schedules(&namespace).await.unwrap()[..], [only] if only.workflow.len() == 5));
    assert!(storage.secrets(&Namespace::default()).await.unwrap().is_empty());

    let named = || ("a".to_owned(), "n".to_owned());
    let (namespace_of_secret, secret) = named();
    let (namespace_of_schedule, schedule) = named();
    tester
        .apply([
            RemoveSecret { namespace: namespace_of_secret, name: secret },
            RemoveSchedule { namespace: namespace_of_schedule, name: schedule },
            RemoveCheckpoints { run: run.clone() },
            AddEntry {
                run: run.clone(),
                conversation: conversation_name("p"),
                entry: Entry { id: 1, ..Entry::default() },
            },
            RemoveConversation { run: run.clone(), conversation: conversation_name("p") },
        ])
        .await;
    assert!(
        storage.secrets(&namespace).await.unwrap().is_empty()
            && storage.schedules(&namespace).await.unwrap().is_empty()
    );
    assert!(storage.checkpoints(&run, "t").await.unwrap().is_empty());
    assert!(storage.entries(&run, "p", 0).await.unwrap().items.is_empty());
}

fn audit(namespace: &str, commit: CommitId, at_ms: u64) -> Mutation {
    AddAudit {
        namespace: Namespace::stored(namespace),
        commit,
        entries: vec![AuditEntry { at_ms, ..AuditEntry::default() }],
    }
}

async fn the_journal_and_the_audit_record_follow_the_order_of_commits(mut tester: Tester) {
    let mut commits = Vec::new();
    for at_ms in 1..=4 {
        let commit = tester.next_commit();
        let spans = vec![Span { namespace: "a".to_owned(), after: 0, last: 10, ..Span::default() }];
        let journal = AddToJournal { commit, spans };
        commits.push(tester.apply([journal, audit("a", commit, at_ms), audit("ab", commit, 9)]).await);
    }
    tester.apply([RemoveFromJournal { commit: commits[0], namespaces: ["a".to_owned()].into() }]).await;
    let journal = async |last, weight_max| {
        Vec::from_iter(tester.storage.journal(last, weight_max).await.unwrap().into_iter().map(|(commit, _)| commit))
    };
    assert_eq!(journal(commits[2], 100).await, commits[1..3]);
    assert_eq!(journal(commits[3], 10).await, commits[1..2]);
    let page = tester.storage.audit(&Namespace::stored("a"), Some(commits[3]), 2).await.unwrap();
    let found: Vec<_> = page.iter().map(|(commit, entries)| (*commit, entries[0].at_ms)).collect();
    assert_eq!(found, [(commits[2], 3), (commits[1], 2)]);
}

async fn only_what_has_expired_is_offered_for_removal(mut tester: Tester) {
    let mut runs = Vec::new();
    for time_ms in [10, 30, 15] {
        let run = tester.add_run("a", Header::default()).await;
        tester.end_run(&run, time_ms).await;
        runs.push(run);
        let result = CachedResult { at_ms: time_ms, until_ms: time_ms, ..CachedResult::default() };
        let start = RateStart { until_ms: time_ms, namespace: "a".to_owned(), key: "k".to_owned() };
        let lease = Lease { epoch: 1, number: time_ms };
        let audit = audit("a", tester.next_commit(), time_ms);
        tester.apply([PutCached { key: "k".to_owned(), result }, PutRateStart { lease, start }, audit]).await;
    }
    tester.add_run("a", Header::default()).await;
    let storage = Arc::clone(&tester.storage);
    let ended =
        async |after| Vec::from_iter(storage.ended_before(20, after, 1).await.unwrap().into_iter().map(|run| run.id));
    assert_eq!(ended(None).await, [runs[0].as_str()]);
    assert_eq!(ended(Some(&runs[0])).await, [runs[2].as_str()]);
    assert!(ended(Some(&runs[2])).await.is_empty());

    assert_eq!(storage.expired(20, 12, 2).await.unwrap().len(), 2);
    let removals = storage.expired(20, 12, 100).await.unwrap();
    assert_eq!(removals.len(), 5);
    tester.apply(removals).await;
    assert!(storage.expired(20, 12, 100).await.unwrap().is_empty());
    assert_eq!(storage.cached("k").await.unwrap().unwrap().at_ms, 30);
    assert_eq!(storage.rate_starts(&Namespace::stored("a")).await.unwrap().len(), 1);
}

async fn tallies_add_up_by_their_keys_and_go_at_zero(mut tester: Tester) {
    let tally = |namespace: &str, batch: &str, code: &str, runs, at_ms| {
        AddToTally(Tally {
            namespace: namespace.to_owned(),
            batch: batch.to_owned(),
            status: Status::Failed.into(),
            cause: Some(Cause { code: code.to_owned(), ..Cause::default() }),
            runs,
            first_at_ms: at_ms,
            last_at_ms: at_ms,
            text: format!("\0 at {at_ms}"),
        })
    };
    tester.apply([tally("a", "b", "exit", 2, 1), tally("a", "b", "http", 1, 1), tally("a", "bb", "exit", 1, 1)]).await;
    tester.apply([tally("a", "b", "exit", 3, 5), tally("a", "b", "http", -1, 5), tally("ab", "b", "exit", 1, 5)]).await;
    let namespace = Namespace::stored("a");
    let [only] = &tester.storage.tallies(&namespace, Some("b")).await.unwrap()[..] else { panic!("not one") };
    assert_eq!((only.runs, only.first_at_ms, only.last_at_ms, only.text.as_str()), (5, 1, 5, "\0 at 1"));
    assert_eq!(tester.storage.tallies(&namespace, None).await.unwrap().len(), 2);
}

async fn earlier_versions_keep_their_blobs_and_go_with_their_workflow(mut tester: Tester) {
    let state = |name: &str, earlier_versions| ScheduleState {
        namespace: "a".to_owned(),
        name: name.to_owned(),
        workflow: format!("{name} {earlier_versions}"),
        earlier_versions,
        ..ScheduleState::default()
    };
    for name in ["n", "nn"] {
        let earlier = (0..300).map(|earlier_versions| AddVersion(state(name, earlier_versions).newest()));
        tester.apply(earlier.chain([PutSchedule(state(name, 300))])).await;
    }
    let (storage, namespace) = (Arc::clone(&tester.storage), Namespace::stored("a"));
    let versions = storage.versions(&namespace, "n", 9..=299).await.unwrap();
    assert!(versions.iter().map(|version| version.number).eq(9..=299));
    assert_eq!(storage.named_blobs().await.unwrap().workflows.len(), 602);
    tester.apply([RemoveVersion(versions[1].clone())]).await;
    assert!(storage.versions(&namespace, "n", 9..=11).await.unwrap().iter().map(|version| version.number).eq([9, 11]));
    tester.apply([RemoveSchedule { namespace: "a".to_owned(), name: "n".to_owned() }]).await;
    assert!(storage.schedule(&namespace, "n").await.unwrap().is_none());
    assert!(storage.versions(&namespace, "n", 0..=u32::MAX).await.unwrap().is_empty());
    assert_eq!(storage.schedule(&namespace, "nn").await.unwrap().unwrap().earlier_versions, 300);
    assert_eq!(storage.named_blobs().await.unwrap().workflows.len(), 301);
}

async fn a_quota_is_replaced_whole(mut tester: Tester) {
    let of = |namespace: &str| Quota { namespace: namespace.to_owned(), ..Quota::default() };
    tester.apply([PutQuota(Quota { weight: Some(2), ..of("a") }), PutQuota(of("ab"))]).await;
    let new = Quota { active_runs: Some(0), ..of("a") };
    tester.apply([PutQuota(new.clone())]).await;
    assert_eq!(tester.storage.quotas(Some(&Namespace::stored("a"))).await.unwrap(), [new]);
    assert_eq!(tester.storage.quotas(None).await.unwrap().len(), 2);
}
