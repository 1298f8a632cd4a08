//! The image of a container, and what its own settings mean for the process.

use std::path::Path;

use droveway_sandbox::{Rootfs, User};
use droveway_workflow::{Failure, code};

use super::Attempt;
use crate::failures::of_sandbox;

/// An unpacked image, and the user who runs in it.
pub struct Image {
    pub rootfs: Rootfs,
    pub user: User,
}

impl Attempt {
    /// The task's own.
    pub(super) async fn image(&self) -> Result<&Image, Failure> {
        self.image.get_or_try_init(|| self.fetch_image(&self.task.image, self.user.as_deref())).await
    }

    pub(super) async fn fetch_image(&self, digest: &str, user: Option<&str>) -> Result<Image, Failure> {
        let rootfs = self.shared.images.get(&self.client, digest, self.limits.image_bytes).await?;
        let user = rootfs.find_user(user).map_err(of_sandbox(code::START))?;
        Ok(Image { rootfs, user })
    }
}

impl Image {
    /// `chosen` may be relative to the image's WORKDIR, or to `usual` if it has none.
    pub fn workdir(&self, chosen: Option<&str>, usual: &str) -> String {
        let own = Path::new("/").join(self.rootfs.workdir.as_deref().unwrap_or(usual));
        chosen.map_or(own.clone(), |chosen| own.join(chosen)).display().to_string()
    }

    /// The ENTRYPOINT with these arguments, or with the CMD if there are none.
    pub fn entrypoint_with(&self, args: &[String]) -> Result<Vec<String>, Failure> {
        let Rootfs { entrypoint, cmd, .. } = &self.rootfs;
        let argv = [entrypoint.as_slice(), if args.is_empty() { cmd } else { args }].concat();
        if argv.is_empty() {
            return Err(Failure::new(code::START, "the image has no ENTRYPOINT or CMD, so `args` must name a program"));
        }
        Ok(argv)
    }
}
