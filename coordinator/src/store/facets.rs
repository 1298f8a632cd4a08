//! A facet is what a list can be filtered by, such as one label with one value. Its digest is stored, and never changes.

use std::collections::{BTreeMap, BTreeSet};

use droveway_proto::v1::RunSummary;
use ring::digest::{SHA256, digest};

use super::storage::RunFilter;

/// It is short and of one length, whatever the user's text.
pub type Facet = [u8; 12];

/// Neither a namespace nor a label holds a newline.
pub fn facet(namespace: &str, kind: &str, value: &str) -> Facet {
    let digest = digest(&SHA256, format!("{namespace}\n{kind}\n{value}").as_bytes());
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// Those that never change: its name, its labels and its batch.
pub fn of_run(summary: &RunSummary) -> BTreeSet<Facet> {
    let batch = Some(summary.batch.as_str()).filter(|batch| !batch.is_empty());
    all_of(&summary.namespace, Some(&summary.name), &summary.labels, batch)
}

/// The same, of a filter.
pub fn of_filter(filter: &RunFilter) -> BTreeSet<Facet> {
    all_of(&filter.namespace, filter.name.as_deref(), &filter.labels, filter.batch.as_deref())
}

fn all_of(
    namespace: &str,
    name: Option<&str>,
    labels: &BTreeMap<String, String>,
    batch: Option<&str>,
) -> BTreeSet<Facet> {
    let of_labels = labels.iter().map(|(name, value)| facet(namespace, &format!("label {name}"), value));
    let of_name = name.map(|name| facet(namespace, "name", name));
    let of_batch = batch.map(|batch| facet(namespace, "batch", batch));
    of_labels.chain(of_name).chain(of_batch).collect()
}
