//! Deflate and its checksum, for the libraries.

use std::io::{ErrorKind, Read};

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder, ZlibDecoder, ZlibEncoder};

use crate::heap::exit_as_exhausted;

/// Both are signed, as JSZip keeps them.
pub fn crc32(bytes: &[u8], before: i32) -> i32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before.cast_unsigned());
    hasher.update(bytes);
    hasher.finalize().cast_signed()
}

/// Unless it `is_raw`, it has the header of zlib. A level outside 0 to 9 is the usual one.
pub fn deflate(bytes: &[u8], is_raw: bool, level: i32) -> Vec<u8> {
    let level = u32::try_from(level).ok().filter(|level| *level <= 9).map(Compression::new).unwrap_or_default();
    if is_raw { read(DeflateEncoder::new(bytes, level)) } else { read(ZlibEncoder::new(bytes, level)) }
}

/// Of damaged data it gives the sound start, as the libraries' own does. JSZip then finds the size wrong.
pub fn inflate(bytes: &[u8], is_raw: bool) -> Vec<u8> {
    if is_raw { read(DeflateDecoder::new(bytes)) } else { read(ZlibDecoder::new(bytes)) }
}

fn read(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    if stream.read_to_end(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
        exit_as_exhausted();
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_goes_on_from_the_one_before() {
        assert_eq!(crc32(b"6789", crc32(b"12345", 0)), 0xcbf4_3926_u32.cast_signed());
    }

    #[test]
    fn what_is_deflated_comes_back_and_what_is_cut_comes_short() {
        let text: Vec<u8> = (0..100_000_u32).flat_map(|number| number.to_string().into_bytes()).collect();
        for (is_raw, level) in [(true, -1), (false, -1), (true, 9), (true, 77)] {
            let deflated = deflate(&text, is_raw, level);
            assert!(deflated.len() < text.len() / 2 && inflate(&deflated, is_raw) == text);
            assert!(inflate(&deflated[..deflated.len() / 2], is_raw).len() < text.len());
        }
        assert_eq!(deflate(b"", false, -1)[0], 0x78);
    }
}
