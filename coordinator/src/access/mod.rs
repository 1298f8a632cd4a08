//! Who may do what, and the secrets that tasks are given.

mod caller;
mod first_tokens;
mod key_files;
mod secrets;
mod secrets_key;
mod tokens;

pub use caller::{Caller, Right};
pub use first_tokens::{ADMIN_TOKEN_FILE, WORKER_TOKEN_FILE, first_tokens, never_made, suspend_restored};
pub use secrets::{Sealed, Secrets, TaskSecrets};
pub use secrets_key::{SECRETS_KEY_FILE, SecretsKey, make_secrets_key};
pub use tokens::{Credentials, Tokens};
