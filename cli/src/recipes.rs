//! The built-in images.

use std::path::Path;
use std::process::Stdio;

use droveway_sandbox::files::unpack_bundle;
use droveway_sandbox::{Image, ImageStore, Recipe};
use droveway_script::libraries::{self, LIBRARIES, Library};

use crate::{Error, Result};

macro_rules! text {
    ($name:literal) => {
        include_str!(concat!("../../deploy/images/", $name))
    };
}

const PYTHON_PACKAGES: [&str; 3] = ["python3", "libc-bin", "ca-certificates"];
// Unbuffered, so that what a task prints reaches its live log.
const PYTHON_ENV: &[&str] = &["LANG=C.UTF-8", "PYTHONUNBUFFERED=1", "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"];

/// After the name of a built-in image, it names the same on a whole Debian, with apt and, beside Python, pip.
const FULL: &str = "-full";

pub fn built_in_names() -> [&'static str; 6] {
    ["base", "python", "airalogy", "airalogy-science", "office", "agent"]
}

pub fn is_built_in(name: &str) -> bool {
    built_in_names().contains(&name.strip_suffix(FULL).unwrap_or(name))
}

/// The image that stands in for the `from` of an image as code.
pub fn to_build_on(name: &str) -> String {
    if built_in_names().contains(&name) { format!("{name}{FULL}") } else { name.to_owned() }
}

#[derive(clap::Args, Default)]
pub struct Extras {
    /// For airalogy: add numpy, pandas, scipy, matplotlib and the other packages of its official image
    #[arg(long)]
    science: bool,
    /// Debian packages to add to Python's. Their maintainer scripts do not run
    #[arg(long, value_name = "PACKAGE,...", value_delimiter = ',')]
    apt: Vec<String>,
    /// Python packages that have wheels
    #[arg(long, value_name = "REQUIREMENT")]
    pip: Vec<String>,
}

pub async fn build(store: &ImageStore, name: &str, extras: &Extras, progress: impl Fn(&str)) -> Result<Image> {
    if extras.science && name != "airalogy" {
        return Err(Error::input("--science is for the image airalogy"));
    }
    if is_built_in(name) != (extras.apt.is_empty() && extras.pip.is_empty()) {
        return Err(Error::input(format!(
            "name one of {}; or give a name of your own, with --apt or --pip",
            built_in_names().join(", ")
        )));
    }
    let own: Vec<&str> =
        PYTHON_PACKAGES.into_iter().chain(["libstdc++6"]).chain(extras.apt.iter().map(String::as_str)).collect();
    let scratch = store.scratch_dir()?;
    let has_apt = is_built_in(name) && name.ends_with(FULL);
    let name = if has_apt { name.trim_end_matches(FULL) } else { name };
    let base = Recipe { packages: &["tzdata"], setup: text!("base.sh"), env: &["LANG=C.UTF-8"], files: None, has_apt };
    let python = concat!(text!("base.sh"), text!("python.sh"));
    let python = Recipe { packages: &PYTHON_PACKAGES, setup: python, env: PYTHON_ENV, ..base };
    let recipe = match name {
        "base" => base,
        "python" => python,
        "airalogy" | "airalogy-science" => {
            progress("fetching Python packages");
            let has_science = extras.science || name == "airalogy-science";
            let lists = [text!("airalogy.txt"), if has_science { text!("airalogy-science.txt") } else { "" }];
            install_wheels(
                scratch.path(),
                lists.into_iter().flat_map(str::lines).filter(|line| !line.starts_with('#')).collect(),
            )
            .await?;
            let packages = &["python3", "libc-bin", "ca-certificates", "libstdc++6", "media-types"];
            let setup =
                concat!(text!("base.sh"), text!("python.sh"), text!("wheels.sh"), "python3 -c 'import airalogy.types'");
            Recipe { packages, setup, files: Some(scratch.path()), ..python }
        }
        "office" | "agent" => {
            progress("fetching JavaScript libraries");
            install_libraries(scratch.path()).await?;
            let packages = &["python3", "libc-bin", "ca-certificates", "git", "bash", "coreutils", "ripgrep"];
            Recipe { files: Some(scratch.path()), ..if name == "agent" { Recipe { packages, ..python } } else { base } }
        }
        _ if extras.pip.is_empty() => Recipe { packages: &own, ..python },
        _ => {
            progress("fetching Python packages");
            install_wheels(scratch.path(), extras.pip.iter().map(String::as_str).collect()).await?;
            let setup = concat!(text!("base.sh"), text!("python.sh"), text!("wheels.sh"));
            Recipe { packages: &own, setup, files: Some(scratch.path()), ..python }
        }
    };
    let mut packages = recipe.packages.to_vec();
    let mut setup = recipe.setup.to_owned();
    if has_apt && packages.contains(&"python3") {
        packages.push("python3-pip-whl");
        setup += text!("pip.sh");
    }
    packages.extend(has_apt.then_some("ca-certificates"));
    Ok(store.build(&Recipe { packages: &packages, setup: &setup, ..recipe }, progress).await?)
}

