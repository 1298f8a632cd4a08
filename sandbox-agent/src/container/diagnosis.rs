//! Says what a host lacks when a container cannot be made.

use std::fs;
use std::path::Path;

use super::IdMap;
use crate::Error;

/// What the host says of AppArmor.
struct AppArmor {
    /// That of this process, such as `docker-default (enforce)`.
    profile: String,
    restricts_user_namespaces: bool,
}

impl AppArmor {
    fn of_this_host() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        Self {
            profile: read("/proc/self/attr/apparmor/current"),
            restricts_user_namespaces: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
        }
    }

    fn advice(&self) -> Option<String> {
        if let Some(profile) = self.profile.strip_suffix(" (enforce)") {
            return Some(format!(
                "AppArmor confines this process with the profile `{profile}`, which must allow `mount` and `userns`. \
                 Load the profile droveway-worker from deploy/apparmor, and in Docker pass \
                 `--security-opt apparmor=droveway-worker`, or `apparmor=unconfined`"
            ));
        }
        (self.restricts_user_namespaces && self.profile == "unconfined").then(|| {
            "AppArmor keeps user namespaces from programs that have no profile \
             (kernel.apparmor_restrict_unprivileged_userns is 1). Load the profile droveway from deploy/apparmor"
                .to_owned()
        })
    }
}

/// AppArmor comes first, since its denials look like any other.
fn explained(error: &Error, advice: &str) -> Error {
    Error::Isolation(match AppArmor::of_this_host().advice() {
        Some(of_apparmor) => format!("{error}. {of_apparmor}. {advice}"),
        None => format!("{error}. {advice}"),
    })
}

pub fn of_launcher(error: Error) -> Error {
    let advice = "Containers need unprivileged user namespaces: check that the sysctl user.max_user_namespaces is above \
                  0. In Docker, pass `--security-opt seccomp=unconfined`";
    explained(&error, advice)
}

pub fn of_container(error: Error, folder: &Path) -> Error {
    let advice = format!(
        "Containers need Linux 5.14 or later, and {} on a file system that overlayfs can write to, such as ext4 or XFS. \
         In Docker, make it a volume and pass `--security-opt systempaths=unconfined`",
        folder.display()
    );
    explained(&error, &advice)
}

pub fn of_leftovers(cause: std::io::Error, folder: &Path) -> Error {
    let folder = folder.display();
    if cause.kind() != std::io::ErrorKind::PermissionDenied {
        return Error::Io { action: format!("empty {folder}"), cause };
    }
    let now = IdMap::of_this_process().why_only_one().unwrap_or("it has another range now");
    Error::Isolation(format!(
        "{folder} holds files of ids that this worker no longer has ({now}). Give it back its range, or empty its data \
         folder as root"
    ))
}

#[cfg(test)]
mod tests {
    use super::AppArmor;

    #[test]
    fn apparmor_is_named_only_where_it_can_be_the_cause() {
        let advice = |profile: &str, restricts_user_namespaces| {
            AppArmor { profile: profile.to_owned(), restricts_user_namespaces }.advice().unwrap_or_default()
        };
        assert!(advice("docker-default (enforce)", false).contains("`docker-default`"));
        assert!(advice("unconfined", true).contains("apparmor_restrict_unprivileged_userns"));
        for (profile, restricts) in [("", false), ("unconfined", false), ("droveway (unconfined)", true)] {
            assert_eq!(advice(profile, restricts), "");
        }
    }
}
