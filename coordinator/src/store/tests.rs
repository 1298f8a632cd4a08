use droveway_proto::v1::Value;

use super::*;
use crate::run_id::{Generator, RunId};

fn change(size: usize) -> Change {
    Change { output: Some(Value::json("x".repeat(size))), ..Change::default() }
}

#[tokio::test]
async fn large_records_come_back_whole_and_never_reach_sleds_unsynced_files() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store"), "aaaaaa", true).unwrap();
    let ids = Generator::new("aaaaaa", None);
    let runs: Vec<RunId> = (0..8).map(|_| ids.next(1)).collect();
    for round in 0..20 {
        let mut commit = Commit::default();
        runs.iter().for_each(|run| {
            commit.add_changes("default", run, round * 2, vec![change(200_000), change(round as usize)])
        });
        store.commit_and_wait(commit).await.unwrap();
    }
    let read: Vec<_> = store.changes(&runs[3], 5).map(Result::unwrap).collect();
    assert_eq!(read.iter().map(|(sequence, _)| *sequence).collect::<Vec<_>>(), (6..=40).collect::<Vec<_>>());
    assert_eq!((&read[0].1.output, &read[1].1.output), (&change(2).output, &change(200_000).output));
    assert_eq!(std::fs::read_dir(folder.path().join("store/blobs")).unwrap().count(), 0);

    let (spans, removal) = store.journal(20).unwrap();
    assert_eq!((spans.len(), spans[8].after, spans[8].last), (16, 2, 4));
    store.commit_and_wait(removal).await.unwrap();
    assert_eq!(store.journal(1).unwrap().0[0].after, 4);
}

#[tokio::test]
async fn a_store_in_use_or_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store"), "aaaaaa", false).unwrap();
    assert!(matches!(Store::open(&folder.path().join("store"), "bbbbbb", false), Err(Error::InUse(_))));

    let mut commit = Commit::default();
    commit.writes.push((keys::FORMAT.to_vec(), Some((FORMAT + 1).to_be_bytes().to_vec())));
    store.commit_and_wait(commit).await.unwrap();
    // sled lets go of its own lock some time after it is dropped, so a copy is opened.
    let copy = tempfile::tempdir().unwrap();
    let copy = copy.path().join("store");
    std::fs::create_dir(&copy).unwrap();
    for name in ["db", "conf"] {
        std::fs::copy(folder.path().join("store").join(name), copy.join(name)).unwrap();
    }
    let refusal = Store::open(&copy, "aaaaaa", false).err().unwrap().to_string();
    assert!(refusal.contains("has format 2") && refusal.contains("upgrade"), "{refusal}");
}

#[tokio::test]
async fn a_snapshot_beside_commits_is_the_store_after_one_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store"), "aaaaaa", false).unwrap();
    // Each commit gives all keys one value, and moves a marker.
    let round = |number: u8| {
        let mut commit = Commit::default();
        commit.writes.extend((0..50).map(|key| (vec![b'~', key], Some(vec![number]))));
        commit.writes.extend([(vec![b'}', number], None), (vec![b'}', number + 1], Some(vec![number]))]);
        let (done, durable) = mpsc::channel();
        commit.then(move || done.send(()).unwrap());
        store.commit(commit);
        durable.recv().unwrap();
    };
    round(0);
    let (mut copy, mut last) = (std::collections::BTreeMap::new(), 0);
    let give = |(key, value): Write| {
        if last < 20 {
            last += 1;
            round(last);
        }
        copy.insert(key, value);
        Ok(())
    };
    store.snapshot(give).unwrap();
    let values: Vec<_> = copy.range(vec![b'}']..).filter_map(|(_, value)| value.clone()).collect();
    assert_eq!(values, vec![vec![20]; 51]);
}
