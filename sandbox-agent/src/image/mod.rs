//! The image store, and the ways into it: layouts, archives, registries and Debian's packages.

mod accounts;
mod archive;
mod classic;
mod compression;
mod debian;
mod eviction;
mod layering;
mod layout;
mod manifest;
mod platform;
mod registry;
mod rootfs;
mod selection;
mod store;

pub use debian::Recipe;
pub use manifest::Platform;
pub use rootfs::Rootfs;
pub use store::{Image, ImageStore, Pruned};
