//! Sorts mutations into the rows of a few statements.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use bytes::BytesMut;
use droveway_proto::digest_of;
use droveway_proto::v1::RunSummary;
use prost::Message;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::numbers::{of_position, signed};
use super::statements::Statement;
use crate::run_id::RunId;
use crate::store::facets;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::storage::PAGE_BYTES;
use crate::store::tallies::TallyKey;

/// The server takes at most 1 GiB in one message, and a peer takes a statement that lasts for a stuck one.
const ROUND_BYTES_MAX: usize = 8 << 20;
const DIGEST_BYTES_MAX: usize = 100;

/// What a blob is to the run that names it.
enum Role {
    /// Part of an entry in a conversation.
    Entry,
    FileList,
    Other,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Bool(bool),
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, output: &mut BytesMut) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        match self {
            Self::Bool(value) => value.to_sql_checked(kind, output),
            Self::Number(value) => value.to_sql_checked(kind, output),
            Self::Text(value) => value.to_sql_checked(kind, output),
            Self::Bytes(value) => value.to_sql_checked(kind, output),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Cell {
    fn size(&self) -> usize {
        match self {
            Self::Bool(_) | Self::Number(_) => size_of::<i64>(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }
}

fn text(text: &str) -> Cell {
    Cell::Text(text.to_owned())
}

fn id(run: &RunId) -> Cell {
    text(run.as_str())
}

fn number(number: u64) -> Cell {
    Cell::Number(signed(number))
}

fn record(message: &impl Message) -> Cell {
    Cell::Bytes(message.encode_to_vec())
}

fn status(summary: &RunSummary) -> Cell {
    Cell::Number(summary.status.into())
}

/// A workflow's name is the user's text.
pub fn name_digest(name: &str) -> Cell {
    Cell::Text(digest_of(name.as_bytes()).digest)
}

/// A worker or a caller may give any text as a digest. One that fails this names no blob.
pub fn may_be_a_digest(text: &str) -> bool {
    text.len() <= DIGEST_BYTES_MAX && !text.contains('\0')
}

/// The rows of a statement by their keys, since it cannot touch one twice.
type Rows = BTreeMap<Vec<Cell>, Vec<Cell>>;

/// A statement with one array for each of its parameters.
pub struct Write {
    pub statement: Statement,
    pub columns: Vec<Vec<Cell>>,
}

/// Statements that have the effect of the mutations when they run in order.
pub fn writes_of(member: u64, mutations: &[Mutation]) -> Vec<Write> {
    let mut writes = Writes { member, ..Writes::default() };
    for mutation in mutations {
        writes.add(mutation);
    }
    writes.end_round();
    writes.ended
}

#[derive(Default)]
struct Writes {
    member: u64,
    ended: Vec<Write>,
    /// Within a round, each statement runs once.
    round: BTreeMap<Statement, Rows>,
    round_bytes: usize,
    round_removes: bool,
}

impl Writes {
    fn end_round(&mut self) {
        for (statement, rows) in std::mem::take(&mut self.round) {
            let mut columns: Vec<Vec<Cell>> = Vec::new();
            for (key, values) in rows {
                columns.resize_with(key.len() + values.len(), Vec::new);
                for (column, cell) in columns.iter_mut().zip(key.into_iter().chain(values)) {
                    column.push(cell);
                }
            }
            self.ended.push(Write { statement, columns });
        }
        self.round_bytes = 0;
        self.round_removes = false;
    }

    fn row<const K: usize, const V: usize>(&mut self, statement: Statement, key: [Cell; K], values: [Cell; V]) {
        if self.round_bytes >= ROUND_BYTES_MAX || (self.round_removes && !statement.is_a_removal()) {
            self.end_round();
        }
        self.round_removes |= statement.is_a_removal();
        self.round_bytes += key.iter().chain(&values).map(Cell::size).sum::<usize>();
        self.round.entry(statement).or_default().insert(key.into(), values.into());
    }

    fn name_blobs(&mut self, run: &RunId, digests: impl IntoIterator<Item = String>, role: Role) {
        let role = match role {
            Role::Entry => "entry",
            Role::FileList => "file_list",
            Role::Other => "other",
        };
        for digest in digests.into_iter().filter(|digest| may_be_a_digest(digest)) {
            self.row(Statement::NameBlob, [id(run), Cell::Text(digest), text(role)], []);
        }
    }

    fn add(&mut self, mutation: &Mutation) {
        use Mutation::*;
        match mutation {
            AddRun { run, header, summary, is_admitted } => self.add_run(run, header, summary, *is_admitted),
            AdmitRun { run, dormancy, .. } => {
                let values = [Cell::Bool(dormancy.is_some()), record(&dormancy.clone().unwrap_or_default())];
                self.row(Statement::AdmitRun, [id(run)], values);
            }
            MarkStopping { run, summary } | EndRun { run, summary } => self.row(
                Statement::UpdateRun,
                [id(run)],
                [status(summary), number(summary.ended_at_ms), record(summary)],
            ),
            AddToTally(tally) => self.add_to_tally(tally),
            ReopenRun { run, header, summary, is_admitted } => {
                self.name_blobs(run, header.blobs(), Role::Other);
                let values = [
                    text(&header.workflow),
                    text(header.submitted_workflow()),
                    record(&**header),
                    record(summary),
                    Cell::Bool(*is_admitted),
                ];
                self.row(Statement::ReopenRun, [id(run)], values);
            }
            RemoveRun { run } => self.row(Statement::RemoveRun, [id(run)], []),
            AddChanges { run, after, changes } => self.add_changes(run, *after, changes),
            AddDeletedRun { run, summary } => self.row(Statement::AddDeletedRun, [id(run)], [record(summary)]),
            RemoveChanges { run } => self.row(Statement::RemoveChanges, [id(run)], []),
            AddKeyUse { key, position, used } => {
                self.row(Statement::AddKeyUse, [text(key), Cell::Number(of_position(*position))], [record(used)])
            }
            PutLog { run, name, log } => {
                self.row(Statement::PutLog, [id(run), text(name)], [record(log)]);
                self.name_blobs(run, blob_of_log(log), Role::Other);
            }
            PutCheckpoint { run, task, index, value } => {
                self.row(Statement::PutCheckpoint, [id(run), text(task), number(*index)], [record(value)]);
                self.name_blobs(run, blob_of(value), Role::Other);
            }
            RemoveCheckpoints { run } => self.row(Statement::RemoveCheckpoints, [id(run)], []),
            AddEntry { run, conversation, entry } => {
                self.row(Statement::AddEntry, [id(run), text(conversation), number(entry.id)], [record(entry)]);
                self.name_blobs(run, blobs_of_entry(entry), Role::Entry);
            }
            RemoveConversation { run, conversation } => {
                self.row(Statement::RemoveConversation, [id(run), text(conversation)], [])
            }
            PutSession { run, session } => self.row(Statement::PutSession, [id(run)], [record(session)]),
            PutCached { key, result } => self.row(
                Statement::PutCached,
                [text(key), number(result.at_ms)],
                [number(result.until_ms), record(result)],
            ),
            RemoveCached { key, at_ms } => self.row(Statement::RemoveCached, [text(key), number(*at_ms)], []),
            PutRateStart { lease, start } => {
                let values = [text(&start.namespace), number(start.until_ms), record(start)];
                self.row(Statement::PutRateStart, [number(lease.epoch), number(lease.number)], values);
            }
            RemoveRateStart { lease } => {
                self.row(Statement::RemoveRateStart, [number(lease.epoch), number(lease.number)], [])
            }
            PutSchedule(state) => {
                self.row(Statement::PutSchedule, [text(&state.namespace), name_digest(&state.name)], [record(state)])
            }
            RemoveSchedule { namespace, name } => {
                self.row(Statement::RemoveSchedule, [text(namespace), name_digest(name)], []);
                self.row(Statement::RemoveVersions, [text(namespace), name_digest(name)], []);
            }
            AddVersion(version) => {
                let key = [text(&version.namespace), name_digest(&version.name), number(version.number.into())];
                self.row(Statement::AddVersion, key, [record(version)]);
            }
            RemoveVersion(version) => {
                let key = [text(&version.namespace), name_digest(&version.name), number(version.number.into())];
                self.row(Statement::RemoveVersion, key, []);
            }
            PutQuota(quota) => self.row(Statement::PutQuota, [text(&quota.namespace)], [record(quota)]),
            PutSecret(secret) => {
                self.row(Statement::PutSecret, [text(&secret.namespace), text(&secret.name)], [record(secret)])
            }
            RemoveSecret { namespace, name } => self.row(Statement::RemoveSecret, [text(namespace), text(name)], []),
            PutToken(stored) => self.row(
                Statement::PutToken,
                [text(&stored.token.namespace), text(&stored.token.name)],
                [record(stored)],
            ),
            PutLongestLease(lease) => self.row(Statement::PutLongestLease, [], [number(lease.as_millis() as u64)]),
            AddToJournal { commit, spans } => self.add_to_journal(*commit, spans),
            AddAudit { namespace, commit, entries } => {
                let last_at_ms = entries.iter().map(|entry| entry.at_ms).max().unwrap_or(0);
                let values = [number(last_at_ms), record(&AuditEntries { entries: entries.clone() })];
                self.row(Statement::AddAudit, [text(namespace), number(commit.epoch), number(commit.number)], values);
            }
            RemoveFromJournal { commit, namespaces } => {
                for namespace in namespaces {
                    self.row(
                        Statement::RemoveFromJournal,
                        [number(commit.epoch), number(commit.number), text(namespace)],
                        [],
                    );
                }
            }
            RemoveAudit { namespace, commit } => {
                self.row(Statement::RemoveAudit, [text(namespace), number(commit.epoch), number(commit.number)], [])
            }
            ReleaseNamespace(namespace) => {
                self.row(Statement::ReleaseNamespace, [text(namespace), number(self.member)], [])
            }
            PutBlobGeneration { namespace, digest, generation: 0 } => {
                self.row(Statement::RemoveBlobGeneration, [text(namespace), text(digest)], [])
            }
            PutBlobGeneration { namespace, digest, generation } => {
                self.row(Statement::PutBlobGeneration, [text(namespace), text(digest)], [number(*generation)])
            }
        }
    }

    fn add_run(&mut self, run: &RunId, header: &Header, summary: &RunSummary, is_admitted: bool) {
        let values = [
            text(&summary.namespace),
            status(summary),
            number(summary.ended_at_ms),
            Cell::Bool(is_admitted),
            text(&header.batch),
            text(&header.key),
            Cell::Number(of_position(header.position)),
            text(&header.workflow),
            text(header.submitted_workflow()),
            Cell::Bytes(facets::of_run(summary).into_iter().flatten().collect()),
            record(header),
            record(summary),
        ];
        self.row(Statement::AddRun, [id(run)], values);
        self.name_blobs(run, header.file_lists(), Role::FileList);
        self.name_blobs(run, header.blobs(), Role::Other);
    }

    fn add_to_tally(&mut self, tally: &Tally) {
        let TallyKey { namespace, batch, ending } = tally.key();
        let key = || [text(&namespace), text(&batch), text(&ending)];
        self.row(Statement::AddToTally, key(), [Cell::Number(tally.runs), number(tally.last_at_ms), record(tally)]);
        if tally.runs <= 0 {
            self.row(Statement::RemoveEmptyTally, key(), []);
        }
    }

    /// Many changes take several rows, each of about a page.
    fn add_changes(&mut self, run: &RunId, after: u64, changes: &[Change]) {
        let mut encoded = Vec::new();
        for (sequence, change) in (after + 1..).zip(changes) {
            self.name_blobs(run, change.blobs(), Role::Other);
            // This is one item of `Changes`.
            prost::encoding::message::encode(1, change, &mut encoded);
            if encoded.len() >= PAGE_BYTES || sequence == after + changes.len() as u64 {
                self.row(
                    Statement::AddChanges,
                    [id(run), number(sequence)],
                    [Cell::Bytes(std::mem::take(&mut encoded))],
                );
            }
        }
    }

    /// Each namespace has its own row, which goes with it to its next owner.
    fn add_to_journal(&mut self, commit: CommitId, spans: &[Span]) {
        let mut by_namespace = BTreeMap::<&str, Vec<Span>>::new();
        for span in spans {
            by_namespace.entry(&span.namespace).or_default().push(span.clone());
        }
        for (namespace, spans) in by_namespace {
            let values = [number(spans.iter().map(Span::weight).sum()), record(&JournalEntry { spans })];
            self.row(Statement::AddToJournal, [number(commit.epoch), number(commit.number), text(namespace)], values);
        }
    }
}
