//! Images in messages and in the results of tools.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// In Base64 it is then 5 MiB, which is the least that a provider takes.
const BYTES_MAX: usize = (5 << 20) / 4 * 3;
/// Those that every provider takes.
const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnfitImage {
    #[error("is not a PNG, JPEG, GIF or WebP image")]
    Format,
    #[error("is {0} bytes; the limit for an image is {BYTES_MAX} bytes")]
    Size(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub const BYTES_MAX: usize = BYTES_MAX;

    /// Its type is told by its content, since a provider refuses one that is labelled wrongly.
    pub fn media_type_of(start: &[u8]) -> Option<&'static str> {
        infer::get(start).map(|kind| kind.mime_type()).filter(|kind| MEDIA_TYPES.contains(kind))
    }

    pub fn new(bytes: &[u8]) -> Result<Self, UnfitImage> {
        let media_type = Self::media_type_of(bytes).ok_or(UnfitImage::Format)?;
        if bytes.len() > BYTES_MAX {
            return Err(UnfitImage::Size(bytes.len()));
        }
        Ok(Self { media_type: media_type.to_owned(), base64: STANDARD.encode(bytes) })
    }

    pub fn from_base64(text: &str) -> Result<Self, UnfitImage> {
        Self::new(&STANDARD.decode(text).map_err(|_| UnfitImage::Format)?)
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// They belong to the next event, which is a message or a tool's result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Images {
    pub images: Vec<Image>,
}
