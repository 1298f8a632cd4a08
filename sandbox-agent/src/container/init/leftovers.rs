//! The processes that a task still has when its first one has ended, as the container's init sees them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use super::processes;
use crate::container::Leftover;

/// How long they get to end. Those that are busy get it again, for so many times.
pub const GRACE: Duration = Duration::from_secs(2);
const GRACES_MAX: u32 = 5;
/// Of CPU time within one grace.
const BUSY: Duration = Duration::from_millis(50);
const NAMED_MAX: usize = 10;
const COMMAND_BYTES_MAX: usize = 200;

pub struct Leftovers {
    graces: u32,
    cpu_time: Duration,
    are_busy: bool,
}

impl Leftovers {
    pub fn begin() -> Self {
        Self { graces: 1, cpu_time: processes::cpu_time(), are_busy: false }
    }

    /// Call it when a grace is over. Returns whether they get another.
    pub fn extend(&mut self) -> bool {
        let before = std::mem::replace(&mut self.cpu_time, processes::cpu_time());
        self.are_busy = self.cpu_time.abs_diff(before) >= BUSY;
        self.graces += 1;
        self.are_busy && self.graces <= GRACES_MAX
    }

    pub fn describe(&self) -> Vec<Leftover> {
        let describe = |process: PathBuf| {
            // A zombie has none.
            let line = fs::read(process.join("cmdline")).ok().filter(|line| !line.is_empty())?;
            let line = String::from_utf8_lossy(&line).replace(['\0', '\n'], " ");
            let is_cut = line.trim().len() > COMMAND_BYTES_MAX;
            let command = line[..line.floor_char_boundary(COMMAND_BYTES_MAX)].trim().to_owned();
            let unfinished_files = if self.are_busy { files_being_written(process) } else { Vec::new() };
            Some(Leftover { command: command + if is_cut { "…" } else { "" }, unfinished_files })
        };
        let mut all: Vec<Leftover> = processes::all().filter_map(describe).collect();
        all.sort_by_key(|leftover| leftover.unfinished_files.is_empty());
        all.truncate(NAMED_MAX);
        all
    }
}

fn files_being_written(process: PathBuf) -> Vec<String> {
    // The mode of such a link says how the file was opened.
    let is_for_writing =
        |entry: &fs::DirEntry| entry.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    let descriptors = processes::entries(&process.join("fd")).filter(is_for_writing);
    let paths = descriptors.filter_map(|entry| entry.path().read_link().ok()).filter(|path| path.is_absolute());
    paths.take(NAMED_MAX).map(|path| path.to_string_lossy().into_owned()).collect()
}
