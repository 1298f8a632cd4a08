//! Work on the whole store: what runs in the background, and backups.

mod backup;
mod backup_format;
mod blob_references;
mod expiry;
mod restore;
mod retention;
mod stray_logs;

pub use backup::Backups;
pub use expiry::expire_sessions;
pub use restore::{Destination, restore};
pub use retention::{Retention, keep_retention};
pub use stray_logs::sweep_stray_logs;
