//! Looks a user up in an image's /etc/passwd and /etc/group, by the rules of Docker's `--user`.

use std::fs::File;
use std::io::Read;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::{Error, ID_MAX, Owner, Result, Rootfs, User};

const TABLE_BYTES_MAX: u64 = 16 << 20;

impl Rootfs {
    /// `chosen` is `USER` or `USER:GROUP`, each a name or a number. Without it, the image's own user counts.
    pub fn find_user(&self, chosen: Option<&str>) -> Result<User> {
        let text = chosen.or(self.user.as_deref()).unwrap_or("0");
        find(text, &self.table("etc/passwd"), &self.table("etc/group"))
    }

    /// Empty if the image lacks it.
    fn table(&self, path: &str) -> String {
        let Ok(root) = File::open(&self.path) else { return String::new() };
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let opened = loop {
            match rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                // A rename or mount anywhere on the host makes the kernel doubt a `..` in a link.
                Err(Errno::AGAIN) => {}
                opened => break opened,
            }
        };
        let mut bytes = Vec::new();
        let _ = opened.map(|file| File::from(file).take(TABLE_BYTES_MAX).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

struct Account<'a> {
    name: &'a str,
    owner: Owner,
    home: &'a str,
}

struct Group<'a> {
    name: &'a str,
    gid: u32,
    members: &'a str,
}

fn accounts(passwd: &str) -> impl Iterator<Item = Account<'_>> {
    passwd.lines().filter_map(|line| {
        let [name, _, uid, gid, _, home, ..] = line.trim().split(':').collect::<Vec<_>>()[..] else { return None };
        Some(Account { name, owner: Owner { uid: uid.parse().ok()?, gid: gid.parse().ok()? }, home })
    })
}

fn groups(table: &str) -> impl Iterator<Item = Group<'_>> {
    table.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some(Group { name: fields.next()?, gid: fields.nth(1)?.parse().ok()?, members: fields.next().unwrap_or("") })
    })
}

/// Root needs no entry either.
fn number(name: &str) -> Option<u32> {
    if name == "root" { Some(0) } else { name.parse().ok() }
}

fn find(text: &str, passwd: &str, group_table: &str) -> Result<User> {
    let unknown = |what, name, file| Error::NotFound(format!("the image has no {what} {name:?} in its {file}"));
    let (name, group_name) = text.split_once(':').unwrap_or((text, ""));
    let name = if name.is_empty() { "0" } else { name };
    let mut user = User::default();
    match accounts(passwd).find(|account| account.name == name || name.parse() == Ok(account.owner.uid)) {
        Some(Account { name, owner, home }) => {
            let is_a_member = |group: &Group| group.members.split(',').any(|member| member == name);
            user.owner = owner;
            user.groups = groups(group_table).filter(is_a_member).map(|group| group.gid).collect();
            if !home.is_empty() {
                user.home = home.to_owned();
            }
        }
        None => user.owner.uid = number(name).ok_or_else(|| unknown("user", name, "/etc/passwd"))?,
    }
    if !group_name.is_empty() {
        let listed = groups(group_table).find(|group| group.name == group_name).map(|group| group.gid);
        user.owner.gid = listed.or(number(group_name)).ok_or_else(|| unknown("group", group_name, "/etc/group"))?;
        user.groups.clear();
    }
    if let Some(id) = [user.owner.uid, user.owner.gid].into_iter().find(|id| *id > ID_MAX) {
        return Err(Error::Invalid(format!(
            "the user {text:?} has the id {id}, and a container's ids end at {ID_MAX}"
        )));
    }
    user.groups.retain(|gid| *gid <= ID_MAX && *gid != user.owner.gid);
    user.groups.insert(0, user.owner.gid);
    Ok(user)
}

#[cfg(test)]
mod tests {
    use super::find;

    const PASSWD: &str = "# users\nroot:x:0:0:root:/root:/bin/sh\r\napp:x:1000:100::/home/app:/bin/sh\n";
    const GROUPS: &str = "root:x:0:\nusers:x:100:app\ndocker:x:998:other,app\nstaff:x:50\n";

    #[test]
    fn a_user_is_found_by_name_or_number_and_a_number_needs_no_entry() {
        for (text, uid, groups, home) in [
            ("0", 0, &[0][..], "/root"),
            ("app", 1000, &[100, 998], "/home/app"),
            ("1000", 1000, &[100, 998], "/home/app"),
            ("app:staff", 1000, &[50], "/home/app"),
            ("1234", 1234, &[0], "/tmp"),
            ("1234:77", 1234, &[77], "/tmp"),
        ] {
            let user = find(text, PASSWD, GROUPS).unwrap();
            assert_eq!((user.owner.uid, user.owner.gid, &*user.groups, &*user.home), (uid, groups[0], groups, home));
        }
        assert_eq!(find("root:root", "", "").unwrap().owner.uid, 0);
    }

    #[test]
    fn an_unknown_name_or_too_large_an_id_is_refused_by_name() {
        for (text, cause) in [("ann", "no user \"ann\""), ("app:lab", "no group \"lab\""), ("70000", "end at 65535")] {
            let refusal = find(text, PASSWD, GROUPS).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
