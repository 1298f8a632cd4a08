//! The part of `/src` that a node with `cache` sees, and that its key covers.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

pub struct Selection {
    globs: Option<GlobSet>,
    hidden: Vec<String>,
}

/// `*` stays within one folder, and `**` crosses any number.
pub(crate) fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    let relative = pattern.trim_start_matches("/src/").trim_start_matches("./").trim_end_matches('/');
    GlobBuilder::new(relative).literal_separator(true).build()
}

impl Selection {
    /// With no `patterns` it takes everything. A `hidden` path is left out unless a pattern is exactly that path.
    pub fn new(patterns: Option<&[String]>, hidden: &[String]) -> Result<Self, globset::Error> {
        let globs = patterns.unwrap_or_default().iter().map(|pattern| glob(pattern)).collect::<Result<Vec<_>, _>>()?;
        let hidden = hidden.iter().filter(|path| globs.iter().all(|glob| glob.glob() != *path)).cloned().collect();
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            set.add(glob);
        }
        Ok(Self { globs: patterns.map(|_| set.build()).transpose()?, hidden })
    }

    /// A folder that matches brings all that it holds. The folders above what is taken are there too.
    pub fn takes(&self, path: &Path) -> bool {
        let matches =
            |globs: &GlobSet| path.ancestors().any(|part| !part.as_os_str().is_empty() && globs.is_match(part));
        self.hidden.iter().all(|hidden| path != hidden) && self.globs.as_ref().is_none_or(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(patterns: Option<&[&str]>) -> Vec<&'static str> {
        let patterns: Option<Vec<String>> = patterns.map(|all| all.iter().map(ToString::to_string).collect());
        let selection = Selection::new(patterns.as_deref(), &["w.yaml".to_owned()]).unwrap();
        ["a.py", "lib/b.py", "lib/c.txt", "w.yaml"].into_iter().filter(|path| selection.takes(path.as_ref())).collect()
    }

    #[test]
    fn patterns_narrow_and_the_workflow_is_hidden_unless_named() {
        assert_eq!(taken(None), ["a.py", "lib/b.py", "lib/c.txt"]);
        assert_eq!(taken(Some(&[])), [""; 0]);
        assert_eq!(taken(Some(&["*.py", "*.yaml"])), ["a.py"]);
        assert_eq!(taken(Some(&["**/*.py"])), ["a.py", "lib/b.py"]);
        assert_eq!(taken(Some(&["./lib/", "/src/w.yaml"])), ["lib/b.py", "lib/c.txt", "w.yaml"]);
    }
}
