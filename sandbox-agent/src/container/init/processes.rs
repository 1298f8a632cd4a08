//! A task's processes, as its init reads them in /proc. They choose their own names, so no text need be UTF-8.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The unit of the times in /proc.
const TICK_MS: u64 = 10;

/// The folders of all but the init.
pub fn all() -> impl Iterator<Item = PathBuf> {
    let is_a_tasks = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok_and(|id| id > 1);
    entries(Path::new("/proc")).filter(is_a_tasks).map(|entry| entry.path())
}

/// None if the process has ended, or may not be looked into.
pub fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Empty in the same cases.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The number on a line such as `RssAnon:  120 kB`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

/// Their own CPU time, and that of the children which they have waited for.
pub fn cpu_time() -> Duration {
    let ticks_of = |process: PathBuf| {
        let stat = read(process.join("stat"));
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
        Some(times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>())
    };
    Duration::from_millis(all().filter_map(ticks_of).sum::<u64>() * TICK_MS)
}

/// Whether anything in the network namespace has tried an address that has no route.
pub fn had_no_route() -> bool {
    let table = read("/proc/net/snmp");
    let mut rows = table.lines().map(str::split_whitespace);
    let Some((names, counts)) = rows.next().zip(rows.next()) else { return false };
    names.zip(counts).any(|(name, count)| name == "OutNoRoutes" && count != "0")
}
