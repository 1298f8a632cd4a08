use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tar::EntryType::{self, Directory, Link, Regular, Symlink};

use super::*;
use crate::Error;

/// Names go into the header as they are, past the tar crate's own checks.
fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, kind, text) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o555);
        let content = if *kind == Regular { text.as_bytes() } else { &[] };
        if *kind != Regular {
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn apply(root: &Path, entries: &[(&str, EntryType, &str)]) -> crate::Result<()> {
    unpack_layer(&archive(entries)[..], root, 1 << 20)
}

fn listing(root: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            found.extend(listing(&entry.path()).iter().map(|child| format!("{name}/{child}")));
        }
        found.push(name);
    }
    found.sort();
    found
}

#[test]
fn whiteouts_hide_lower_layers_only_in_any_order() {
    let root = tempfile::tempdir().unwrap();
    let lower = [("x", Regular, "1"), ("d/old", Regular, "2"), ("d/sub/old", Regular, "3"), ("e/old", Regular, "4")];
    apply(root.path(), &lower).unwrap();
    let upper = [
        ("d/sub/new", Regular, "5"),
        ("d/.wh..wh..opq", Regular, ""),
        (".wh.x", Link, "d/.wh..wh..opq"),
        ("d/new", Regular, "6"),
        ("e/new", Regular, "7"),
        (".wh.e", Regular, ""),
    ];
    apply(root.path(), &upper).unwrap();
    assert_eq!(listing(root.path()), ["d", "d/new", "d/sub", "d/sub/new", "e", "e/new"]);
}

#[test]
fn an_entry_replaces_one_of_another_type() {
    let root = tempfile::tempdir().unwrap();
    apply(root.path(), &[("a/b", Regular, ""), ("c", Regular, "old"), ("h", Link, "c")]).unwrap();
    apply(root.path(), &[("a", Regular, "file"), ("c", Directory, ""), ("c/d", Regular, "")]).unwrap();
    assert_eq!(listing(root.path()), ["a", "c", "c/d", "h"]);
    assert_eq!(fs::read_to_string(root.path().join("h")).unwrap(), "old");
}

#[test]
fn a_layers_links_resolve_inside_the_image() {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    fs::create_dir(&root).unwrap();
    let entries = [
        ("usr/lib", Directory, ""),
        ("lib", Symlink, "/usr/lib"),
        ("lib/a", Regular, ""),
        ("up", Symlink, "../.."),
        ("up/b", Regular, ""),
    ];
    apply(&root, &entries).unwrap();
    assert_eq!(
        listing(outer.path()),
        ["root", "root/b", "root/lib", "root/up", "root/usr", "root/usr/lib", "root/usr/lib/a"]
    );
    for entry in [("../c", Regular, ""), ("h", Link, "../c"), ("usr/.wh...", Regular, "")] {
        assert!(matches!(apply(&root, &[entry]), Err(Error::Invalid(_))), "{entry:?}");
    }
}

#[test]
fn a_bundle_cannot_reach_out() {
    let cases: [&[_]; 6] = [
        &[("../a", Regular, "")],
        &[("/a", Regular, "")],
        &[("a", Symlink, "/etc")],
        &[("a", Symlink, "."), ("b", Symlink, "a/..")],
        &[("a", Symlink, "."), ("a/b", Symlink, "..")],
        &[("d/a", Symlink, ".."), ("b", Link, "d/a")],
    ];
    for entries in cases {
        let root = tempfile::tempdir().unwrap();
        let result = unpack_bundle(&archive(entries)[..], root.path(), "the bundle", 1 << 20);
        assert!(matches!(result, Err(Error::Invalid(_))), "{entries:?}: {result:?}");
    }
}

#[test]
fn a_cut_or_oversized_archive_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let bytes = archive(&[("a", Regular, &"x".repeat(4000))]);
    let cut = unpack_bundle(&bytes[..2000], root.path(), "it", 1 << 20).unwrap_err();
    assert!(cut.to_string().contains("ends in the middle"), "{cut}");
    assert!(matches!(unpack_bundle(&bytes[..], root.path(), "it", 4000), Err(Error::TooLarge { limit: 4000, .. })));
}

#[test]
fn packing_keeps_files_and_inner_links_and_names_the_rest() {
    let source = tempfile::tempdir().unwrap();
    let target = tempfile::tempdir().unwrap();
    let long = "n".repeat(200);
    fs::create_dir(source.path().join("d")).unwrap();
    fs::write(source.path().join(&long), "text").unwrap();
    fs::write(source.path().join(".wh.kept"), "").unwrap();
    symlink(format!("../{long}"), source.path().join("d/inner")).unwrap();
    symlink("/etc/passwd", source.path().join("outer")).unwrap();
    let mut bytes = Vec::new();
    let mut packer = Packer::bundle(&mut bytes, "it", Origin { root: "/out".into(), ..Origin::default() }, 1 << 20);
    packer.add_tree(File::open(source.path()).unwrap()).unwrap();
    assert_eq!(packer.finish().unwrap(), [Omission { path: PathBuf::from("outer"), cause: Cause::LinkLeadsOut }]);
    unpack_bundle(&bytes[..], target.path(), "it", 1 << 20).unwrap();
    assert_eq!(listing(target.path()), [".wh.kept", "d", "d/inner", &long]);
    assert_eq!(fs::read_to_string(target.path().join("d/inner")).unwrap(), "text");
}

#[test]
fn removal_copes_with_depth_and_modes_and_spares_link_targets() {
    let outer = tempfile::tempdir().unwrap();
    let tree = outer.path().join("tree");
    fs::create_dir_all(tree.join("d/".repeat(3 * DEPTH_MAX))).unwrap();
    fs::write(outer.path().join("kept"), "").unwrap();
    symlink(outer.path(), tree.join("link")).unwrap();
    fs::set_permissions(tree.join("d"), Permissions::from_mode(0o0)).unwrap();
    remove_tree(&tree).unwrap();
    assert_eq!(listing(outer.path()), ["kept"]);
}
