//! A folder that paths may not leave, by `..` or through a link.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

/// Why a call that a script or a model made was not carried out, in words for its author.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl Refusal {
    pub fn new(message: impl std::fmt::Display) -> Self {
        Self(message.to_string())
    }

    /// For `map_err`: says what could not be done to a path.
    pub fn of_io(verb: &str, path: impl AsRef<Path>) -> impl Fn(io::Error) -> Self {
        move |cause| match (cause.kind(), cause.raw_os_error()) {
            // The refusal of cap-std, and not one of the kernel.
            (io::ErrorKind::PermissionDenied, None) => Self::outside(path.as_ref()),
            (io::ErrorKind::NotFound, _) => Self(format!("cannot {verb} {:?}: no such file or folder", path.as_ref())),
            _ => Self(format!("cannot {verb} {:?}: {cause}", path.as_ref())),
        }
    }

    fn outside(path: &Path) -> Self {
        Self(format!("the path {path:?} leads outside the project's folder"))
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(cause: serde_json::Error) -> Self {
        Self(format!("invalid arguments: {cause}"))
    }
}

pub struct Entry {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
}

pub struct Folder {
    dir: Dir,
    /// The absolute path by which callers know it.
    name: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        let dir = Dir::open_ambient_dir(path, ambient_authority()).map_err(Refusal::of_io("open", path))?;
        Ok(Self { dir, name: path.to_owned() })
    }

    pub fn known_as(self, name: &Path) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// The path from the folder's root, with no `..` in it; `.` for the root. Links are checked when it is used.
    pub fn relative(&self, path: impl AsRef<Path>) -> Result<PathBuf, Refusal> {
        let path = path.as_ref();
        let mut inside = PathBuf::new();
        for step in path.strip_prefix(&self.name).unwrap_or(path).components() {
            match step {
                Component::Normal(name) => inside.push(name),
                Component::CurDir => {}
                Component::ParentDir if inside.pop() => {}
                _ => return Err(Refusal::outside(path)),
            }
        }
        Ok(if inside.as_os_str().is_empty() { ".".into() } else { inside })
    }

    /// The same, with the links followed that lie on the part of it that exists.
    pub fn resolved(&self, path: impl AsRef<Path>) -> Result<PathBuf, Refusal> {
        let inside = self.relative(&path)?;
        for start in inside.ancestors().filter(|start| !start.as_os_str().is_empty()) {
            match self.dir.canonicalize(start) {
                Ok(real) => return self.relative(real.join(inside.strip_prefix(start).unwrap_or(&inside))),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(Refusal::of_io("use", path)(cause)),
            }
        }
        Ok(inside)
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.relative(path).is_ok_and(|inside| self.dir.exists(inside))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>, Refusal> {
        self.dir.read(self.relative(&path)?).map_err(Refusal::of_io("read", path))
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<String, Refusal> {
        String::from_utf8(self.read(&path)?)
            .map_err(|cause| Refusal(format!("{:?} is not UTF-8 text: {cause}", path.as_ref())))
    }

    /// Makes its folders, and replaces it whole or not at all. Returns its path from the root.
    pub fn write(&self, path: impl AsRef<Path>, content: &[u8]) -> Result<PathBuf, Refusal> {
        let inside = self.resolved(&path)?;
        let draft = inside.with_file_name(format!(".droveway-{:016x}", fastrand::u64(..)));
        let write = || {
            self.dir.create_dir_all(Path::new(".").join(inside.parent().unwrap_or(&inside)))?;
            let mut file = self.dir.create(&draft)?;
            file.write_all(content)?;
            self.dir.metadata(&inside).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            self.dir.rename(&draft, &self.dir, &inside)
        };
        write().inspect_err(|_| drop(self.dir.remove_file(&draft))).map_err(Refusal::of_io("write", path))?;
        Ok(inside)
    }

    /// Removes a file or a link, or a folder with all that it holds.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<(), Refusal> {
        let inside = self.relative(&path)?;
        match self.dir.symlink_metadata(&inside) {
            _ if inside == Path::new(".") => return Err(Refusal::new("the project's own folder cannot be removed")),
            Ok(found) if found.is_dir() => self.dir.remove_dir_all(&inside),
            found => found.and_then(|_| self.dir.remove_file(&inside)),
        }
        .map_err(Refusal::of_io("remove", path))
    }

    /// Folders first, and then by name.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>, Refusal> {
        let inside = self.relative(&path)?;
        let describe = |entry: io::Result<cap_std::fs::DirEntry>| {
            let entry = entry?;
            let found = self.dir.metadata(inside.join(entry.file_name())).or_else(|_| entry.metadata())?;
            let name = entry.file_name().to_string_lossy().into_owned();
            Ok(Entry { name, is_dir: found.is_dir(), size: if found.is_dir() { 0 } else { found.len() } })
        };
        let listed: io::Result<Vec<Entry>> = self.dir.read_dir(&inside).and_then(|all| all.map(describe).collect());
        let mut entries = listed.map_err(Refusal::of_io("list", path))?;
        entries.sort_by(|a, b| b.is_dir.cmp(&a.is_dir).then_with(|| a.name.cmp(&b.name)));
        Ok(entries)
    }

    /// The regular files beneath a folder, by their paths from it, in order. Links are passed over.
    pub fn files_beneath(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>, Refusal> {
        let root = self.relative(&path)?;
        let unreadable = Refusal::of_io("list", &path);
        let mut files = Vec::new();
        let mut unseen = vec![PathBuf::new()];
        while let Some(folder) = unseen.pop() {
            for entry in self.dir.read_dir(root.join(&folder)).map_err(&unreadable)? {
                let (name, kind) =
                    entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?))).map_err(&unreadable)?;
                unseen.extend(kind.is_dir().then(|| folder.join(&name)));
                files.extend(kind.is_file().then(|| folder.join(&name)));
            }
        }
        files.sort();
        Ok(files)
    }
}
