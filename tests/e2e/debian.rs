//! The Debian image that `tests/image/build.sh` makes.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};

use droveway_tests::{Daemon, Place, free_port, shared_folder, tool, words};

use crate::installed;

/// A copy of the OCI layout that any user can read.
pub fn layout() -> &'static Path {
    static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
        let built = installed("test-image");
        assert!(Path::new(&built).join("index.json").exists(), "{built} is missing; `make test` builds it");
        tool(shared_folder(), &["cp", "-r", "--no-preserve=mode", &built, "test-image"]);
        shared_folder().join("test-image")
    });
    &COPY
}

pub fn import(place: &Place, tag: &str, name: &str) {
    place.cli(&["image", "import", &format!("oci:{}:{tag}", layout().display()), "--name", name]).ok();
}

/// Like [`Place::new`], and each tag is an image too: `test-debian`, `test-app`, `test-nginx` and `test-postgres`.
pub fn place() -> Place {
    static IMPORTED: Once = Once::new();
    let place = Place::new();
    IMPORTED.call_once(|| {
        for tag in ["debian", "app", "nginx", "postgres"] {
            import(&place, tag, &format!("test-{tag}"));
        }
    });
    place
}

/// The image's PostgreSQL, outside any container, and its port on this host's loopback.
pub fn start_postgres(place: &Place, password: &str) -> (Daemon, u16) {
    static FILES: LazyLock<String> = LazyLock::new(|| {
        let unpack = r#"mkdir "$0"; tar -C "$0" --numeric-owner --zstd -xf "$(ls -S blobs/sha256/* | head -n 1)""#;
        let folder = shared_folder().join("test-image-files").display().to_string();
        tool(layout(), &["sh", "-ec", unpack, &folder]);
        folder
    });
    // The shell stays as the first process, since a change of user would undo `--kill-child`.
    let script = r#"cd "$0"; export POSTGRES_PASSWORD=$1 PGDATA=/var/lib/postgresql/data PATH=/usr/lib/postgresql/17/bin:$PATH
        mount -t tmpfs tmpfs .$PGDATA; mount -t tmpfs tmpfs dev; mknod -m 666 dev/null c 1 3; mkdir -m 1777 dev/shm
        chroot . /usr/local/bin/postgres-entrypoint postgres -h 127.0.0.1 -p "$2" -k ''; exit"#;
    let port = free_port();
    let apart = words(&["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--ipc", "--pid", "--kill-child"]);
    let serve = words(&["sh", "-ec", script, &FILES, password, &port.to_string()]);
    let mut server = place.daemon("postgres", &[apart, serve].concat());
    server.until_it_says("ready to accept connections");
    (server, port)
}
