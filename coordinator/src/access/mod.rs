//! Who may do what, and the secrets that tasks are given.

mod caller;
mod key_files;
mod secrets;
mod tokens;

pub use caller::{Caller, Right};
pub use secrets::{SECRETS_KEY_FILE, Sealed, Secrets, TaskSecrets};
pub use tokens::{ADMIN_TOKEN_FILE, Credentials, Tokens, WORKER_TOKEN_FILE, suspend_restored};
