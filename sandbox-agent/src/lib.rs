//! OCI images in, isolated processes out.
//!
//! A program that uses [`Sandbox`] must call [`serve_if_launcher`] first thing in `main`.

mod container;
mod digest;
mod error;
pub mod files;
mod image;

pub use container::*;
pub use digest::Digest;
pub use error::Error;
pub use image::{Image, ImageStore, Platform, Pruned, Recipe, Rootfs};

pub type Result<T, E = Error> = std::result::Result<T, E>;
