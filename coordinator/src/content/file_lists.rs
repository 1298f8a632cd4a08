//! The blobs that a list of input files names.

use std::collections::HashSet;

use droveway_workflow::Data;
use droveway_workflow::task::InputFiles;

#[derive(Default)]
pub struct ListedFiles {
    pub archives: HashSet<String>,
    pub lists: Vec<Data>,
}

impl ListedFiles {
    pub fn read(list: &[u8]) -> Self {
        let mut listed = Self::default();
        for files in serde_json::from_slice::<Vec<InputFiles>>(list).unwrap_or_default() {
            listed.archives.extend(files.archive);
            listed.lists.extend(files.list.map(Data::from));
        }
        listed
    }
}
