//! The few things that depend on which backend a store has.

use std::path::Path;
use std::sync::Arc;

use super::postgres::Postgres;
use super::sled::{Encoder, Sled, Write};
use super::storage::Storage;
use crate::Result;

#[derive(Clone)]
pub enum Backend {
    Sled(Arc<Sled>),
    Postgres(Arc<Postgres>),
}

impl Backend {
    pub fn storage(&self) -> Arc<dyn Storage> {
        match self {
            Self::Sled(sled) => sled.clone(),
            Self::Postgres(database) => database.clone(),
        }
    }

    /// Gives the writes that make a sled store with all that this one held after one commit. It blocks, and may use
    /// the folder `data`.
    pub fn snapshot(&self, data: &Path, mut give: impl FnMut(Write) -> Result<()>) -> Result<()> {
        let database = match self {
            Self::Sled(sled) => return sled.snapshot(give),
            Self::Postgres(database) => database,
        };
        Encoder::settings(&database.identity().tag).into_iter().try_for_each(&mut give)?;
        let encoder = Encoder::new(data)?;
        let export = database.export(|mutations| encoder.encode(mutations)?.try_for_each(&mut give));
        tokio::runtime::Handle::current().block_on(export)
    }
}
