//! The reads that are made for many runs at once.

use std::ops::RangeInclusive;

use futures_util::FutureExt;
use tokio_postgres::Row;

use super::batching::Batched;
use super::connection::{Pool, decode};
use super::numbers::{signed, unsigned};
use crate::Result;
use crate::run_id::RunId;
use crate::store::records::{Change, Changes};
use crate::store::storage::{PAGE_BYTES, Page};

/// Each may bring a page.
const RANGES_MAX: usize = 64;
const KEYS_MAX: usize = 256;

const HEADERS: &str = "
    SELECT place, record FROM unnest($1::text[]) WITH ORDINALITY wanted (id, place),
    LATERAL (SELECT header AS record FROM run WHERE id = wanted.id LIMIT 1) found";
const SUMMARIES: &str = "
    SELECT place, record FROM unnest($1::text[]) WITH ORDINALITY wanted (id, place),
    LATERAL (SELECT summary AS record FROM run WHERE id = wanted.id LIMIT 1) found";
const FIRST_KEY_USES: &str = "
    SELECT place, record FROM unnest($1::text[]) WITH ORDINALITY wanted (key, place),
    LATERAL (SELECT record FROM key_use WHERE key = wanted.key ORDER BY position LIMIT 1) first";
const NEWEST_CACHED: &str = "
    SELECT place, record FROM unnest($1::text[]) WITH ORDINALITY wanted (key, place),
    LATERAL (SELECT record FROM cached WHERE key = wanted.key ORDER BY at_ms DESC LIMIT 1) newest";
/// A row holds the changes up to its `last`, so the range ends in the first row that reaches its end.
const CHANGES: &str = "
    SELECT place, page.last, record, has_next
    FROM unnest($1::text[], $2::int8[], $3::int8[]) WITH ORDINALITY wanted (run, first, last, place),
    LATERAL (
        SELECT last, record, lead(last) OVER onwards IS NOT NULL AS has_next,
            sum(octet_length(record)) OVER onwards - octet_length(record) AS bytes_before
        FROM change
        WHERE run = wanted.run AND last >= wanted.first
            AND last <= coalesce((SELECT min(last) FROM change WHERE run = wanted.run AND last >= wanted.last), wanted.last)
        WINDOW onwards AS (ORDER BY last ROWS UNBOUNDED PRECEDING)
        ORDER BY last LIMIT 1000
    ) page
    WHERE bytes_before < $4::int8";

/// A row with the column `record`, if the key has one.
pub type Records = Batched<String, Option<Row>>;

pub struct Reads {
    pub headers: Records,
    pub summaries: Records,
    pub first_key_uses: Records,
    pub newest_cached: Records,
    changes: Batched<(RunId, RangeInclusive<u64>), Vec<Row>>,
}

impl Reads {
    pub fn new(pool: &Pool) -> Self {
        Self {
            headers: Batched::new(pool.clone(), KEYS_MAX, |pool, keys| by_key(pool, HEADERS, keys).boxed()),
            summaries: Batched::new(pool.clone(), KEYS_MAX, |pool, keys| by_key(pool, SUMMARIES, keys).boxed()),
            first_key_uses: Batched::new(pool.clone(), KEYS_MAX, |pool, keys| {
                by_key(pool, FIRST_KEY_USES, keys).boxed()
            }),
            newest_cached: Batched::new(pool.clone(), KEYS_MAX, |pool, keys| by_key(pool, NEWEST_CACHED, keys).boxed()),
            changes: Batched::new(pool.clone(), RANGES_MAX, |pool, ranges| rows_of_changes(pool, ranges).boxed()),
        }
    }

    pub async fn changes(&self, run: &RunId, sequences: RangeInclusive<u64>) -> Result<Page<(u64, Change)>> {
        let mut page = Page { items: Vec::new(), has_more: false };
        for row in self.changes.read((run.clone(), sequences.clone())).await? {
            let Changes { changes } = decode(&row, "record")?;
            let first = (unsigned(&row, "last")? + 1).saturating_sub(changes.len() as u64);
            page.items.extend((first..).zip(changes).filter(|(sequence, _)| sequences.contains(sequence)));
            page.has_more = row.try_get("has_next")?;
        }
        Ok(page)
    }
}

impl Records {
    /// It is decoded here, so that a damaged record fails only its own reader.
    pub async fn record<T: prost::Message + Default>(&self, key: &str) -> Result<Option<T>> {
        self.read(key.to_owned()).await?.map(|row| decode(&row, "record")).transpose()
    }
}

async fn by_key(pool: &Pool, sql: &str, keys: Vec<String>) -> Result<Vec<Option<Row>>> {
    let rows = by_place(pool.query(sql, &[&keys]).await?, keys.len())?;
    Ok(rows.into_iter().map(|mut rows| rows.pop()).collect())
}

async fn rows_of_changes(pool: &Pool, ranges: Vec<(RunId, RangeInclusive<u64>)>) -> Result<Vec<Vec<Row>>> {
    let runs: Vec<&str> = ranges.iter().map(|(run, _)| run.as_str()).collect();
    let firsts: Vec<i64> = ranges.iter().map(|(_, range)| signed(*range.start())).collect();
    let lasts: Vec<i64> = ranges.iter().map(|(_, range)| signed(*range.end())).collect();
    let mut rows = by_place(pool.query(CHANGES, &[&runs, &firsts, &lasts, &(PAGE_BYTES as i64)]).await?, ranges.len())?;
    for rows in &mut rows {
        rows.sort_by_key(|row| unsigned(row, "last").unwrap_or(0));
    }
    Ok(rows)
}

/// The rows of each key, by their column `place`, which counts from 1.
fn by_place(rows: Vec<Row>, keys: usize) -> Result<Vec<Vec<Row>>> {
    let mut sorted: Vec<Vec<Row>> = std::iter::repeat_with(Vec::new).take(keys).collect();
    for row in rows {
        if let Some(own) = sorted.get_mut((unsigned(&row, "place")? as usize).wrapping_sub(1)) {
            own.push(row);
        }
    }
    Ok(sorted)
}
