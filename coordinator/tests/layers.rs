//! Holds the coordinator's source to its layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;

/// What any module may take from the crate's root. All are from modules that import nothing else.
const FROM_THE_ROOT: [&str; 4] = ["Error", "Result", "lock", "now_ms"];

/// The code of each file, without its comments, by the path of its module.
fn read_modules(folder: &Path, prefix: &str, modules: &mut BTreeMap<String, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if ["mod", "lib"].contains(&name) { prefix.to_owned() } else { format!("{prefix}::{name}") };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            let text = std::fs::read_to_string(&path).unwrap();
            let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            modules.insert(module, code.join("\n"));
        }
    }
}

fn modules() -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut modules);
    modules
}

fn parent(module: &str) -> &str {
    module.rsplit_once("::").map_or("", |(parent, _)| parent)
}

/// The modules that this one names. Its own unit tests do not count.
fn imports(module: &str, modules: &BTreeMap<String, String>) -> BTreeSet<String> {
    let code = modules[module].split("#[cfg(test)]\nmod tests {").next().unwrap();
    let paths = Regex::new(r"\b(crate::|super::|self::|pub use )((?:\w+::)*)(\w+|\*|\{[^}]*\})").unwrap();
    let mut imported = BTreeSet::new();
    for found in paths.captures_iter(code) {
        let start = match &found[1] {
            "crate::" => "crate",
            "super::" => parent(module),
            _ => module,
        };
        for name in found[3].split(['{', ',', '}']).map(str::trim).filter(|name| !name.is_empty()) {
            let path = format!("{start}::{}{name}", &found[2]);
            let mut owner = path.as_str();
            while !modules.contains_key(owner) {
                owner = parent(owner);
            }
            let is_shared = FROM_THE_ROOT.iter().any(|shared| path.split("::").nth(1) == Some(shared));
            if owner != module && !is_shared {
                imported.insert(owner.to_owned());
            }
        }
    }
    imported
}

/// Takes away the modules that import nothing that is left, until only circles, and what leads to them, remain.
fn assert_no_circle(mut graph: BTreeMap<String, BTreeSet<String>>) {
    while let Some(leaf) = graph.iter().find(|(_, imported)| imported.is_empty()).map(|(name, _)| name.clone()) {
        graph.remove(&leaf);
        for imported in graph.values_mut() {
            imported.remove(&leaf);
        }
    }
    assert!(graph.is_empty(), "some of these import each other in a circle: {graph:#?}");
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let modules = modules();
    let by_file: BTreeMap<_, _> = modules.keys().map(|module| (module.clone(), imports(module, &modules))).collect();
    assert!(by_file["crate::runs::actor"].contains("crate::dispatch"));

    let top = |module: &str| module.split("::").take(2).collect::<Vec<_>>().join("::");
    let mut by_folder = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, imported) in &by_file {
        let others = imported.iter().map(|other| top(other)).filter(|other| *other != top(module));
        by_folder.entry(top(module)).or_default().extend(others);
    }
    assert_no_circle(by_file);
    let position = |module: &str| modules["crate"].find(&format!("mod {};", module.trim_start_matches("crate::")));
    for (module, imported) in by_folder.iter().filter(|(module, _)| *module != "crate::simulation") {
        for other in imported {
            assert!(position(module) < position(other), "{module} imports {other}, which lib.rs lists above it");
        }
    }
}

#[test]
fn only_its_backend_uses_sled() {
    let of_the_crate = Regex::new(r"(^|[^:\w])sled::").unwrap();
    let mut users = modules();
    users.retain(|_, code| of_the_crate.is_match(code));
    assert!(!users.is_empty());
    users.retain(|module, _| !module.starts_with("crate::store::sled"));
    assert_eq!(users.into_keys().collect::<Vec<_>>(), [""; 0]);
}
