use serde_json::{Value, json};

use super::staging::ROOTFS;
use super::wire::Create;

/// The OCI runtime configuration of a container. The init drops capabilities and loads the filter itself.
pub fn runtime_config(create: &Create) -> Value {
    let lower: Vec<_> = create.lower.iter().map(|path| path.to_string_lossy()).collect();
    let upper = create.upper.display();
    let work = create.work.display();
    let mut mounts = vec![
        // Without `volatile`, each unmount would sync the whole file system beneath.
        json!({"destination": "/", "type": "overlay", "source": "overlay", "options": [
            format!("lowerdir={}", lower.join(":")), format!("upperdir={upper}"), format!("workdir={work}"),
            "userxattr", "volatile", "nosuid", "nodev",
        ]}),
        json!({"destination": "/proc", "type": "proc", "source": "proc", "options": ["ro", "nosuid", "nodev", "noexec"]}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755", "size=64m", "nr_inodes=16k"]}),
    ];
    mounts.extend(create.binds.iter().map(|bind| {
        json!({"destination": bind.target, "type": "bind", "source": bind.source, "options": ["rbind", "rro", "rnosuid", "rnodev"]})
    }));
    let only_root = json!([{"containerID": 0, "hostID": 0, "size": 1}]);
    let namespaces = ["user", "mount", "pid", "network", "ipc", "uts"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": ROOTFS},
        "hostname": "droveway",
        "process": {"user": {"uid": 0, "gid": 0}, "args": ["init"], "env": ["HOME=/"], "cwd": "/", "noNewPrivileges": true},
        "mounts": mounts,
        "linux": {
            "namespaces": namespaces,
            "uidMappings": only_root,
            "gidMappings": only_root,
            // An absolute path keeps libcontainer from asking systemd.
            "cgroupsPath": "/unused",
            "maskedPaths": ["/proc/keys"],
        },
    })
}