/// The host's pip knows its mirrors and authorities. It fetches for the image's Python, and runs no package's code.
async fn install_wheels(root: &Path, wanted: Vec<&str>) -> Result<()> {
    let pip = |action: &str| {
        let mut pip = tokio::process::Command::new("python3");
        pip.args(["-m", "pip", action, "--quiet", "--only-binary=:all:", "--python-version=3.13"]);
        let platform = |tag| format!("--platform=manylinux{tag}_{}", std::env::consts::ARCH);
        pip.args(["2014", "_2_24", "_2_27", "_2_28", "_2_34"].map(platform));
        pip
    };
    let wheels = tempfile::tempdir_in(root).map_err(Error::unavailable)?;
    let mut download = pip("download");
    let mut install = pip("install");
    download.arg("--dest").arg(wheels.path()).arg("--").args(wanted);
    fetch(download, "pip", "python3-pip").await?;
    // In one step, an older pip would hold the packages to the host's version of Python.
    install.args(["--no-compile", "--no-deps", "--no-index", "--ignore-requires-python", "--target"]);
    install.arg(root.join("usr/local/lib/python3.13/dist-packages"));
    install.args(wheels.path().read_dir().map_err(Error::unavailable)?.flatten().map(|wheel| wheel.path()));
    fetch(install, "pip", "python3-pip").await
}

/// The host's npm knows its mirrors and authorities, and checks what it fetches. It runs no package's code.
async fn install_libraries(root: &Path) -> Result<()> {
    let fetched = tempfile::tempdir_in(root).map_err(Error::unavailable)?;
    let mut npm = tokio::process::Command::new("npm");
    npm.args(["pack", "--loglevel=error", "--ignore-scripts", "--cache=cache"]).current_dir(&fetched);
    npm.args(LIBRARIES.map(|library| library.package));
    fetch(npm, "npm", "npm").await?;
    let root = root.join(libraries::FOLDER);
    let install = move |library: &Library| -> Result<(), Box<dyn std::error::Error>> {
        let Library { global, package, file, .. } = library;
        let unpacked = fetched.path().join(global);
        let target = root.join(global);
        let archive = format!("{}.tgz", package.trim_start_matches('@').replace(['@', '/'], "-"));
        let archive = flate2::read::GzDecoder::new(std::fs::File::open(fetched.path().join(archive))?);
        std::fs::create_dir(&unpacked).and(std::fs::create_dir_all(&target))?;
        unpack_bundle(archive, &unpacked, package, 1 << 30)?;
        let source = std::fs::read_to_string(unpacked.join("package").join(file))?;
        std::fs::write(target.join(libraries::BYTECODE), libraries::compile(library, &source)?)?;
        // The source also carries the notices of the code that is bundled in it.
        std::fs::write(target.join(libraries::SOURCE), source)?;
        for entry in unpacked.join("package").read_dir()? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            if name == "package.json" || name.to_string_lossy().starts_with("LICENSE") {
                std::fs::copy(path, target.join(name))?;
            }
        }
        Ok(())
    };
    let failed = |library: &Library, cause| Error::unavailable(format!("cannot install {}: {cause}", library.package));
    let all = move || LIBRARIES.iter().try_for_each(|library| install(library).map_err(|cause| failed(library, cause)));
    tokio::task::spawn_blocking(all).await?
}

/// `package` is the Debian package that has the tool.
async fn fetch(mut command: tokio::process::Command, tool: &str, package: &str) -> Result<()> {
    let complaint = match command.stdin(Stdio::null()).kill_on_drop(true).output().await {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(cause) => cause.to_string(),
    };
    let lines: Vec<&str> = complaint.lines().collect();
    Err(Error::unavailable(format!(
        "{tool} could not fetch the image's libraries; check the network, or run `apt-get install {package}`:\n{}",
        lines[lines.len().saturating_sub(10)..].join("\n")
    )))
}
