use droveway_proto::Client;

use crate::args::Global;
use crate::{Error, Result};

/// For a command that an embedded engine cannot serve.
pub fn server(global: &Global) -> Result<Client> {
    global.remote()?.ok_or_else(Error::needs_a_server)
}
