//! The tokens `admin` and `worker`, which files in the data folder set.

use std::path::Path;

use droveway_proto::v1::{Role, Token};

use super::key_files::{read_private, write_private};
use super::tokens::{hash_of, is_live, new_text};
use crate::store::StoredToken;
use crate::{Result, now_ms};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
pub const WORKER_TOKEN_FILE: &str = "worker.token";
const LENGTH_MIN: usize = 16;

fn token_of(role: Role, stored: &[StoredToken]) -> Option<&Token> {
    stored.iter().map(|stored| &stored.token).find(|token| token.name == role.name() && token.namespace.is_empty())
}

/// The roles whose files count for one coordinator of several. An old file of its own must neither replace the cluster's
/// token, nor bring back one that was revoked.
pub fn never_made(stored: &[StoredToken]) -> Vec<Role> {
    [Role::Admin, Role::Worker].into_iter().filter(|role| token_of(*role, stored).is_none()).collect()
}

/// The tokens of these roles that the files set, and that are not stored. A missing file is written unless its token is live.
pub fn first_tokens(roles: &[Role], stored: &[StoredToken], data: &Path) -> Result<Vec<StoredToken>> {
    let mut new = Vec::new();
    for &role in roles {
        let path = data.join(if role == Role::Admin { ADMIN_TOKEN_FILE } else { WORKER_TOKEN_FILE });
        let text = match read_private(&path, LENGTH_MIN)? {
            Some(text) => text,
            None if token_of(role, stored).is_some_and(is_live) => continue,
            None => new_text().and_then(|text| write_private(&path, &text).map(|()| text))?,
        };
        let hash = hash_of(text.as_bytes());
        if stored.iter().all(|stored| stored.hash != hash) {
            let token =
                Token { name: role.name(), roles: vec![role.into()], created_at_ms: now_ms(), ..Token::default() };
            new.push(StoredToken { token, hash });
        }
    }
    Ok(new)
}

/// For the tokens of a backup, any of which may have been revoked since. It writes a new `admin.token` into `data`, and
/// returns the live ones, suspended.
pub fn suspend_restored(mut restored: Vec<StoredToken>, data: &Path) -> Result<Vec<StoredToken>> {
    restored.retain(|stored| is_live(&stored.token));
    for stored in &mut restored {
        stored.token.suspended = true;
    }
    write_private(&data.join(ADMIN_TOKEN_FILE), &new_text()?)?;
    Ok(restored)
}
