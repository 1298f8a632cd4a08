//! A node's definition as text, by which two versions of it are compared. The text is never stored.

use crate::Node;

impl Node {
    /// What decides the result of each of its items and rounds. Limits, retries and scheduling do not.
    pub fn fingerprint(&self) -> String {
        let kind = format!("{} {}", self.kind_name, self.kind.fingerprint());
        let version = self.cache.as_ref().and_then(|cache| cache.key.as_ref());
        format!("{kind} {:?} {version:?} {} {}", self.files, self.map.is_some(), self.repeat.is_some())
    }

    /// What decides whether and how often it runs.
    pub fn control(&self) -> String {
        let map = self.map.as_ref().map(|map| (&map.over, map.tolerate));
        format!("{:?} {:?} {:?} {map:?} {:?}", self.join, self.when, self.assert, self.repeat)
    }

    /// Whether it may hand a task the path of a file.
    pub fn hands_on_values(&self) -> bool {
        self.kind.hands_on_values()
    }

    /// Whether its task may read any file of /src, whatever its definition names.
    pub fn roams_its_source(&self) -> bool {
        self.kind.roams_its_source()
    }
}
