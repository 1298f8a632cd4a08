//! A backup is one file: a first line, and then pieces, each a protobuf message after its length as four bytes. The
//! store's records come first, then every blob, and last the digest of all before.

use std::io::{self, BufWriter, Seek, Write as _};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use droveway_proto::Hasher;
use droveway_proto::v1::{BackupResponse, Blob};
use futures_util::{TryStreamExt, stream};
use prost::{Message, Oneof};
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use crate::blobs::{BlobStore, Blobs, Listed, file_from};
use crate::namespace::Namespace;
use crate::store::{FORMAT, Restored};
use crate::{Core, Error, Result};

const FIRST_LINE: &[u8; 16] = b"droveway backup\n";
const CHUNK_BYTES: usize = 256 << 10;
const PIECE_BYTES_MAX: usize = 2 * CHUNK_BYTES;
const WRITES_A_BATCH: usize = 1024;
/// Retention and other backups wait for this one, so its reader must keep reading.
const STALL_MAX: Duration = Duration::from_secs(30);

#[derive(Message)]
struct Piece {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    /// That of the store, which covers this file's too.
    #[prost(uint64, tag = 1)]
    Format(u64),
    #[prost(message, tag = 2)]
    Write(Write),
    /// `Content` follows, up to its size.
    #[prost(message, tag = 3)]
    Blob(BlobOf),
    #[prost(bytes, tag = 4)]
    Content(Bytes),
    #[prost(string, tag = 5)]
    Digest(String),
}

#[derive(Message)]
struct Write {
    #[prost(bytes = "vec", tag = 1)]
    key: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = 2)]
    value: Option<Vec<u8>>,
}

#[derive(Message)]
struct BlobOf {
    #[prost(string, tag = 1)]
    namespace: String,
    #[prost(message, required, tag = 2)]
    blob: Blob,
}

fn encode(kind: Kind) -> Bytes {
    let piece = Piece { kind: Some(kind) }.encode_to_vec();
    [&(piece.len() as u32).to_be_bytes()[..], &piece].concat().into()
}

pub async fn send(core: Arc<Core>, output: mpsc::Sender<Result<BackupResponse>>) -> Result<()> {
    let (alone, data) = (Arc::clone(&core.copying).lock_owned().await, core.data.clone());
    // The records go to a file first, or a slow reader would make the commits beside the scan pile up in memory.
    let copy_records = core.store.read(move |store| {
        let unwritable = |cause| Error::at("copy the store in", &data)(cause);
        let mut file = BufWriter::new(tempfile::tempfile_in(&data).map_err(unwritable)?);
        file.write_all(&[&FIRST_LINE[..], &encode(Kind::Format(FORMAT))].concat()).map_err(unwritable)?;
        store
            .snapshot(|(key, value)| file.write_all(&encode(Kind::Write(Write { key, value }))).map_err(unwritable))?;
        file.rewind().and_then(|()| Ok((file.into_inner()?, alone))).map_err(unwritable)
    });
    let (records, _no_sweep) = copy_records.await?;

    let mut hasher = Hasher::default();
    let mut records = file_from(records, core.data.clone(), 0).await?;
    while let Some(bytes) = records.try_next().await? {
        put(&output, &mut hasher, bytes).await?;
    }
    // Each blob that those records name was stored before them.
    let mut unseen = crate::retention::stored_blobs(&core).await?;
    let mut blobs = core.blobs.list();
    while let Some(Listed { namespace, blob, .. }) = blobs.try_next().await? {
        let is_named = unseen.remove(&(namespace.clone(), blob.digest.clone()));
        // One that waits for the sweep is no reason to fail. The snapshot may still name it, so a sound one goes along.
        if !is_named && is_damaged(core.blobs.of(&namespace), &blob.digest).await {
            continue;
        }
        let mut content = core.blobs.of(&namespace).stream_named(&blob.digest).await?;
        put(&output, &mut hasher, encode(Kind::Blob(BlobOf { namespace: namespace.to_string(), blob }))).await?;
        while let Some(mut bytes) = content.try_next().await? {
            while !bytes.is_empty() {
                put(&output, &mut hasher, encode(Kind::Content(bytes.split_to(bytes.len().min(CHUNK_BYTES))))).await?;
            }
        }
    }
    if let Some((namespace, digest)) = unseen.iter().find(|(_, digest)| !digest.is_empty()) {
        return Err(core.blobs.of(namespace).missing(digest));
    }
    put(&output, &mut Hasher::default(), encode(Kind::Digest(hasher.finish().digest))).await
}

async fn is_damaged(blobs: Blobs<'_>, digest: &str) -> bool {
    let read = async { blobs.stream_named(digest).await?.try_for_each(async |_| Ok(())).await };
    matches!(read.await, Err(Error::Damaged(_)))
}

async fn put(output: &mpsc::Sender<Result<BackupResponse>>, hasher: &mut Hasher, data: Bytes) -> Result<()> {
    hasher.update(&data);
    let stalled = |_| Error::Io {
        action: format!("send the backup, whose reader has taken nothing for {} seconds", STALL_MAX.as_secs()),
        cause: io::ErrorKind::TimedOut.into(),
    };
    let sent = tokio::time::timeout(STALL_MAX, output.send(Ok(BackupResponse { data }))).await.map_err(stalled)?;
    sent.map_err(|_| Error::Stopping)
}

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

/// Makes a coordinator's data folder from a backup. The store appears only if the whole file is sound.
pub async fn restore(backup: impl AsyncRead + Unpin, data: &Path, blobs: Option<&str>) -> Result<()> {
    let path = data.join(crate::STORE_FOLDER);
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
        Some(Kind::Format(..=FORMAT)) => {}
        Some(Kind::Format(found)) => {
            return Err(Error::Invalid(format!(
                "the backup has format {found}, and this version reads up to {FORMAT}; upgrade Droveway"
            )));
        }
        _ => return Err(pieces.damaged("is damaged")),
    }

    crate::create_private(data)?;
    let (store, blobs) = (Restored::begin(data, path)?, BlobStore::open(data, blobs)?);
    let (mut writes, mut piece) = (Vec::new(), pieces.next().await?);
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
    let suspension = crate::access::suspend_restored(store.records().tokens()?, data)?;
    store.finish(suspension)
}
