//! An Office file as its parts, read within limits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::path::{Component, Path};

use droveway_runtime_api::Refusal;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

pub const CONTENT_TYPES: &str = "[Content_Types].xml";
const ENTRIES_MAX: usize = 10_000;
const BYTES_MAX: u64 = 512 << 20;
/// Past this size, a file may hold at most so many times its own. Real ones stay far below; zeros reach 1,000.
const BYTES_UNQUESTIONED: u64 = 16 << 20;
const RATIO_MAX: u64 = 200;

pub struct Package {
    pub parts: BTreeMap<String, Vec<u8>>,
    /// Of the archive, its folders included.
    pub entries: usize,
}

impl Package {
    /// `name` is for messages.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Self, Refusal> {
        let corrupt =
            |cause: &dyn std::fmt::Display| Refusal(format!("{name} is corrupt, or is no Office file: {cause}"));
        let bomb = |what: String| Refusal(format!("{name} is refused as a zip bomb, or as too large: {what}"));
        if bytes.starts_with(&[0xd0, 0xcf, 0x11, 0xe0]) {
            return Err(Refusal(format!("{name} has a password, or an old binary format; save it anew without")));
        }
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| corrupt(&cause))?;
        let entries = archive.len();
        let mut parts = BTreeMap::new();
        let mut total = 0_u64;
        if entries > ENTRIES_MAX {
            return Err(bomb(format!("it has {entries} entries, and the limit is {ENTRIES_MAX}")));
        }
        let limit = (bytes.len() as u64 * RATIO_MAX).clamp(BYTES_UNQUESTIONED, BYTES_MAX);
        for index in 0..entries {
            let entry = archive.by_index(index).map_err(|cause| corrupt(&cause))?;
            let part = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
            let size = entry.size();
            total = total.saturating_add(size);
            if total > limit {
                return Err(bomb(format!("with {part} it unpacks to {total} bytes, and its limit is {limit}")));
            }
            if !Path::new(&part).components().all(|step| matches!(step, Component::Normal(_))) {
                return Err(corrupt(&format!("its entry {part:?} leads outside")));
            }
            let mut content = Vec::new();
            entry.take(size + 1).read_to_end(&mut content).map_err(|cause| corrupt(&format!("{part}: {cause}")))?;
            if content.len() as u64 > size {
                return Err(bomb(format!("{part} is larger than the {size} bytes that it declares")));
            }
            if !part.ends_with('/') {
                parts.insert(part, content);
            }
        }
        if !parts.contains_key(CONTENT_TYPES) {
            return Err(corrupt(&format!("it has no {CONTENT_TYPES}")));
        }
        Ok(Self { parts, entries })
    }

    /// The format allows UTF-8, and UTF-16 with a byte order mark.
    pub fn text(&self, part: &str) -> Option<Cow<'_, str>> {
        let content = self.parts.get(part)?;
        let units = |unit: fn([u8; 2]) -> u16| content[2..].as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>();
        match content[..] {
            [0xff, 0xfe, ..] => String::from_utf16(&units(u16::from_le_bytes)).ok().map(Cow::Owned),
            [0xfe, 0xff, ..] => String::from_utf16(&units(u16::from_be_bytes)).ok().map(Cow::Owned),
            _ => str::from_utf8(content).ok().map(Cow::Borrowed),
        }
    }

    pub fn zip(&self) -> ZipResult<Vec<u8>> {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        let mut parts = Vec::from_iter(&self.parts);
        parts.sort_by_key(|(name, _)| *name != CONTENT_TYPES);
        for (name, content) in parts {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(content)?;
        }
        Ok(archive.finish()?.into_inner())
    }
}

/// The name of an element, without its prefix.
pub fn tag<'a>(node: &roxmltree::Node<'a, '_>) -> &'a str {
    node.tag_name().name()
}

/// An attribute in any namespace.
pub fn attribute<'a>(node: &roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value())
}
