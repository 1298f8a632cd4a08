use crate::{USER, as_user, shared_folder, words};

/// The ways in which a host can run a worker. They differ in the ids and the cgroups that its containers get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkerKind {
    /// It has 65,536 ids and cgroups.
    Root,
    /// Unprivileged, with a range in `/etc/subuid` and `/etc/subgid`, and no cgroups.
    Range,
    /// Unprivileged, with only its own id, and no cgroups.
    OneId,
}

impl WorkerKind {
    pub const ALL: [Self; 3] = [Self::Root, Self::Range, Self::OneId];
    /// Where the ids of [`Self::Range`] begin on the host.
    pub const RANGE_START: u32 = 200_000;

    pub fn has_many_ids(self) -> bool {
        self != Self::OneId
    }

    /// The words that run a command as such a worker. The host's own ranges are neither read nor changed.
    pub fn prefix(self) -> Vec<String> {
        let ranges = match self {
            Self::Root => return Vec::new(),
            Self::Range => format!("nobody:{}:65536\n", Self::RANGE_START),
            Self::OneId => String::new(),
        };
        let file = shared_folder().join(format!("ranges-{:08x}", fastrand::u32(..)));
        std::fs::write(&file, ranges).unwrap();
        let bind = r#"mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec "$@""#;
        [words(&["unshare", "--mount", "sh", "-ec", bind, &file.display().to_string()]), as_user(USER)].concat()
    }
}
