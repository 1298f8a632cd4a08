//! What a `call` passes to its child for `/in`. A child's header grows neither with the map that made the files, nor
//! with the parts of it that the child is not given.

use std::sync::Arc;

use droveway_proto::v1::Blob;
use droveway_workflow::Data;
use droveway_workflow::machine::{Artifacts, Mount};

use super::context::Runs;
use crate::store::{Header, PassedMount};
use crate::{Error, Result};

/// About what an entry takes as a map's item, against its JSON.
const PARSED_FACTOR: usize = 2;

pub(super) fn to_passed_mount(mount: &Mount) -> PassedMount {
    if let Some(list) = mount.stored_list() {
        let list = Some(Blob { digest: list.digest, size: list.size });
        return PassedMount { name: mount.name.clone(), list, ..PassedMount::default() };
    }
    let Mount { name, artifacts, within, .. } = Mount::of_entries(&mount.name, mount.entries());
    PassedMount { name, artifacts: artifacts.map(Arc::unwrap_or_clone).unwrap_or_default(), within, list: None }
}

fn give_the_same_files(first: &[Mount], second: &[Mount]) -> bool {
    let files = |mount: &Mount| (mount.name.clone(), mount.entries());
    first.iter().map(files).eq(second.iter().map(files))
}

impl Runs {
    pub(super) async fn mounts_of(&self, header: &Header) -> Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        for PassedMount { name, artifacts, within, list } in header.mounts.iter().cloned() {
            let artifacts = match &list {
                Some(list) => Some(self.artifacts_in(list).await?),
                None => (!artifacts.is_empty()).then(|| Arc::new(artifacts)),
            };
            mounts.push(Mount { name, artifacts, within, list: list.map(|list| Data::stored(list.digest, list.size)) });
        }
        Ok(mounts)
    }

    /// One may name a list that the other spells out, if the limit on values has changed between them.
    pub(super) async fn have_the_same_files(&self, earlier: &Header, new: &Header) -> Result<bool> {
        if earlier.mounts == new.mounts {
            return Ok(true);
        }
        let earlier = match self.mounts_of(earlier).await {
            // It could not go on without its list, and a new child can.
            Err(Error::Damaged(_)) => return Ok(false),
            mounts => mounts?,
        };
        Ok(give_the_same_files(&earlier, &self.mounts_of(new).await?))
    }

    async fn artifacts_in(&self, list: &Blob) -> Result<Arc<Artifacts>> {
        let read = async {
            let blobs = self.shared.blobs.of(&self.namespace);
            let json = blobs.read_named(&list.digest, "the list of input files", list.size).await?;
            let bytes = json.len() * PARSED_FACTOR;
            let entries = tokio::task::spawn_blocking(move || serde_json::from_slice(&json)).await?;
            let mount = Mount::of_entries("", entries.map_err(Error::invalid)?);
            Ok((bytes, mount.artifacts.map(Arc::unwrap_or_clone).unwrap_or_default()))
        };
        self.shared.passed_lists.get(&(self.namespace.clone(), list.digest.clone()), read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_a_map(within: &str, list: Option<Data>) -> Mount {
        let artifacts = (0..1000).map(|index| (index.to_string(), format!("archive {index}"))).collect();
        Mount { name: "make".to_owned(), artifacts: Some(Arc::new(artifacts)), within: within.to_owned(), list }
    }

    #[test]
    fn a_child_is_passed_only_the_archives_that_it_sees() {
        let passed = to_passed_mount(&of_a_map("17/out/a.txt", None));
        assert_eq!(passed.artifacts, [(String::new(), "archive 17".to_owned())].into());
        assert_eq!(passed.within, "out/a.txt");
        assert_eq!(to_passed_mount(&of_a_map("", None)).artifacts.len(), 1000);
        assert!(to_passed_mount(&of_a_map("1000", None)).artifacts.is_empty());
    }

    #[test]
    fn files_are_the_same_whether_a_list_names_them_or_not() {
        let listed = [of_a_map("", Some(Data::stored("sha256:1".to_owned(), 9)))];
        assert!(give_the_same_files(&listed, &[of_a_map("", None)]));
        assert!(!give_the_same_files(&listed, &[of_a_map("17", None)]));
        assert!(!give_the_same_files(&listed, &[Mount { name: "other".to_owned(), ..of_a_map("", None) }]));
        assert!(!give_the_same_files(&listed, &[]));
    }

    #[test]
    fn a_stored_list_is_passed_by_its_digest() {
        let passed = to_passed_mount(&of_a_map("", Some(Data::stored("sha256:1".to_owned(), 9))));
        assert!(passed.artifacts.is_empty());
        assert_eq!(passed.list, Some(Blob { digest: "sha256:1".to_owned(), size: 9 }));
    }
}
