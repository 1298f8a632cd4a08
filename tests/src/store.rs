use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use crate::{Place, Postgres, USER};

/// Where a cluster keeps its state.
pub enum Store {
    Sled,
    /// A new database, with so many coordinators.
    Postgres(usize),
    /// Servers that run, with one coordinator. The cluster takes them over, and the first is the primary.
    Given {
        url: String,
        servers: Vec<Postgres>,
    },
}

impl Store {
    /// As the variable `STORE` says. sled has one coordinator, whatever is asked for.
    pub fn chosen(coordinators: usize) -> Self {
        match std::env::var("STORE").unwrap_or_default().as_str() {
            "" | "sled" => Self::Sled,
            "postgres" => Self::Postgres(coordinators),
            other => panic!("STORE is {other}, and must be sled or postgres"),
        }
    }

    pub fn given(servers: Vec<Postgres>) -> Self {
        let addresses: Vec<_> = servers.iter().map(Postgres::address).collect();
        Self::Given { url: Postgres::url_of(&addresses), servers }
    }
}

/// The value of `--blobs` for all coordinators of a place.
pub fn shared_blobs(place: &Place) -> String {
    let folder = place.path("blobs");
    fs::create_dir_all(&folder).unwrap();
    chown(&folder, Some(USER), Some(USER)).unwrap();
    format!("file://{}", folder.display())
}

/// The value of `--secrets-key` for them. A test may have put its own `secrets.key` beside the project.
pub fn shared_key(place: &Place) -> String {
    let file = place.path("secrets.key");
    if !file.exists() {
        fs::write(&file, format!("{:032x}\n", fastrand::u128(..))).unwrap();
    }
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    chown(&file, Some(USER), Some(USER)).unwrap();
    file.display().to_string()
}
