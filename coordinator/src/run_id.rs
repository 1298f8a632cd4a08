//! A run's id is its time of creation, a counter and a tag, such as `1kd3x9f2a00-7hq2mz`. Ids sort by age. The tag is that
//! of the store, or of the coordinator if several share one.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use droveway_proto::digest_of;

use crate::Error;

/// Crockford's base 32.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const SERIAL_CHARS: usize = 11;
const TAG_CHARS: usize = 6;
const COUNTER_BITS: u32 = 10;

/// Its bytes are ASCII. They are not on the heap, since a coordinator holds millions.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId([u8; RunId::BYTES]);

impl RunId {
    pub const BYTES: usize = SERIAL_CHARS + 1 + TAG_CHARS;

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub fn unknown(&self) -> Error {
        Error::NotFound(format!("there is no run {self}"))
    }

    fn serial(&self) -> u64 {
        let digit = |byte| ALPHABET.iter().position(|known| *known == byte).unwrap_or(0) as u64;
        self.0.into_iter().take(SERIAL_CHARS).fold(0, |serial, byte| serial << 5 | digit(byte))
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        store_tag_of(text)
            .and_then(|_| text.as_bytes().try_into().ok().map(Self))
            .ok_or_else(|| Error::NotFound(format!("there is no run {text:?}")))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The tag in a run's id, or `None` if the text is no id.
pub fn store_tag_of(id: &str) -> Option<&str> {
    let fits = |part: &str, length| part.len() == length && part.bytes().all(|byte| ALPHABET.contains(&byte));
    id.split_once('-').filter(|(serial, tag)| fits(serial, SERIAL_CHARS) && fits(tag, TAG_CHARS)).map(|(_, tag)| tag)
}

/// The same seed gives the same tag.
pub fn new_store_tag(seed: &[u8]) -> String {
    let digest = digest_of(seed).digest;
    encode(u64::from_str_radix(&digest[digest.len() - 16..], 16).unwrap_or_default(), TAG_CHARS)
}

fn encode(number: u64, length: usize) -> String {
    (0..length).rev().map(|place| char::from(ALPHABET[(number >> (5 * place)) as usize % 32])).collect()
}

pub struct Generator {
    tag: String,
    last: AtomicU64,
}

impl Generator {
    /// Ids follow `newest` even if the clock has gone back.
    pub fn new(tag: &str, newest: Option<RunId>) -> Self {
        Self { tag: tag.to_owned(), last: AtomicU64::new(newest.map_or(0, |id| id.serial())) }
    }

    /// Later ids follow this one, which another coordinator may have made by another clock.
    pub fn follow(&self, run: &RunId) {
        self.last.fetch_max(run.serial(), Ordering::Relaxed);
    }

    pub fn next(&self, now_ms: u64) -> RunId {
        self.last.fetch_max(now_ms << COUNTER_BITS, Ordering::Relaxed);
        let serial = self.last.fetch_add(1, Ordering::Relaxed) + 1;
        let mut id = [b'-'; RunId::BYTES];
        let text = format!("{}-{}", encode(serial, SERIAL_CHARS), self.tag);
        id.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        RunId(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_grow_when_the_clock_goes_back_over_a_restart() {
        let tag = new_store_tag(b"seed");
        let first = Generator::new(&tag, None).next(1_800_000_000_000);
        let second = Generator::new(&tag, Some(first.clone())).next(1_700_000_000_000);
        assert!(first < second);
        assert_eq!(store_tag_of(second.as_str()), Some(tag.as_str()));
        assert_eq!(store_tag_of("00000000000-../../"), None);
    }
}
