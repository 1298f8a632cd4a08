//! What is stored, and what each mutation does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use droveway_proto::v1::{AuditEntry, Entry, Log, Quota, RunSummary, Session, Value};

use super::roll::Roll;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::tallies::TallyKey;

#[derive(Clone)]
pub struct Run {
    pub header: Header,
    pub summary: RunSummary,
    pub is_admitted: bool,
    pub dormancy: Option<Dormancy>,
}

/// What a run owns beside its changes.
#[derive(Clone, Default)]
pub struct Owned {
    pub logs: BTreeMap<String, Log>,
    pub checkpoints: BTreeMap<(String, u64), Value>,
    pub conversations: BTreeMap<String, Vec<Entry>>,
    pub entry_blobs: BTreeSet<String>,
    pub session: Option<Session>,
}

#[derive(Clone, Default)]
pub struct Tables {
    pub roll: Roll,
    pub last_commit: Option<CommitId>,
    pub longest_lease: Duration,
    pub runs: BTreeMap<RunId, Run>,
    pub owned: BTreeMap<RunId, Owned>,
    pub changes: BTreeMap<RunId, Vec<Change>>,
    pub deleted_runs: BTreeMap<RunId, RunSummary>,
    pub key_uses: BTreeMap<(String, u64), KeyUse>,
    pub cached: BTreeMap<(String, u64), CachedResult>,
    pub rate_starts: BTreeMap<(u64, u64), RateStart>,
    pub schedules: BTreeMap<(String, String), ScheduleState>,
    pub versions: BTreeMap<(String, String), Vec<Version>>,
    pub quotas: BTreeMap<String, Quota>,
    pub tallies: BTreeMap<TallyKey, Tally>,
    pub secrets: BTreeMap<(String, String), StoredSecret>,
    pub tokens: BTreeMap<(String, String), StoredToken>,
    /// In the order in which the commits were applied.
    pub journal: Vec<(CommitId, Vec<Span>)>,
    pub audit: BTreeMap<(Namespace, CommitId), Vec<AuditEntry>>,
}

impl Tables {
    fn owned(&mut self, run: RunId) -> &mut Owned {
        self.owned.entry(run).or_default()
    }

    pub fn apply(&mut self, writer: u64, mutation: Mutation) {
        use Mutation::*;
        match mutation {
            AddRun { run, header, summary, is_admitted } => {
                let old = self.runs.insert(run, Run { header: *header, summary, is_admitted, dormancy: None });
                assert!(old.is_none(), "a run is added twice");
            }
            AdmitRun { run, dormancy, .. } => {
                let run = self.runs.get_mut(&run).unwrap();
                assert!(!run.summary.status().has_ended(), "a run is admitted after its end");
                run.is_admitted = true;
                run.dormancy = dormancy;
            }
            MarkStopping { run, summary } | EndRun { run, summary } => {
                self.runs.get_mut(&run).unwrap().summary = summary
            }
            ReopenRun { run, header, summary, is_admitted } => {
                self.runs.insert(run, Run { header: *header, summary, is_admitted, dormancy: None });
            }
            AddToTally(added) => {
                self.tallies.entry(added.key()).and_modify(|stored| stored.add(&added)).or_insert(added);
                self.tallies.retain(|_, tally| tally.runs != 0);
            }
            RemoveRun { run } => {
                self.owned.remove(&run);
                if let Some(Run { header, .. }) = self.runs.remove(&run) {
                    self.key_uses.remove(&(header.key, header.position));
                }
            }
            AddChanges { run, after, changes } => {
                let stored = self.changes.entry(run).or_default();
                assert_eq!(stored.len() as u64, after, "a run's changes have a gap, or two writers");
                stored.extend(changes);
            }
            AddDeletedRun { run, summary } => drop(self.deleted_runs.insert(run, summary)),
            RemoveChanges { run } => {
                self.changes.remove(&run);
                self.deleted_runs.remove(&run);
            }
            AddKeyUse { key, position, used } => drop(self.key_uses.insert((key, position), used)),
            PutLog { run, name, log } => drop(self.owned(run).logs.insert(name, log)),
            PutCheckpoint { run, task, index, value } => drop(self.owned(run).checkpoints.insert((task, index), value)),
            RemoveCheckpoints { run } => self.owned(run).checkpoints.clear(),
            AddEntry { run, conversation, entry } => {
                let owned = self.owned(run);
                owned.entry_blobs.extend(blobs_of_entry(&entry));
                owned.conversations.entry(conversation).or_default().push(entry);
            }
            RemoveConversation { run, conversation } => drop(self.owned(run).conversations.remove(&conversation)),
            PutSession { run, session } => self.owned(run).session = Some(session),
            PutCached { key, result } => drop(self.cached.insert((key, result.at_ms), result)),
            RemoveCached { key, at_ms } => drop(self.cached.remove(&(key, at_ms))),
            PutRateStart { lease, start } => drop(self.rate_starts.insert((lease.epoch, lease.number), start)),
            RemoveRateStart { lease } => drop(self.rate_starts.remove(&(lease.epoch, lease.number))),
            PutSchedule(state) => drop(self.schedules.insert((state.namespace.clone(), state.name.clone()), state)),
            RemoveSchedule { namespace, name } => {
                let key = (namespace, name);
                self.schedules.remove(&key);
                self.versions.remove(&key);
            }
            AddVersion(version) => {
                self.versions.entry((version.namespace.clone(), version.name.clone())).or_default().push(version)
            }
            RemoveVersion(Version { namespace, name, number, .. }) => {
                self.versions.entry((namespace, name)).or_default().retain(|version| version.number != number)
            }
            PutQuota(quota) => drop(self.quotas.insert(quota.namespace.clone(), quota)),
            PutSecret(secret) => drop(self.secrets.insert((secret.namespace.clone(), secret.name.clone()), secret)),
            RemoveSecret { namespace, name } => drop(self.secrets.remove(&(namespace, name))),
            PutToken(stored) => {
                self.tokens.insert((stored.token.namespace.clone(), stored.token.name.clone()), stored);
            }
            PutLongestLease(lease) => self.longest_lease = lease,
            ReleaseNamespace(namespace) => self.roll.release(&namespace, writer),
            PutBlobGeneration { .. } => unreachable!("the store in memory has no shared blobs"),
            AddToJournal { commit, spans } => self.journal.push((commit, spans)),
            AddAudit { namespace, commit, entries } => drop(self.audit.insert((namespace, commit), entries)),
            RemoveFromJournal { commit, namespaces } => self.journal.retain_mut(|(own, spans)| {
                spans.retain(|span| *own != commit || !namespaces.contains(&span.namespace));
                !spans.is_empty()
            }),
            RemoveAudit { namespace, commit } => drop(self.audit.remove(&(namespace, commit))),
        }
    }
}
