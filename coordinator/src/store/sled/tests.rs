//! What only this backend has: parts, formats, snapshots and its migration.

use std::collections::BTreeMap;
use std::path::Path;

use droveway_proto::v1::{Status, Value};
use futures_util::FutureExt;

use super::batch::Batch;
use super::integrity::Ledger;
use super::tree::Tree;
use super::{Sled, keys, migration, opening};
use crate::Error;
use crate::namespace::Namespace;
use crate::store::tests::{Tester, random_runs};
use crate::store::{Change, CommitId, Mutation, Storage};

fn open(folder: &Path) -> crate::Result<Sled> {
    Sled::open(&folder.join("store"), "aaaaaa")
}

/// sled lets go of its own lock some time after it is dropped, so a store is opened again as a copy.
fn copy_of(folder: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    let copied = std::process::Command::new("cp").arg("-r").arg(folder.join(".")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    copy
}

fn open_raw(folder: &Path) -> (Tree, Ledger) {
    let (db, ledger) = opening::open_and_verify(&folder.join("store")).unwrap();
    (Tree(db), ledger)
}

/// Without the settings.
fn content(tree: &Tree) -> BTreeMap<Vec<u8>, Vec<u8>> {
    tree.0.range([b'a']..).map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

#[tokio::test]
async fn large_records_never_reach_sleds_unsynced_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut tester = Tester::new(open(folder.path()).unwrap());
    let run = tester.add_run("default", Default::default()).await;
    for after in 0..40 {
        let changes = vec![Change { output: Some(Value::json("x".repeat(200_000))), ..Change::default() }];
        tester.apply([Mutation::AddChanges { run: run.clone(), after, changes }]).await;
    }
    assert_eq!(std::fs::read_dir(folder.path().join("store/blobs")).unwrap().count(), 0);
}

#[test]
fn a_store_in_use_or_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let _first = open(folder.path()).unwrap();
    assert!(matches!(open(folder.path()), Err(Error::InUse(_))));

    let newer = copy_of(folder.path());
    let (_tree, mut ledger) = open_raw(newer.path());
    let mut batch = Batch::default();
    batch.set(keys::FORMAT, 3_u64.to_be_bytes());
    ledger.apply(batch).and_then(|()| ledger.sync()).unwrap();
    let refusal = open(copy_of(newer.path()).path()).err().unwrap().to_string();
    assert!(refusal.contains("has format 3") && refusal.contains("upgrade"), "{refusal}");
}

#[test]
fn a_snapshot_beside_commits_is_the_store_after_one_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let sled = open(folder.path()).unwrap();
    let run: crate::run_id::RunId = "00000000001-aaaaaa".parse().unwrap();
    // Each commit gives all checkpoints one value.
    let commit = |number: u64| {
        let value = Value::json(number.to_string());
        let put =
            |index| Mutation::PutCheckpoint { run: run.clone(), task: "t".to_owned(), index, value: value.clone() };
        let id = CommitId { epoch: sled.identity().epoch, number };
        sled.apply(id, (0..50).map(put).collect()).now_or_never().unwrap().unwrap();
    };
    commit(1);
    let mut copy = BTreeMap::new();
    let mut last = 1;
    let give = |(key, value)| {
        if last < 20 {
            last += 1;
            commit(last);
        }
        copy.insert(key, value);
        Ok(())
    };
    sled.snapshot(give).unwrap();
    let values: Vec<_> = copy.range(vec![keys::CHECKPOINT]..).filter_map(|(_, value)| value.clone()).collect();
    assert_eq!(values, vec![prost::Message::encode_to_vec(&Value::json("20")); 50]);
}

#[tokio::test]
async fn a_migration_that_is_killed_after_any_commit_ends_with_the_same_store() {
    let folder = tempfile::tempdir().unwrap();
    let mut tester = Tester::new(open(folder.path()).unwrap());
    let runs = random_runs(&mut tester, 1, 23).await;
    assert!(runs.iter().any(|(_, summary)| summary.status() == Status::Running));

    let old = copy_of(folder.path());
    let (tree, mut ledger) = open_raw(old.path());
    let wanted = content(&tree);
    let mut to_format_1 = Batch::default();
    let is_listing = |(key, _): &(&Vec<u8>, &Vec<u8>)| [keys::INDEX, keys::ACTIVE].contains(&key[0]);
    for (key, value) in wanted.iter().filter(is_listing) {
        to_format_1.unset(key.clone());
        if key[0] == keys::ACTIVE {
            to_format_1.set(keys::of_run(keys::ACTIVE_IN_FORMAT_1, &keys::run_in(key).unwrap()), value.clone());
        }
    }
    to_format_1.set(keys::FORMAT, 1_u64.to_be_bytes());
    ledger.apply(to_format_1).and_then(|()| ledger.sync()).unwrap();

    let mut first = None;
    for steps in 0..=5 {
        let killed = copy_of(old.path());
        let (tree, mut ledger) = open_raw(killed.path());
        assert!(migration::begin(&tree, &mut ledger).unwrap());
        for _ in 0..steps {
            assert!(migration::step(&tree, &mut ledger, 5).unwrap() > 0);
        }
        let restarted = copy_of(killed.path());
        let sled = open(restarted.path()).unwrap();
        let tallies = sled.tallies(&Namespace::stored("a"), Some("first")).await.unwrap();
        let counted = tallies.iter().find(|tally| tally.status() == Status::Unspecified).unwrap().runs;
        assert_eq!(
            counted as usize,
            runs.iter().filter(|(batch, run)| batch == "first" && run.namespace == "a").count()
        );
        let finished = copy_of(restarted.path());
        let (tree, _) = open_raw(finished.path());
        let found = content(&tree);
        assert!(found.iter().filter(is_listing).eq(wanted.iter().filter(is_listing)), "after {steps} steps");
        assert!(*first.get_or_insert_with(|| found.clone()) == found && !tree.0.contains_key(keys::MIGRATED).unwrap());
    }
}
