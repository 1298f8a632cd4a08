//! Reads a backup into a new data folder, or through one into a new database.

use std::io;
use std::path::Path;

use droveway_proto::Hasher;
use droveway_proto::v1::Role;
use futures_util::future::OptionFuture;
use futures_util::stream;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use super::backup_format::{BlobOf, CHUNK_BYTES, FIRST_LINE, Kind, PIECE_BYTES_MAX, Piece, Write};
use crate::access::{first_tokens, suspend_restored};
use crate::content::blobs::BlobStore;
use crate::folders::{STORE_FOLDER, create_private};
use crate::namespace::Namespace;
use crate::store::Mutation;
use crate::store::postgres::{DatabaseUrl, Restoring};
use crate::store::sled::{CURRENT_FORMAT, Restored};
use crate::{Error, Result};

const WRITES_A_BATCH: usize = 1024;

struct Pieces<R> {
    input: BufReader<R>,
    hasher: Hasher,
    offset: u64,
}

impl<R: AsyncRead + Unpin> Pieces<R> {
    fn damaged(&self, how: &str) -> Error {
        Error::Invalid(format!("the backup {how}, at byte {}", self.offset))
    }

    async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.input.read_exact(&mut bytes).await {
            Ok(_) => self.offset += length as u64,
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Err(self.damaged("is cut short")),
            Err(cause) => return Err(Error::Io { action: "read the backup".to_owned(), cause }),
        }
        Ok(bytes)
    }

    /// `None` at the end, once the digest has been found right.
    async fn next(&mut self) -> Result<Option<Kind>> {
        let prefix = self.read(size_of::<u32>()).await?;
        let length = prefix.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        if length > PIECE_BYTES_MAX {
            return Err(self.damaged("is damaged"));
        }
        let bytes = self.read(length).await?;
        match Piece::decode(&bytes[..]).ok().and_then(|piece| piece.kind) {
            Some(Kind::Digest(digest)) if digest == std::mem::take(&mut self.hasher).finish().digest => Ok(None),
            Some(Kind::Digest(_)) => {
                Err(Error::Invalid("the backup is damaged: it does not match its own digest".to_owned()))
            }
            None => Err(self.damaged("is damaged")),
            kind => {
                [prefix, bytes].iter().for_each(|read| self.hasher.update(read));
                Ok(kind)
            }
        }
    }
}

pub struct Destination<'a> {
    /// It gets the new `admin.token`, and the store unless there is a database.
    pub data: &'a Path,
    pub database: Option<&'a DatabaseUrl>,
    pub blobs: Option<&'a str>,
}

/// The store appears only if the whole file is sound.
pub async fn restore(
    backup: impl AsyncRead + Unpin,
    Destination { data, database, blobs }: Destination<'_>,
) -> Result<()> {
    let path = data.join(STORE_FOLDER);
    // With a database too, or the coordinator of that store would lose its admin.token.
    if path.exists() {
        return Err(Error::Invalid(format!("{} holds a store; restore into a new folder", data.display())));
    }
    let mut pieces =
        Pieces { input: BufReader::with_capacity(CHUNK_BYTES, backup), hasher: Hasher::default(), offset: 0 };
    if !pieces.read(FIRST_LINE.len()).await.is_ok_and(|line| line == FIRST_LINE) {
        return Err(Error::Invalid("it is not a file that `droveway backup` wrote".to_owned()));
    }
    pieces.hasher.update(FIRST_LINE);
    match pieces.next().await? {
        Some(Kind::Format(..=CURRENT_FORMAT)) => {}
        Some(Kind::Format(found)) => {
            return Err(Error::Invalid(format!(
                "the backup has format {found}, and this version reads up to {CURRENT_FORMAT}; upgrade Droveway"
            )));
        }
        _ => return Err(pieces.damaged("is damaged")),
    }

    let database = OptionFuture::from(database.map(Restoring::begin)).await.transpose()?;
    create_private(data)?;
    let store = Restored::begin(data, path)?;
    let blobs = BlobStore::open(data, blobs)?;
    let mut writes = Vec::new();
    let mut piece = pieces.next().await?;
    while let Some(Kind::Write(Write { key, value })) = piece {
        writes.push((key, value));
        if writes.len() == WRITES_A_BATCH {
            store.apply(std::mem::take(&mut writes))?;
        }
        piece = pieces.next().await?;
    }
    store.apply(writes)?;
    blobs.claim(&store.tag()?, false).await?;
    while let Some(Kind::Blob(BlobOf { namespace, blob })) = piece {
        let content = stream::try_unfold((&mut pieces, blob.size), |(pieces, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            let Some(Kind::Content(bytes)) = pieces.next().await? else { return Err(pieces.damaged("is damaged")) };
            let left = left.saturating_sub(bytes.len() as u64);
            Ok(Some((bytes, (pieces, left))))
        });
        blobs.of(&Namespace::parse(&namespace)?).receive(&blob, content).await?;
        piece = pieces.next().await?;
    }
    if piece.is_some() {
        return Err(pieces.damaged("is damaged"));
    }
    let suspended = suspend_restored(store.tokens()?, data)?;
    let Some(database) = database else { return store.finish(suspended) };
    // No coordinator of several takes a token from its own folder while the database has one of that name.
    let admin = first_tokens(&[Role::Admin], &suspended, data)?;
    let tokens = suspended.into_iter().chain(admin).map(|token| Ok(Mutation::PutToken(token)));
    database.finish(&store.tag()?, store.export()?.chain(tokens)).await
}
