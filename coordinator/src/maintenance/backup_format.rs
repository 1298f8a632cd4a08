//! A backup is one file: a first line, and then pieces, each a protobuf message after its length as four bytes. The
//! store's records come first, then every blob, and last the digest of all before.

use bytes::Bytes;
use droveway_proto::v1::Blob;
use prost::{Message, Oneof};

pub const FIRST_LINE: &[u8; 16] = b"droveway backup\n";
pub const CHUNK_BYTES: usize = 256 << 10;
pub const PIECE_BYTES_MAX: usize = 2 * CHUNK_BYTES;

#[derive(Message)]
pub struct Piece {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5")]
    pub kind: Option<Kind>,
}

#[derive(Oneof)]
pub enum Kind {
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
pub struct Write {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = 2)]
    pub value: Option<Vec<u8>>,
}

#[derive(Message)]
pub struct BlobOf {
    #[prost(string, tag = 1)]
    pub namespace: String,
    #[prost(message, required, tag = 2)]
    pub blob: Blob,
}

pub fn encode(kind: Kind) -> Bytes {
    let piece = Piece { kind: Some(kind) }.encode_to_vec();
    [&(piece.len() as u32).to_be_bytes()[..], &piece].concat().into()
}
