//! Which users and groups of the host those of a container are.
//!
//! A container's root is the caller's own user, or `nobody` if that is the host's root. Its other ids are a range that
//! nobody on the host uses, where the caller can have one.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};

use super::user_namespace::NewUserNamespace;

/// The largest id of a container.
pub const ID_MAX: u32 = 65_535;
const NOBODY: u32 = 65_534;
/// Where root's range begins if /etc/subuid gives it none. Neither useradd, systemd nor Podman hands these ids out.
const ROOTS_USUAL_FIRST: u32 = 2_000_000_000;
const HOW_TO_GET_A_RANGE: &str =
    "install uidmap, and run `usermod --add-subuids 200000-265535 --add-subgids 200000-265535 USER`";

static ID_MAP: OnceLock<IdMap> = OnceLock::new();

/// A user and a group. The default is root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug)]
pub struct IdMap {
    root: Owner,
    /// Where a container's ids from 1 on begin; or why there are none, and how to get them.
    others: Result<Owner, String>,
}

impl IdMap {
    pub fn of_this_process() -> &'static Self {
        ID_MAP.get_or_init(|| Self::of_root().unwrap_or_else(|| Self::one_id("this process has not asked for more")))
    }

    /// Lets this process own the files of all of a container's ids, if its user has a range of subordinate ids. It
    /// enters a user namespace where it keeps its own ids. Call it before any thread is spawned.
    pub fn take_subordinate_ids() {
        let as_a_user = || match enter_namespace_with_subordinate_ids() {
            Ok(first) => Self { root: own_ids(), others: Ok(first) },
            Err(cause) => Self::one_id(&format!("{cause}. To get many, {HOW_TO_GET_A_RANGE}")),
        };
        ID_MAP.get_or_init(|| Self::of_root().unwrap_or_else(as_a_user));
    }

    fn one_id(why: &str) -> Self {
        Self { root: own_ids(), others: Err(why.to_owned()) }
    }

    fn of_root() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            return None;
        }
        let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let groups = fs::read_to_string("/proc/self/gid_map").unwrap_or_default();
        let too_few = "the user namespace of this process has no ids to spare";
        // Such a root has no privilege to shed, and nobody to become.
        if !maps(&users, NOBODY, 1) || !maps(&groups, NOBODY, 1) {
            return Some(Self::one_id(too_few));
        }
        let first = subordinate_ids().unwrap_or(Owner { uid: ROOTS_USUAL_FIRST, gid: ROOTS_USUAL_FIRST });
        let has_them = maps(&users, first.uid, ID_MAX) && maps(&groups, first.gid, ID_MAX);
        let others = if has_them { Ok(first) } else { Err(too_few.to_owned()) };
        Some(Self { root: Owner { uid: NOBODY, gid: NOBODY }, others })
    }

    pub fn has_many(&self) -> bool {
        self.others.is_ok()
    }

    /// `None` if containers have many.
    pub fn why_only_one(&self) -> Option<&str> {
        self.others.as_ref().err().map(String::as_str)
    }

    /// Whom a file of this owner in a container belongs to on the host. `None` if it is simply the caller's.
    pub fn on_host(&self, owner: Owner) -> Option<Owner> {
        let Ok(first) = self.others else { return Some(self.root).filter(|root| *root != own_ids()) };
        let shifted = |id: u32, root: u32, first: u32| match id {
            0 => root,
            1..=ID_MAX => first + id - 1,
            _ => first + NOBODY - 1,
        };
        Some(Owner {
            uid: shifted(owner.uid, self.root.uid, first.uid),
            gid: shifted(owner.gid, self.root.gid, first.gid),
        })
    }

    /// The reverse of [`IdMap::on_host`].
    pub fn in_container(&self, owner: Owner) -> Owner {
        let Ok(first) = self.others else { return Owner::default() };
        let shifted = |id: u32, first: u32| id.checked_sub(first).filter(|id| *id < ID_MAX).map_or(0, |id| id + 1);
        Owner { uid: shifted(owner.uid, first.uid), gid: shifted(owner.gid, first.gid) }
    }

    /// Files that were unpacked under one map are wrong under any with another name.
    pub(crate) fn name(&self) -> String {
        let first = self.others.clone().unwrap_or_default();
        format!("{}.{}.{}.{}", self.root.uid, self.root.gid, first.uid, first.gid)
    }

    /// Gives the ids to the user namespace that this process has just made.
    pub(super) fn write_for(&self, pid: rustix::process::Pid) -> io::Result<()> {
        let Ok(first) = self.others else {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
            fs::write(format!("/proc/{pid}/uid_map"), format!("0 {} 1", self.root.uid))?;
            return fs::write(format!("/proc/{pid}/gid_map"), format!("0 {} 1", self.root.gid));
        };
        fs::write(format!("/proc/{pid}/uid_map"), format!("0 {} 1\n1 {} {ID_MAX}", self.root.uid, first.uid))?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("0 {} 1\n1 {} {ID_MAX}", self.root.gid, first.gid))
    }
}

