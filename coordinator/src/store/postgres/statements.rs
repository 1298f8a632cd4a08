//! The statements that write. Each takes one array for each column, so it costs the same for one row as for many.
//!
//! None leaves a join to the planner. Planned while its table is small, a join would read all of the table for each key
//! once it has grown. So each key gets its own look at the index, in a subquery that cannot be merged.

macro_rules! delete_by_key {
    ($table:literal, $columns:literal, $arrays:literal) => {
        concat!(
            "DELETE FROM ",
            $table,
            " WHERE ctid = ANY(ARRAY(SELECT found.ctid FROM unnest(",
            $arrays,
            ") old, ",
            "LATERAL (SELECT ctid FROM ",
            $table,
            " WHERE (",
            $columns,
            ") = ROW(old.*) OFFSET 0) found))"
        )
    };
}

/// They run in this order: all that adds, and then all that removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub enum Statement {
    AddRun,
    AdmitRun,
    UpdateRun,
    AddChanges,
    AddDeletedRun,
    AddKeyUse,
    PutLog,
    PutCheckpoint,
    AddEntry,
    PutSession,
    NameBlob,
    PutCached,
    PutRateStart,
    PutSchedule,
    AddVersion,
    PutQuota,
    AddToTally,
    PutSecret,
    PutToken,
    PutLongestLease,
    PutBlobGeneration,
    AddToJournal,
    AddAudit,
    /// No commit adds again what these two remove, so nothing that follows has to wait for them.
    RemoveEmptyTally,
    RemoveFromJournal,
    /// It undoes an end, and so counts as a removal.
    ReopenRun,
    RemoveRun,
    RemoveChanges,
    RemoveCheckpoints,
    RemoveConversation,
    RemoveCached,
    RemoveRateStart,
    RemoveSchedule,
    RemoveVersion,
    RemoveVersions,
    RemoveSecret,
    RemoveBlobGeneration,
    RemoveAudit,
    ReleaseNamespace,
}

impl Statement {
    /// Whether what is added later must not run before it.
    pub fn is_a_removal(self) -> bool {
        self > Self::RemoveFromJournal
    }

