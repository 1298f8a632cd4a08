//! JSON whose numbers keep their digits and their spelling.

mod entries;
mod lazy;
mod number;
mod read;
mod scan;
mod write;

pub(crate) use entries::entries;
pub use lazy::{Document, PARSED_FACTOR};
pub(crate) use number::{Number, Spelled};
pub(crate) use read::parse;
pub(crate) use scan::check_syntax;
pub use scan::{LostDigits, check_digits, minify, numbers};
pub use write::pretty;
pub(crate) use write::{canonical, to_json, to_text, too_large};