/// Makes a file or folder of the host belong to this owner in a container.
pub fn give_to(owner: Owner, path: &Path) -> io::Result<()> {
    let Some(Owner { uid, gid }) = IdMap::of_this_process().on_host(owner) else { return Ok(()) };
    std::os::unix::fs::lchown(path, Some(uid), Some(gid))
}

fn own_ids() -> Owner {
    Owner { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
}

/// Whether one line of a `uid_map` holds all these ids.
fn maps(map: &str, first: u32, count: u32) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        let [start, _, length] = numbers[..] else { return false };
        start <= first.into() && u64::from(first) + u64::from(count) <= start + length
    })
}

/// The first ids of this user's ranges.
fn subordinate_ids() -> Result<Owner, String> {
    let uid = nix::unistd::geteuid();
    let name = nix::unistd::User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    let first_in = |file: &str| {
        let ranges = fs::read_to_string(file).unwrap_or_default();
        first_of_range(&ranges, &name, uid.as_raw()).ok_or_else(|| format!("{file} gives {name} no 65,536 ids"))
    };
    Ok(Owner { uid: first_in("/etc/subuid")?, gid: first_in("/etc/subgid")? })
}

fn first_of_range(ranges: &str, name: &str, uid: u32) -> Option<u32> {
    ranges.lines().find_map(|line| {
        let [user, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else { return None };
        let first: u32 = first.parse().ok()?;
        let is_own = user == name || user.parse() == Ok(uid);
        let is_enough = count.parse::<u32>().ok()? >= ID_MAX && first.checked_add(ID_MAX).is_some();
        (is_own && is_enough && first > 0).then_some(first)
    })
}

fn enter_namespace_with_subordinate_ids() -> Result<Owner, String> {
    let first = subordinate_ids()?;
    let own = own_ids();
    let unusable = |cause| format!("a user namespace cannot be made: {cause}");
    let namespace = NewUserNamespace::create().map_err(unusable)?;
    for (program, own, first) in [("newuidmap", own.uid, first.uid), ("newgidmap", own.gid, first.gid)] {
        let mut command = Command::new(program);
        command.arg(namespace.pid().to_string());
        command.args([own, own, 1, first, first, ID_MAX].map(|number| number.to_string()));
        let output = command.stdin(Stdio::null()).output().map_err(|cause| format!("{program} cannot run: {cause}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("{program} has failed, as it does under no-new-privileges: {}", said.trim()));
        }
    }
    let namespace = namespace.into_descriptor().map_err(unusable)?;
    rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&namespace), Some(LinkNameSpaceType::User))
        .map_err(|cause| unusable(cause.into()))?;
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_the_users_own_and_large_enough_and_never_holds_the_hosts_root() {
        let ranges = "other:100000:65536\nann:5:10\nann:0:65536\nann:4294967000:65536\n1000:300000:65536\r\n";
        assert_eq!(first_of_range(ranges, "ann", 1000), Some(300_000));
        assert_eq!(first_of_range(ranges, "ann", 1001), None);
    }

    #[test]
    fn ids_are_shifted_into_the_range_and_those_beyond_it_become_nobody() {
        let map = IdMap { root: Owner { uid: 7, gid: 8 }, others: Ok(Owner { uid: 100_000, gid: 200_000 }) };
        let on_host = |uid, gid| map.on_host(Owner { uid, gid }).map(|owner| [owner.uid, owner.gid]);
        assert_eq!(on_host(0, 1), Some([7, 200_000]));
        assert_eq!(on_host(ID_MAX, 0), Some([165_534, 8]));
        assert_eq!(on_host(ID_MAX + 1, u32::MAX), on_host(NOBODY, NOBODY));
        for owner in [Owner { uid: 0, gid: 1 }, Owner { uid: ID_MAX, gid: 0 }] {
            assert_eq!(map.in_container(map.on_host(owner).unwrap()), owner);
        }
    }

    #[test]
    fn a_range_must_lie_in_the_namespace_whole() {
        assert!(maps("0 0 4294967295\n", ROOTS_USUAL_FIRST, ID_MAX));
        assert!(maps("0 1000 1\n1 100000 65536\n", NOBODY, 1));
        assert!(!maps("0 1000 1\n1 100000 65536\n", 3, ID_MAX));
    }
}
