use std::os::fd::{AsRawFd, OwnedFd};

use serde_json::{Value, json};

use super::staging::ROOTFS;
use super::wire::Create;

/// The OCI runtime configuration of a container, which joins these namespaces. The init confines the task itself.
pub fn runtime_config(create: &Create, user: &OwnedFd, network: Option<&OwnedFd>) -> Value {
    let lower: Vec<_> = create.lower.iter().map(|path| path.to_string_lossy()).collect();
    let upper = create.upper.display();
    let work = create.work.display();
    let mut mounts = vec![
        // Without `volatile`, each unmount would sync the whole file system beneath.
        json!({"destination": "/", "type": "overlay", "source": "overlay", "options": [
            format!("lowerdir={}", lower.join(":")), format!("upperdir={upper}"), format!("workdir={work}"),
            "userxattr", "volatile", "nodev",
        ]}),
        json!({"destination": "/proc", "type": "proc", "source": "proc", "options": ["nosuid", "nodev", "noexec"]}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755", "size=64m", "nr_inodes=16k"]}),
    ];
    mounts.extend(create.binds.iter().map(|bind| {
        json!({"destination": bind.target, "type": "bind", "source": bind.source, "options": ["rbind", "rro", "rnosuid", "rnodev"]})
    }));
    let path = |namespace: &OwnedFd| format!("/proc/self/fd/{}", namespace.as_raw_fd());
    let mut namespaces = ["mount", "pid", "ipc", "uts"].map(|kind| json!({"type": kind})).to_vec();
    namespaces.push(json!({"type": "user", "path": path(user)}));
    namespaces.push(json!({"type": "network", "path": network.map(path)}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": ROOTFS},
        "hostname": "droveway",
        "process": {"user": {"uid": 0, "gid": 0}, "args": ["init"], "env": ["HOME=/"], "cwd": "/", "noNewPrivileges": false},
        "mounts": mounts,
        "linux": {
            "namespaces": namespaces,
            // An absolute path keeps libcontainer from asking systemd.
            "cgroupsPath": "/unused",
        },
    })
}
