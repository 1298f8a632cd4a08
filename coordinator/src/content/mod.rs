//! What is too large for the store: blobs, and the archives, workflows and logs that they hold.

pub mod archive_files;
pub mod archives;
pub mod blobs;
pub mod file_lists;
pub mod live_logs;
pub mod stored;
pub mod workflows;
