//! Whatever a layer or a bundle holds, nothing beside its folder changes.

#![no_main]

use std::fs;
use std::os::unix::fs::MetadataExt;

use droveway_sandbox::files::{remove_tree, unpack_bundle, unpack_layer};

const BLOCK_BYTES: usize = 512;

/// A fuzzer would never get a changed header past its checksum.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut archive = bytes.to_vec();
    for header in archive.chunks_exact_mut(BLOCK_BYTES).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().map(|byte| u32::from(*byte)).sum();
        header[148..156].copy_from_slice(format!("{sum:06o}\0 ").as_bytes());
    }
    archive
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (archive, outer) = (with_checksums(bytes), tempfile::tempdir().unwrap());
    let [kept, layer, bundle] = ["kept", "layer", "bundle"].map(|name| outer.path().join(name));
    fs::write(&kept, "kept").and_then(|()| fs::create_dir(&layer)).and_then(|()| fs::create_dir(&bundle)).unwrap();
    let state = || {
        [kept.as_path(), outer.path()]
            .map(|path| fs::symlink_metadata(path).map(|found| (found.mode(), found.nlink(), found.len())).unwrap())
    };
    let before = state();
    // The second time, it meets its own links and whiteouts as a lower layer's.
    (0..2).for_each(|_| drop(unpack_layer(&archive[..], &layer, 1 << 20)));
    let _ = unpack_bundle(&archive[..], &bundle, "it", 1 << 20);
    assert_eq!((state(), fs::read_dir(&outer).unwrap().count()), (before, 3));
    remove_tree(outer.path()).unwrap();
});
