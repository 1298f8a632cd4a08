/// The values of [`Failure::code`].
pub mod code {
    pub const AGENT: &str = "agent";
    pub const AIRALOGY: &str = "airalogy";
    pub const ASSERT: &str = "assert";
    pub const AT_MOST_ONCE: &str = "at_most_once";
    pub const BUDGET: &str = "budget";
    pub const CANCELLED: &str = "cancelled";
    pub const CONFIG: &str = "config";
    pub const DAMAGED: &str = "damaged";
    pub const EGRESS: &str = "egress";
    pub const EXCEPTION: &str = "exception";
    pub const EXIT: &str = "exit";
    pub const EXPRESSION: &str = "expression";
    pub const HTTP: &str = "http";
    pub const IMAGE: &str = "image";
    pub const INPUT: &str = "input";
    pub const INTERNAL: &str = "internal";
    pub const LOOP_LIMIT: &str = "loop_limit";
    pub const MCP: &str = "mcp";
    pub const MODEL: &str = "model";
    pub const NETWORK: &str = "network";
    pub const OUTCOME_UNKNOWN: &str = "outcome_unknown";
    pub const OUTPUT: &str = "output";
    pub const OUT_OF_DISK: &str = "out_of_disk";
    pub const OUT_OF_MEMORY: &str = "out_of_memory";
    pub const QUOTA: &str = "quota";
    pub const REJECTED: &str = "rejected";
    pub const SCRIPT: &str = "script";
    pub const SECRET_IN_OUTPUT: &str = "secret_in_output";
    pub const START: &str = "start";
    pub const TIMEOUT: &str = "timeout";
    pub const TOO_LARGE: &str = "too_large";
    pub const WORKER_LOST: &str = "worker_lost";
}

/// Why a node or a run did not succeed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: String,
    pub message: String,
    pub exit_code: Option<i32>,
}

/// Messages may quote users' data, and travel in events.
const MESSAGE_BYTES_MAX: usize = 2000;

impl Failure {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MESSAGE_BYTES_MAX {
            message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
            message.push('…');
        }
        Self { code: code.to_owned(), message, exit_code: None }
    }

    pub(crate) fn expression(message: impl Into<String>) -> Self {
        Self::new(code::EXPRESSION, message)
    }

    pub fn too_large(what: &str, size: u64, limit: u64) -> Self {
        Self::new(code::TOO_LARGE, format!("{what} is {size} bytes; the limit is {limit} bytes"))
    }

    /// The same failure, told by what contains `place`.
    pub fn within(&self, place: &str) -> Self {
        Self { exit_code: self.exit_code, ..Self::new(&self.code, format!("{place}: {}", self.message)) }
    }
}
