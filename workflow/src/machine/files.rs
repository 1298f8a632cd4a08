//! What appears under a task's `/in`.

use std::sync::Arc;

use super::Artifacts;
use super::scope::Scope;
use crate::definition::Node;
use crate::parse::suggest;
use crate::task::{InputFiles, StoredList};
use crate::{Data, Failure, Form, code};

/// One name under `/in`: the part `within` of some node's artifacts.
#[derive(Clone)]
pub struct Mount {
    pub name: String,
    pub artifacts: Option<Arc<Artifacts>>,
    pub within: String,
    /// Its [`Mount::entries`], where all items of a map or a child run are given it.
    pub list: Option<Data>,
}

fn joined(first: &str, second: &str) -> String {
    format!("{first}/{second}").trim_matches('/').to_owned()
}

impl Mount {
    /// A file or folder of the run, in an archive that holds it under its name.
    pub fn of_run(name: &str, archive: &str) -> Self {
        Self {
            name: name.to_owned(),
            artifacts: Some(Arc::new([(String::new(), archive.to_owned())].into())),
            within: name.to_owned(),
            list: None,
        }
    }

    /// The mount that has these [`Mount::entries`], and knows of no other archive.
    pub fn of_entries(name: &str, entries: Vec<InputFiles>) -> Self {
        let within = entries.first().map(|first| first.within.clone()).unwrap_or_default();
        let artifacts: Artifacts = entries.into_iter().filter_map(|entry| Some((entry.path, entry.archive?))).collect();
        let artifacts = (!artifacts.is_empty()).then(|| Arc::new(artifacts));
        Self { name: name.to_owned(), artifacts, within, list: None }
    }

    /// What the graph passes down, and what the node's needs made.
    pub(super) fn offered(node: &Node, scope: &Scope) -> Vec<Self> {
        let needs = node.needs.iter().filter_map(|need| scope.node(*need));
        let mut mounts: Vec<Self> = needs
            .map(|(_, id, record)| Self {
                name: id.to_string(),
                artifacts: record.artifacts_for(node).cloned(),
                within: String::new(),
                list: None,
            })
            .collect();
        let passed_down: Vec<Self> =
            scope.mounts.iter().filter(|outer| mounts.iter().all(|own| own.name != outer.name)).cloned().collect();
        mounts.extend(passed_down);
        mounts
    }

    /// An entry of `files`.
    pub fn chosen(name: &str, path: &str, offered: &[Self]) -> Result<Self, Failure> {
        let steps: Vec<&str> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
        let (first, rest) = steps
            .split_first()
            .filter(|_| !steps.contains(&".."))
            .ok_or_else(|| Failure::expression(format!("`files`: {path:?} is not a path such as node/file")))?;
        let source = offered.iter().find(|mount| mount.name == *first).ok_or_else(|| {
            let hint = suggest(first, offered.iter().map(|mount| mount.name.as_str()));
            Failure::expression(format!("`files`: `{first}` is neither a need nor a file of the run ({hint})"))
        })?;
        let within = joined(&source.within, &rest.join("/"));
        let list = source.list.clone().filter(|_| rest.is_empty());
        let mount = Self { name: name.to_owned(), artifacts: source.artifacts.clone(), within, list };
        // A node or an item that left nothing is an empty folder, and that holds no file.
        let names_a_file = rest.iter().any(|step| step.parse::<u64>().is_err());
        if names_a_file && mount.entries().iter().all(|files| files.archive.is_none()) {
            return Err(Failure::new(
                code::START,
                format!("`files`: /in/{name} is to be {path:?}, which was not made"),
            ));
        }
        Ok(mount)
    }

    pub fn stored_list(&self) -> Option<StoredList> {
        match self.list.as_ref()?.form() {
            Form::Stored { digest, size } => Some(StoredList { digest: digest.to_string(), size: *size }),
            Form::Inline(_) => None,
        }
    }

    /// Its part of a task's list of input files.
    pub fn input_files(&self) -> Vec<InputFiles> {
        if let list @ Some(_) = self.stored_list() {
            return vec![InputFiles { path: self.name.clone(), list, ..InputFiles::default() }];
        }
        self.entries().into_iter().map(|entry| InputFiles { path: joined(&self.name, &entry.path), ..entry }).collect()
    }

    /// With paths from the mount itself. The part lies either inside one archive, or above any number of them.
    pub fn entries(&self) -> Vec<InputFiles> {
        let entry = |below: &str, archive: Option<&String>, within: &str| InputFiles {
            path: below.to_owned(),
            archive: archive.cloned(),
            within: within.trim_start_matches('/').to_owned(),
            list: None,
        };
        let Some(artifacts) = &self.artifacts else { return vec![entry("", None, "")] };
        let cuts = [0].into_iter().chain(self.within.match_indices('/').map(|(at, _)| at)).chain([self.within.len()]);
        if let Some((archive, within)) =
            cuts.map(|at| self.within.split_at(at)).find_map(|(folder, rest)| Some((artifacts.get(folder)?, rest)))
        {
            return vec![entry("", Some(archive), within)];
        }
        let prefix = if self.within.is_empty() { String::new() } else { format!("{}/", self.within) };
        let below = artifacts
            .range(prefix.clone()..)
            .map_while(|(folder, archive)| Some(entry(folder.strip_prefix(&prefix)?, Some(archive), "")));
        [entry("", None, "")].into_iter().chain(below).collect()
    }
}
