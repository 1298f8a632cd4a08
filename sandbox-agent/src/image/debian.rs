//! Builds images from Debian's packages, with no daemon and no privilege.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::manifest::{Descriptor, Platform};
use super::store::{Image, ImageStore};
use crate::container::DEFAULT_PATH;
use crate::digest::Hashing;
use crate::error::{Context, off_runtime};
use crate::files::{Packer, write_snapshot};
use crate::{Digest, Error, Limits, Process, Result, Sandbox};

const SUITE: &str = "trixie";
const FOR_APT: [&str; 3] = ["?essential", "apt", "mawk"];
/// It runs before the recipe's own script. `policy-rc.d` keeps packages from starting their daemons.
const INSTALL: &str = r"
printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
printf 'force-unsafe-io\n' > /etc/dpkg/dpkg.cfg.d/droveway
printf 'path-exclude=/usr/share/%s/*\n' man info locale >> /etc/dpkg/dpkg.cfg.d/droveway
(
    cd /var/cache/apt/archives
    export DEBIAN_FRONTEND=noninteractive
    /usr/bin/dpkg --force-depends --install base-passwd_*.deb
    /usr/bin/dpkg --force-depends --install ./*.deb
    rm ./*.deb
)
";
/// Packages put everything under /usr, and leave the links in / to an installer.
const USR_LINKS: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
/// Documentation, and what mmdebstrap copies from the building host.
const LEFT_OUT: [&str; 7] = [
    "usr/share/man",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/lintian",
    "etc/hostname",
    "etc/resolv.conf",
    "dev",
];

pub struct Recipe<'a> {
    /// Unpacked with what they depend on. No maintainer script runs. `busybox` is always included.
    pub packages: &'a [&'a str],
    /// A shell script that runs in a container of those packages. The files it adds become the last layer.
    pub setup: &'a str,
    pub env: &'a [&'a str],
    /// A folder whose content joins the packages, at the root.
    pub files: Option<&'a Path>,
    /// The packages are installed for real, with Debian's essential ones and apt, so that more can be installed later.
    pub has_apt: bool,
}

/// A layer as stored, and the digest of its tar.
type Layer = (Descriptor, Digest);

impl ImageStore {
    /// Calls `progress` with each step's name.
    pub async fn build(&self, recipe: &Recipe<'_>, progress: impl Fn(&str)) -> Result<Image> {
        let scratch = self.scratch_dir()?;
        let extracted = scratch.path().join("packages.tar");
        extract_packages(recipe, &extracted, &progress).await?;

        progress("packing the files");
        let store = self.clone();
        let packages =
            off_runtime(move || store.add_layer(|layer| copy_packages(&extracted, layer).doing("pack the packages")))
                .await?;
        let store = self.clone();
        let files = recipe.files.map(|folder| File::open(folder).at("open", folder)).transpose()?;
        let mut layers = vec![packages];
        layers.extend(off_runtime(move || files.map(|folder| store.add_tree(folder)).transpose()).await?);
        let bare = self.add_manifest(&layers, recipe.env)?;
        let store = self.clone();
        let unpacked = self.unpacked_path(&bare);
        let rootfs = off_runtime(move || store.unpack(&bare, u64::MAX)).await?;

        progress("running the setup script");
        let sandbox = Sandbox::start(&scratch.path().join("sandbox"), self, &[], &[]).await?;
        let container = sandbox.create(&rootfs, &[]).await?;
        let script = format!("exec 2>&1\n{}{}", if recipe.has_apt { INSTALL } else { "" }, recipe.setup);
        let process =
            Process::new(["/usr/bin/busybox", "sh", "-ec", &script].map(String::from).into(), Limits::default());
        let mut running = container.start(&process).await?;
        let mut said = Vec::new();
        running.stdout.read_to_end(&mut said).await.doing("read the setup script's output")?;
        let exit = running.controls.wait().await?;
        if !exit.is_success() {
            return Err(Error::Unavailable(format!(
                "the setup script failed ({exit:?}): {}",
                String::from_utf8_lossy(&said)
            )));
        }
        let added =
            container.open_folder("/")?.ok_or_else(|| Error::Invalid("the container's files are gone".to_owned()))?;
        layers.push(if recipe.has_apt { self.add_snapshot(added)? } else { self.add_tree(added)? });
        drop(container);
        sandbox.shut_down().await;
        crate::files::remove_tree(&unpacked).at("remove", &unpacked)?;
        let image = self.add_manifest(&layers, recipe.env)?;
        if !recipe.has_apt {
            return Ok(image);
        }
        progress("merging the layers");
        let store = self.clone();
        let merged = off_runtime(move || store.merge_layers(&image)).await?;
        self.add_manifest(&[merged], recipe.env)
    }

    /// An installation writes every file again, so the layers below it are dead weight.
    fn merge_layers(&self, image: &Image) -> Result<Layer> {
        let files = self.unpack(image, u64::MAX)?.path;
        let merged = self.add_snapshot(File::open(&files).at("open", &files)?)?;
        let unpacked = self.unpacked_path(image);
        crate::files::remove_tree(&unpacked).at("remove", &unpacked)?;
        Ok(merged)
    }

    fn add_snapshot(&self, folder: impl AsFd) -> Result<Layer> {
        self.add_layer(|layer| write_snapshot(folder, &[], BufWriter::new(layer), u64::MAX))
    }

    fn add_tree(&self, folder: impl AsFd) -> Result<Layer> {
        self.add_layer(|layer| {
            let mut packer = Packer::layer(BufWriter::new(layer), "the layer", u64::MAX);
            packer.add_tree(folder)?;
            packer.finish().map(drop)
        })
    }

    fn add_layer(&self, write: impl FnOnce(&File) -> Result<()>) -> Result<Layer> {
        let plain = self.scratch_file()?;
        write(plain.as_file())?;
        let compressed = self.scratch_file()?;
        let compress = || -> io::Result<(Digest, u64)> {
            let mut content = Hashing::new(plain.reopen()?);
            zstd::stream::copy_encode(content.by_ref(), compressed.as_file(), 1)?;
            Ok((content.finish()?, compressed.as_file().stream_position()?))
        };
        let (diff_id, size) = compress().doing("compress a layer")?;
        Ok((
            Descriptor::new("application/vnd.oci.image.layer.v1.tar+zstd", self.add_file(compressed, None)?, size),
            diff_id,
        ))
    }

    fn add_manifest(&self, layers: &[Layer], env: &[&str]) -> Result<Image> {
        let path = format!("PATH={DEFAULT_PATH}");
        let mut config = json!(Platform::host());
        config["config"] = json!({"Env": ([&[path.as_str()], env].concat())});
        config["rootfs"] =
            json!({"type": "layers", "diff_ids": layers.iter().map(|layer| &layer.1).collect::<Vec<_>>()});
        self.add_image(&config, &layers.iter().map(|layer| &layer.0).collect::<Vec<_>>())
    }
}

/// mmdebstrap resolves the dependencies and checks Debian's signatures.
async fn extract_packages(recipe: &Recipe<'_>, archive: &Path, progress: &impl Fn(&str)) -> Result<()> {
    let mut command = tokio::process::Command::new("mmdebstrap");
    command.args(["--mode=chrootless", "--variant=extract", "--format=tar"]);
    let mut packages = [&["busybox"], recipe.packages].concat();
    if recipe.has_apt {
        packages.extend(FOR_APT);
        command.arg("--skip=cleanup/apt/cache");
    }
    command.args(packages.iter().map(|package| format!("--include={package}"))).arg(SUITE).arg(archive);
    let mut child = match command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Error::Unavailable(
                "building an image needs mmdebstrap: run `apt-get install mmdebstrap debian-archive-keyring`, or name an image from a registry"
                    .to_owned(),
            ));
        }
        spawned => spawned.doing("start mmdebstrap")?,
    };
    let mut complaints = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let mut lines = BufReader::new(stderr).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match line.strip_prefix("I: ") {
                Some(step) if step.ends_with("...") => progress(step.trim_end_matches('.')),
                Some(_) => {}
                None => complaints.push(line),
            }
        }
    }
    if child.wait().await.doing("wait for mmdebstrap")?.success() {
        return Ok(());
    }
    let last = complaints[complaints.len().saturating_sub(10)..].join("\n");
    Err(Error::Unavailable(format!(
        "mmdebstrap could not fetch Debian's packages; check the network and apt's proxy settings:\n{last}"
    )))
}

fn copy_packages(extracted: &Path, layer: &File) -> io::Result<()> {
    let mut output = tar::Builder::new(BufWriter::new(layer));
    for entry in tar::Archive::new(io::BufReader::new(fs::File::open(extracted)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mut header = entry.header().clone();
        let name = path.strip_prefix(".").unwrap_or(&path);
        if name.as_os_str().is_empty() || LEFT_OUT.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) => output.append_link(&mut header, name, target)?,
            None => output.append_data(&mut header, name, &mut entry)?,
        }
    }
    for name in USR_LINKS {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_mode(0o777);
        header.set_size(0);
        output.append_link(&mut header, name, format!("usr/{name}"))?;
    }
    output.into_inner()?.into_inner().map(drop).map_err(io::Error::from)
}
