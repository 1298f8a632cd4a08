//! Which nodes a corrected image or source bears on.
//!
//! Every task has all of /src, and nothing records what it read. So this goes by names, and errs on the side of running
//! a task again: a text bears the change if it names a changed file, a file whose text does, or a folder above one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use droveway_workflow::Node;
use droveway_workflow::machine;

use super::cache::selection_of;
use crate::Result;
use crate::content::archives::{Content, Entry, Modes, differences, fold, listing};
use crate::content::blobs::Blobs;
use crate::content::workflows::Compiled;

/// The name of the folder that holds all others.
const ROOT: &str = "src";
/// With these a program finds the files beside itself, whatever their names.
const OWN_PLACE: [&str; 6] = ["__file__", "__dirname", "__DIR__", "dirname", "BASH_SOURCE", "argv0"];

pub struct Corrections {
    old: Arc<Compiled>,
    new: Arc<Compiled>,
    changed_files: BTreeSet<PathBuf>,
    changed_packages: HashSet<String>,
    names: Names,
    /// The words that lead to a changed file.
    leading_words: HashSet<String>,
}

/// Those of the files and folders of a source.
#[derive(Clone, Default)]
struct Names {
    whole: HashSet<String>,
    first_words: HashSet<String>,
}

fn is_in_words(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// The word by which a program would name each step of a path, as `import steps.load` does for `steps/load.py`.
fn words_for(path: &Path) -> impl Iterator<Item = String> {
    let first_word = |name: &str| name.split(|c| !is_in_words(c)).find(|word| !word.is_empty()).map(str::to_owned);
    path.iter().filter_map(move |name| first_word(&name.to_string_lossy())).chain([ROOT.to_owned()])
}

impl Names {
    fn add(&mut self, path: &Path) {
        self.whole.extend(path.iter().map(|name| name.to_string_lossy().into_owned()));
        self.first_words.extend(words_for(path));
    }

    /// A folder that is only the way to something in it is not named itself.
    fn named_in<'a>(&self, text: &'a str) -> HashSet<&'a str> {
        let mut named = HashSet::new();
        named.extend(text.contains("${0").then_some(ROOT));
        let mut rest = text;
        while let Some(start) = rest.find(is_in_words) {
            let length = rest[start..].find(|c| !is_in_words(c)).unwrap_or(rest.len() - start);
            let word;
            (word, rest) = rest[start..].split_at(length);
            let next_step = rest
                .strip_prefix('/')
                .and_then(|path| path.split(|c: char| !is_in_words(c) && !".*?[${%".contains(c)).next());
            if OWN_PLACE.contains(&word) || (word == "import" && rest.starts_with(".meta")) {
                named.insert(ROOT);
            } else if self.first_words.contains(word) && !next_step.is_some_and(|name| self.whole.contains(name)) {
                named.insert(word);
            }
        }
        named
    }
}

impl Corrections {
    pub async fn between(blobs: Blobs<'_>, old: Arc<Compiled>, new: Arc<Compiled>) -> Result<Self> {
        let mut changed_files = differences(blobs, [&old.source, &new.source], Modes::OnlyExecutable).await?;
        // What has changed in these is known node by node.
        changed_files.retain(|path| old.own_files.iter().chain(&new.own_files).all(|own| path != own));
        let mut changed_packages = HashSet::new();
        for (path, archive) in &new.packages {
            let before = old.packages.get(path).map_or("", String::as_str);
            if !differences(blobs, [before, archive], Modes::OnlyExecutable).await?.is_empty() {
                changed_packages.insert(path.clone());
            }
        }
        let mut corrections =
            Self { old, new, changed_files, changed_packages, names: Names::default(), leading_words: HashSet::new() };
        if !corrections.changed_files.is_empty() {
            corrections.follow_names(blobs).await?;
        }
        Ok(corrections)
    }

    async fn follow_names(&mut self, blobs: Blobs<'_>) -> Result<()> {
        let files = listing(blobs, &self.new.source, Modes::All).await?;
        files.keys().chain(&self.changed_files).for_each(|path| self.names.add(path));
        let names = self.names.clone();
        let own_files = self.new.own_files.clone();
        let note =
            move |naming: &mut HashMap<String, Vec<PathBuf>>, path: PathBuf, entry: Entry, bytes: Option<&[u8]>| {
                let text = match (&entry.content, bytes.map(String::from_utf8_lossy)) {
                    _ if own_files.iter().any(|own| path == *own) => return,
                    (Content::Link(target) | Content::HardLink(target), _) => target.to_string_lossy(),
                    (Content::File(_), Some(text)) => text,
                    // A large program may read anything, and large data nothing.
                    (Content::File(_), None) if entry.mode & 0o100 != 0 => ROOT.into(),
                    _ => return,
                };
                names
                    .named_in(&text)
                    .into_iter()
                    .for_each(|word| naming.entry(word.to_owned()).or_default().push(path.clone()));
            };
        let mut files_naming = fold(blobs, &self.new.source, HashMap::new(), note).await?;
        let mut unseen: Vec<PathBuf> = self.changed_files.iter().cloned().collect();
        while let Some(path) = unseen.pop() {
            for word in words_for(&path) {
                unseen.extend(files_naming.remove(&word).unwrap_or_default());
                self.leading_words.insert(word);
            }
        }
        Ok(())
    }

    fn leads_to_a_change(&self, text: &str) -> bool {
        // In JSON and in a node's definition, an escape would run into the next word.
        let text = text.replace("\\n", " ").replace("\\t", " ");
        self.names.named_in(&text).iter().any(|word| self.leading_words.contains(*word))
    }

    /// `inputs` are the run's, as JSON. They may hold a path for the node.
    pub fn content_of(&self, node: &Node, inputs: &str) -> machine::Content {
        let other_if = |differs| if differs { machine::Content::Other } else { machine::Content::Same };
        if !node.has_container() {
            return other_if(node.hands_on_values() && self.names_a_change(node, inputs));
        }
        let mut images = node.images().iter().map(String::as_str).chain(node.service_images().map(|(_, image)| image));
        if images.any(|image| self.old.images.get(image) != self.new.images.get(image)) {
            return machine::Content::Other;
        }
        if let Some(package) = node.package() {
            return other_if(self.changed_packages.contains(package));
        }
        match self.new.selection_for(node).filter(|selection| selection.is_narrowed) {
            _ if self.changed_files.is_empty() => machine::Content::Same,
            Some(selection) => other_if(
                selection_of(&selection)
                    .map_or(true, |selection| self.changed_files.iter().any(|path| selection.takes(path))),
            ),
            None if node.roams_its_source() || self.names_a_change(node, inputs) => machine::Content::Other,
            None => machine::Content::MayDiffer,
        }
    }

    fn names_a_change(&self, node: &Node, inputs: &str) -> bool {
        let definition = format!("{} {}", node.fingerprint(), node.control());
        self.leads_to_a_change(&definition) || (definition.contains("inputs") && self.leads_to_a_change(inputs))
    }
}