    pub fn sql(self) -> &'static str {
        match self {
            Self::AddRun => {
                "WITH new AS (
                     INSERT INTO run SELECT * FROM unnest(
                         $1::text[], $2::text[], $3::int8[], $4::int8[], $5::bool[], $6::text[], $7::text[], $8::int8[],
                         $9::text[], $10::text[], $11::bytea[], $12::bytea[], $13::bytea[])
                     RETURNING id, facets)
                 INSERT INTO facet SELECT substr(facets, at, 12), id FROM new, generate_series(1, length(facets), 12) at"
            }
            Self::AdmitRun => {
                "UPDATE run SET is_admitted = true, dormancy = CASE WHEN new.is_dormant THEN new.dormancy END
                 FROM unnest($1::text[], $2::bool[], $3::bytea[]) new (id, is_dormant, dormancy),
                     LATERAL (SELECT ctid FROM run WHERE id = new.id LIMIT 1) found
                 WHERE run.ctid = found.ctid"
            }
            Self::UpdateRun => {
                "UPDATE run SET status = new.status, ended_at_ms = new.ended_at_ms, summary = new.summary
                 FROM unnest($1::text[], $2::int8[], $3::int8[], $4::bytea[]) new (id, status, ended_at_ms, summary),
                     LATERAL (SELECT ctid FROM run WHERE id = new.id LIMIT 1) found
                 WHERE run.ctid = found.ctid"
            }
            Self::AddChanges => "INSERT INTO change SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[])",
            Self::AddDeletedRun => {
                "INSERT INTO deleted_run SELECT * FROM unnest($1::text[], $2::bytea[]) ON CONFLICT DO NOTHING"
            }
            Self::AddKeyUse => {
                "INSERT INTO key_use SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[])
                 ON CONFLICT (key, position) DO UPDATE SET record = excluded.record"
            }
            Self::PutLog => {
                "INSERT INTO log SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
                 ON CONFLICT (run, name) DO UPDATE SET record = excluded.record"
            }
            Self::PutCheckpoint => {
                "INSERT INTO checkpoint SELECT * FROM unnest($1::text[], $2::text[], $3::int8[], $4::bytea[])
                 ON CONFLICT (run, task, index) DO UPDATE SET record = excluded.record"
            }
            Self::AddEntry => {
                "INSERT INTO entry SELECT * FROM unnest($1::text[], $2::text[], $3::int8[], $4::bytea[])
                 ON CONFLICT (run, conversation, id) DO UPDATE SET record = excluded.record"
            }
            Self::PutSession => {
                "INSERT INTO session SELECT * FROM unnest($1::text[], $2::bytea[])
                 ON CONFLICT (run) DO UPDATE SET record = excluded.record"
            }
            Self::NameBlob => {
                "INSERT INTO run_blob SELECT * FROM unnest($1::text[], $2::text[], $3::text[]) ON CONFLICT DO NOTHING"
            }
            Self::PutCached => {
                "INSERT INTO cached SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[], $4::bytea[])
                 ON CONFLICT (key, at_ms) DO UPDATE SET until_ms = excluded.until_ms, record = excluded.record"
            }
            Self::PutRateStart => {
                "INSERT INTO rate_start SELECT * FROM unnest($1::int8[], $2::int8[], $3::text[], $4::int8[], $5::bytea[])
                 ON CONFLICT (epoch, number) DO UPDATE SET until_ms = excluded.until_ms, record = excluded.record"
            }
            Self::PutSchedule => {
                "INSERT INTO schedule SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
                 ON CONFLICT (namespace, name_digest) DO UPDATE SET record = excluded.record"
            }
            Self::AddVersion => {
                "INSERT INTO workflow_version SELECT * FROM unnest($1::text[], $2::text[], $3::int8[], $4::bytea[])"
            }
            Self::PutQuota => {
                "INSERT INTO quota SELECT * FROM unnest($1::text[], $2::bytea[])
                 ON CONFLICT (namespace) DO UPDATE SET record = excluded.record"
            }
            Self::AddToTally => {
                "INSERT INTO tally SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::int8[], $5::int8[], $6::bytea[])
                 ON CONFLICT (namespace, batch, ending) DO UPDATE
                 SET runs = tally.runs + excluded.runs, last_at_ms = greatest(tally.last_at_ms, excluded.last_at_ms)"
            }
            Self::RemoveEmptyTally => {
                "DELETE FROM tally WHERE ctid = ANY(ARRAY(
                     SELECT (SELECT CASE runs WHEN 0 THEN ctid END FROM tally WHERE (namespace, batch, ending) = ROW(old.*))
                     FROM unnest($1::text[], $2::text[], $3::text[]) old))"
            }
            Self::PutSecret => {
                "INSERT INTO secret SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
                 ON CONFLICT (namespace, name) DO UPDATE SET record = excluded.record"
            }
            Self::PutToken => {
                "INSERT INTO token (namespace, name, record) SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
                 ON CONFLICT (namespace, name) DO UPDATE SET revision = excluded.revision, record = excluded.record"
            }
            Self::PutLongestLease => "UPDATE cluster SET longest_lease_ms = ($1::int8[])[1]",
            Self::PutBlobGeneration => {
                "INSERT INTO blob_generation SELECT * FROM unnest($1::text[], $2::text[], $3::int8[])
                 ON CONFLICT (namespace, digest) DO UPDATE SET generation = excluded.generation"
            }
            Self::AddToJournal => {
                "INSERT INTO journal (epoch, number, namespace, weight, record)
                 SELECT * FROM unnest($1::int8[], $2::int8[], $3::text[], $4::int8[], $5::bytea[])"
            }
            Self::AddAudit => {
                "INSERT INTO audit (namespace, epoch, number, last_at_ms, record)
                 SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[], $4::int8[], $5::bytea[])"
            }
            Self::RemoveFromJournal => delete_by_key!("journal", "epoch, number, namespace", "$1::int8[], $2::int8[], $3::text[]"),
            Self::ReopenRun => {
                "UPDATE run SET status = 3, ended_at_ms = 0, is_admitted = new.is_admitted, workflow = new.workflow,
                     first_workflow = new.first_workflow, header = new.header, summary = new.summary, dormancy = NULL
                 FROM unnest($1::text[], $2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bool[])
                     new (id, workflow, first_workflow, header, summary, is_admitted),
                     LATERAL (SELECT ctid FROM run WHERE id = new.id LIMIT 1) found
                 WHERE run.ctid = found.ctid"
            }
            Self::RemoveRun => {
                "WITH old AS (DELETE FROM run WHERE id = ANY($1::text[]) RETURNING id, key, position, facets),
                     keys AS (DELETE FROM key_use WHERE ctid = ANY(ARRAY(
                         SELECT (SELECT ctid FROM key_use WHERE key = old.key AND position = old.position) FROM old))),
                     logs AS (DELETE FROM log WHERE run = ANY($1)),
                     checkpoints AS (DELETE FROM checkpoint WHERE run = ANY($1)),
                     entries AS (DELETE FROM entry WHERE run = ANY($1)),
                     sessions AS (DELETE FROM session WHERE run = ANY($1)),
                     blobs AS (DELETE FROM run_blob WHERE run = ANY($1))
                 DELETE FROM facet WHERE ctid = ANY(ARRAY(
                     SELECT (SELECT ctid FROM facet WHERE facet = substr(facets, at, 12) AND run = old.id)
                     FROM old, generate_series(1, length(facets), 12) at))"
            }
            Self::RemoveChanges => {
                "WITH summaries AS (DELETE FROM deleted_run WHERE run = ANY($1::text[]))
                 DELETE FROM change WHERE run = ANY($1)"
            }
            Self::RemoveCheckpoints => "DELETE FROM checkpoint WHERE run = ANY($1::text[])",
            Self::RemoveConversation => delete_by_key!("entry", "run, conversation", "$1::text[], $2::text[]"),
            Self::RemoveCached => delete_by_key!("cached", "key, at_ms", "$1::text[], $2::int8[]"),
            Self::RemoveRateStart => delete_by_key!("rate_start", "epoch, number", "$1::int8[], $2::int8[]"),
            Self::RemoveSchedule => delete_by_key!("schedule", "namespace, name_digest", "$1::text[], $2::text[]"),
            Self::RemoveVersion => {
                delete_by_key!("workflow_version", "namespace, name_digest, number", "$1::text[], $2::text[], $3::int8[]")
            }
            Self::RemoveVersions => delete_by_key!("workflow_version", "namespace, name_digest", "$1::text[], $2::text[]"),
            Self::RemoveSecret => delete_by_key!("secret", "namespace, name", "$1::text[], $2::text[]"),
            Self::RemoveBlobGeneration => delete_by_key!("blob_generation", "namespace, digest", "$1::text[], $2::text[]"),
            Self::RemoveAudit => delete_by_key!("audit", "namespace, epoch, number", "$1::text[], $2::int8[], $3::int8[]"),
            Self::ReleaseNamespace => {
                "UPDATE namespace SET owner = NULL FROM unnest($1::text[], $2::int8[]) old (name, owner)
                 WHERE (namespace.name, namespace.owner) = (old.name, old.owner)"
            }
        }
    }
}
