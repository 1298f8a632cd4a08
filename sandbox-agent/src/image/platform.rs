//! Which hosts run which builds of an image.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A variant such as `v8.2`, as numbers.
type Level = (u32, u32);

/// An operating system and processor in OCI's words, such as `linux/arm64` or `linux/arm/v7`.
///
/// Two are equal if their builds run on the same hosts, however they are spelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Spelling")]
pub struct Platform {
    os: String,
    architecture: String,
    /// Left out where it is the lowest of its architecture.
    #[serde(skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
}

#[derive(Deserialize)]
struct Spelling {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl From<Spelling> for Platform {
    fn from(spelling: Spelling) -> Self {
        Self::new(&spelling.os, &spelling.architecture, spelling.variant.as_deref().unwrap_or_default())
    }
}

impl Platform {
    fn new(os: &str, architecture: &str, variant: &str) -> Self {
        let architecture = architecture.to_lowercase();
        let variant = variant.to_lowercase();
        let (architecture, variant) = match architecture.as_str() {
            "x86_64" | "x86-64" => ("amd64", variant.as_str()),
            "aarch64" => ("arm64", variant.as_str()),
            "i386" => ("386", ""),
            "armhf" => ("arm", "v7"),
            "armel" => ("arm", "v6"),
            other => (other, variant.as_str()),
        };
        let variant = match (architecture, level_of(variant)) {
            ("amd64", Some((1, 0))) | ("arm64", Some((8, 0))) => None,
            (_, Some((major, 0))) => Some(format!("v{major}")),
            (_, Some((major, minor))) => Some(format!("v{major}.{minor}")),
            (_, None) if matches!(variant, "" | "power8" | "rva20u64") => None,
            (_, None) => Some(variant.to_owned()),
        };
        Self { os: os.to_lowercase(), architecture: architecture.to_owned(), variant }
    }

    /// Without a variant, so that what is chosen or built here runs on every worker of this architecture.
    pub fn host() -> Self {
        Self::new("linux", std::env::consts::ARCH, "")
    }

    /// Whether a host of this platform runs that build.
    pub fn runs(&self, build: &Self) -> bool {
        self.rank(build).is_some()
    }

    /// Whether this very processor runs a build for this platform.
    pub fn runs_here(&self) -> bool {
        Self::new("linux", std::env::consts::ARCH, processor_variant()).runs(self)
    }

    /// How well a build suits a host of this platform, if it runs there. Higher is better.
    pub(super) fn rank(&self, build: &Self) -> Option<Level> {
        if self.os != build.os || self.architecture != build.architecture {
            return None;
        }
        if self == build {
            return Some((u32::MAX, 0));
        }
        match (self.level(), build.level()) {
            (Some(own), Some(needed)) if includes(own, needed) => Some(needed),
            // Many images state their variant only in the index, or not at all.
            _ if build.variant.is_none() => Some((0, 0)),
            _ => None,
        }
    }

    fn implied_variant(&self) -> Option<&str> {
        self.variant.as_deref().or((self.architecture == "arm").then_some("v7"))
    }

    fn level(&self) -> Option<Level> {
        level_of(self.implied_variant()?)
    }
}

fn level_of(variant: &str) -> Option<Level> {
    let number = variant.strip_prefix('v').unwrap_or(variant);
    let (major, minor) = number.split_once('.').unwrap_or((number, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn includes(own: Level, needed: Level) -> bool {
    match (own, needed) {
        // Arm's v9.0 branched off v8.5, and the two lines have grown in step since.
        ((9, own), (8, needed)) => needed <= own.saturating_add(5),
        _ => needed <= own,
    }
}

/// The level of the x86-64 psABI that this processor reaches.
#[cfg(target_arch = "x86_64")]
fn processor_variant() -> &'static str {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let is_v2 = has!("cmpxchg16b", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2");
    let is_v3 = is_v2 && has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe");
    let is_v4 = is_v3 && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
    match (is_v4, is_v3, is_v2) {
        (true, ..) => "v4",
        (_, true, _) => "v3",
        (.., true) => "v2",
        _ => "",
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn processor_variant() -> &'static str {
    ""
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        self.os == other.os
            && self.architecture == other.architecture
            && self.implied_variant() == other.implied_variant()
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split('/').collect();
        match parts[..] {
            [os, architecture] if !parts.contains(&"") => Ok(Self::new(os, architecture, "")),
            [os, architecture, variant] if !parts.contains(&"") => Ok(Self::new(os, architecture, variant)),
            _ => Err(Error::Invalid(format!("{text:?} is not a platform such as linux/amd64 or linux/arm/v7"))),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Platform;
    use crate::image::manifest::{Configuration, Descriptor, choose};

    fn linux(processor: &str) -> Platform {
        format!("linux/{processor}").parse().unwrap()
    }

    fn chosen(wanted: &str, offered: &[&str]) -> Option<String> {
        let digest = format!("sha256:{}", "0".repeat(64));
        let entry = |name: &&str| Descriptor {
            platform: Some(linux(name)),
            ..Descriptor::new(name, digest.parse().unwrap(), 0)
        };
        let entries: Vec<_> = offered.iter().map(entry).collect();
        choose(&entries, &linux(wanted)).ok().map(|entry| entry.media_type)
    }

    #[test]
    fn the_default_variant_need_not_be_stated() {
        for (one, other) in [("arm64/v8", "arm64"), ("aarch64/8", "arm64"), ("x86_64/v1", "amd64"), ("arm", "arm/v7")] {
            assert_eq!(linux(one), linux(other));
        }
        assert_ne!(linux("amd64/v3"), linux("amd64"));
        assert_ne!(linux("arm/v6"), linux("arm"));
        for variant in [json!("v8"), json!(""), json!(null)] {
            let stated = json!({"os": "linux", "architecture": "arm64", "variant": variant});
            let configuration: Configuration = serde_json::from_value(stated).unwrap();
            assert_eq!(json!(configuration.platform), json!({"os": "linux", "architecture": "arm64"}));
        }
    }

    #[test]
    fn the_highest_variant_that_runs_is_chosen() {
        for (wanted, offered, expected) in [
            ("amd64", &["amd64/v3", "amd64"][..], Some("amd64")),
            ("amd64", &["amd64/v3", "arm64"], None),
            ("amd64/v3", &["amd64", "amd64/v4", "amd64/v2"], Some("amd64/v2")),
            ("amd64/v3", &["amd64/v4", "amd64"], Some("amd64")),
            ("arm/v7", &["arm/v5", "arm/v6", "arm/v7"], Some("arm/v7")),
            ("arm", &["arm/v5", "arm/v6", "arm/v8"], Some("arm/v6")),
            ("arm/v6", &["arm", "arm/v7", "arm/v5"], Some("arm/v5")),
            ("arm/v6", &["arm/v7"], None),
            ("arm64", &["arm64/v9", "arm64/v8", "arm64"], Some("arm64/v8")),
            ("arm64/v9", &["arm64", "arm64/v8.6", "arm64/v8.5"], Some("arm64/v8.5")),
        ] {
            assert_eq!(chosen(wanted, offered).as_deref(), expected, "{wanted} of {offered:?}");
        }
    }

    #[test]
    fn this_host_runs_its_own_platform_and_no_other() {
        assert!(Platform::host().runs_here());
        assert!(!linux("amd64/v99").runs_here());
        assert!(!linux("mips").runs_here());
    }
}
