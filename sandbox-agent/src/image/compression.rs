//! Tells how a tar archive is compressed by its first bytes, as Docker does. Its name says nothing certain.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use crate::error::Context;
use crate::{Error, Result};

/// The most that a compressed archive may grow to. It equals the default limit on an unpacked image.
pub const UNPACKED_BYTES_MAX: u64 = 50 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn layer_type(self) -> &'static str {
        match self {
            Self::None => "application/vnd.oci.image.layer.v1.tar",
            Self::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
            Self::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
        }
    }
}

pub fn decompress(file: File, what: &str) -> Result<(Compression, Box<dyn Read>)> {
    let unsupported =
        |tool| Err(Error::Invalid(format!("{what} is compressed with {tool}; only gzip and zstd are read")));
    let mut input = BufReader::with_capacity(1 << 16, file);
    match input.fill_buf().doing(&format!("read {what}"))? {
        [0x1f, 0x8b, ..] => Ok((Compression::Gzip, Box::new(flate2::bufread::MultiGzDecoder::new(input)))),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Ok((Compression::Zstd, Box::new(zstd::Decoder::with_buffer(input).doing("start zstd")?)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => unsupported("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => unsupported("bzip2"),
        _ => Ok((Compression::None, Box::new(input))),
    }
}
