//! The layout of the data folder.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::{Error, Result};

pub const STORE_FOLDER: &str = "store";
pub const LIVE_LOGS_FOLDER: &str = "logs";

pub fn create_private(folder: &Path) -> Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::at("create", folder))
}
