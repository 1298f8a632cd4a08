//! Picks one of the images that a layout or an archive lists, and never guesses.

use oci_spec::distribution::Reference;

use super::manifest::Platform;
use crate::{Error, Result};

/// An entry under one of its names.
pub struct Listed<'a> {
    pub position: usize,
    /// The same for all names of one image.
    pub content: &'a str,
    /// Such as `docker.io/library/api:v1`, `api:v1` or only `v1`.
    pub name: Option<&'a str>,
    /// Where the list states one beside the name.
    pub tag: Option<&'a str>,
    pub platform: Option<&'a Platform>,
}

/// The positions of the wanted image's builds. There is at least one.
pub fn select(listed: &[Listed], what: &str, wanted: Option<&str>, platform: &Platform) -> Result<Vec<usize>> {
    let found = match wanted {
        Some(wanted) => matching(listed, wanted),
        None => listed.iter().collect(),
    };
    let is_ambiguous = found.iter().any(|one| found.iter().any(|other| one.rivals(other, platform)));
    let refusal = match wanted {
        _ if !found.is_empty() && !is_ambiguous => return Ok(found.iter().map(|entry| entry.position).collect()),
        _ if listed.is_empty() => format!("{what} holds no image"),
        Some(wanted) if found.is_empty() => format!("{what} has no tag {wanted:?}; it has [{}]", labels(listed)),
        Some(wanted) => {
            format!("{wanted:?} fits several images of {what}; write one of these in its place: {}", labels(found))
        }
        None => format!(
            "{what} holds several images; name one after the path, as in oci:PATH:TAG or docker-archive:PATH:NAME:TAG: {}",
            labels(found)
        ),
    };
    Err(Error::NotFound(refusal))
}

/// The entries that the strictest reading of `wanted` finds.
fn matching<'a>(listed: &'a [Listed<'a>], wanted: &str) -> Vec<&'a Listed<'a>> {
    let readings = [Listed::is_labelled, Listed::is_reference, Listed::has_part];
    let mut findings = readings.iter().map(|fits| listed.iter().filter(|entry| fits(entry, wanted)).collect());
    findings.find(|found: &Vec<_>| !found.is_empty()).unwrap_or_default()
}

/// What picks each entry. One whose name does not tell it from another image goes by its position, as in skopeo.
fn labels<'a>(entries: impl IntoIterator<Item = &'a Listed<'a>>) -> String {
    let entries: Vec<_> = entries.into_iter().collect();
    let label = |entry: &&Listed| {
        let is_shared = entries.iter().any(|other| other.name == entry.name && other.content != entry.content);
        match entry.name {
            Some(name) if is_shared => format!("@{} ({name})", entry.position),
            Some(name) => name.to_owned(),
            None => format!("@{}", entry.position),
        }
    };
    entries.iter().map(label).collect::<Vec<_>>().join(", ")
}

impl Listed<'_> {
    fn is_labelled(&self, wanted: &str) -> bool {
        self.name == Some(wanted) || wanted == format!("@{}", self.position)
    }

    /// By Docker's rules, under which `api` is `docker.io/library/api:latest`.
    fn is_reference(&self, wanted: &str) -> bool {
        let whole = |name: &str| name.parse().ok().map(|name: Reference| name.whole());
        self.name.and_then(whole).is_some_and(|name| Some(name) == whole(wanted))
    }

    /// By its tag alone, by its name without the tag, or without the `localhost/` that Podman adds.
    fn has_part(&self, wanted: &str) -> bool {
        let Some(name) = self.name else { return false };
        let split = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = split.unwrap_or((name, ""));
        let fits = |whole: &str| {
            let head = whole.strip_suffix(wanted);
            matches!(head, Some("" | "localhost/" | "docker.io/" | "docker.io/library/"))
        };
        !wanted.is_empty() && (self.tag == Some(wanted) || tag == wanted || fits(name) || fits(repository))
    }

    /// Whether the two are different images, and not builds of one for different platforms.
    fn rivals(&self, other: &Self, wanted: &Platform) -> bool {
        let compete = match (self.platform, other.platform) {
            (Some(one), Some(other)) => one == other && wanted.runs(one),
            _ => true,
        };
        self.content != other.content && (self.name != other.name || compete)
    }
}

#[cfg(test)]
mod tests {
    use super::{Listed, Platform, select};

    fn pick(entries: &[(&str, &str)], wanted: Option<&str>) -> Result<usize, String> {
        let listed = entries.iter().enumerate().map(|(position, (name, content))| Listed {
            position,
            content,
            name: Some(*name).filter(|name| !name.is_empty()),
            tag: None,
            platform: None,
        });
        let selected = select(&listed.collect::<Vec<_>>(), "all.tar", wanted, &Platform::host());
        selected.map(|positions| positions[0]).map_err(|error| error.to_string())
    }

    #[test]
    fn an_image_is_picked_by_any_name_that_fits_only_it() {
        let entries =
            [("api:v1", "a"), ("docker.io/library/api:latest", "b"), ("localhost/web:latest", "c"), ("", "d")];
        for (wanted, position) in
            [("v1", 0), ("docker.io/library/api:v1", 0), ("api", 1), ("web:latest", 2), ("web", 2), ("@3", 3)]
        {
            assert_eq!(pick(&entries, Some(wanted)), Ok(position), "{wanted}");
        }
        let refusal = pick(&entries, Some("latest")).unwrap_err();
        assert!(refusal.ends_with(": docker.io/library/api:latest, localhost/web:latest"), "{refusal}");
        assert!(pick(&entries, None).unwrap_err().ends_with("localhost/web:latest, @3"));
        assert!(pick(&entries, Some("pi")).unwrap_err().contains("no tag \"pi\""));
    }

    #[test]
    fn images_are_counted_by_content_and_not_by_name() {
        assert_eq!(pick(&[("api:v1", "a"), ("api:latest", "a")], None), Ok(0));
        assert!(pick(&[("", "a"), ("", "b")], None).unwrap_err().ends_with(": @0, @1"));
        assert!(pick(&[("v1", "a"), ("v1", "b")], Some("v1")).unwrap_err().ends_with(": @0 (v1), @1 (v1)"));
    }

    #[test]
    fn builds_for_different_platforms_are_one_image() {
        let platforms = ["linux/amd64", "linux/arm64"].map(|text| text.parse::<Platform>().unwrap());
        let build = |position: usize, content| Listed {
            position,
            content,
            name: None,
            tag: None,
            platform: Some(&platforms[position]),
        };
        assert_eq!(select(&[build(0, "a"), build(1, "b")], "all.tar", None, &platforms[1]).unwrap(), [0, 1]);
    }
}
