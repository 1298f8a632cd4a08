//! What a task holds at one moment, over all its processes. Memory is what the kernel could not drop or write back:
//! private pages, and shared memory of every kind.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::deleted_files::DeletedFiles;
use super::processes::{self, entries, field, read};
use super::system::share_memory;
use crate::container::wire::monotonic_now;

const KIB: u64 = 1024;

struct Process {
    /// Its own folder in /proc, or that of a thread that lives.
    folder: PathBuf,
    /// Both count pages that it shares with others in full.
    private_bytes: u64,
    mapped_shared_bytes: u64,
}

#[derive(Default)]
pub struct Sample {
    processes: Vec<Process>,
    /// In /dev and in System V segments, whether any process has mapped it or not.
    shared_file_bytes: u64,
    pub threads: u64,
}

impl Sample {
    /// Its cost does not grow with the task's memory. It stops once it has counted more than `threads_max`.
    pub fn take(threads_max: u64) -> Self {
        let mut sample = Self { shared_file_bytes: bytes_that_outlast_processes(), ..Self::default() };
        for folder in processes::all() {
            if sample.threads > threads_max {
                break;
            }
            sample.add_process(folder);
        }
        sample
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        self.processes.iter().map(|process| process.folder.clone()).collect()
    }

    fn add_process(&mut self, mut folder: PathBuf) {
        let mut status = read(folder.join("status"));
        self.threads += field(&status, "Threads").unwrap_or(0);
        // The first thread shows no memory once it has ended, though the others go on.
        if field(&status, "RssAnon").is_none()
            && let Some(thread) = entries(&folder.join("task")).last()
        {
            folder = thread.path();
            status = read(folder.join("status"));
        }
        let number = |name| field(&status, name).unwrap_or(0);
        if !share_memory(number("Pid"), number("PPid")) {
            let private_bytes = (number("RssAnon") + number("VmSwap")) * KIB;
            self.processes.push(Process { folder, private_bytes, mapped_shared_bytes: number("RssShmem") * KIB });
        }
    }

    /// No less than [`Sample::memory_bytes`], and known already.
    pub fn memory_bytes_at_most(&self, deleted: &DeletedFiles) -> u64 {
        let mapped = self.processes.iter().map(|process| process.private_bytes + process.mapped_shared_bytes);
        self.shared_file_bytes + deleted.memory_bytes + mapped.sum::<u64>()
    }

    /// Each page counts once. The kernel walks the page tables for this, so its cost grows with the task's memory. At
    /// the time `until`, it gives what it has counted so far.
    pub fn memory_bytes(&self, deleted: &DeletedFiles, until: Duration) -> u64 {
        if let [Process { mapped_shared_bytes: 0, .. }] = self.processes[..] {
            return self.memory_bytes_at_most(deleted);
        }
        let in_time = self.processes.iter().take_while(|_| monotonic_now() < until);
        self.shared_file_bytes + deleted.memory_bytes + in_time.map(|process| process.share(deleted)).sum::<u64>()
    }
}

impl Process {
    fn share(&self, deleted: &DeletedFiles) -> u64 {
        let totals = read(self.folder.join("smaps_rollup"));
        let Some(private) = field(&totals, "Pss_Anon") else {
            // Either it has ended, or it is a built-in program, which even the init may not look into.
            let status = read(self.folder.join("status"));
            return (field(&status, "RssAnon").unwrap_or(0) + field(&status, "RssShmem").unwrap_or(0)) * KIB;
        };
        let mut bytes = (private + field(&totals, "SwapPss").unwrap_or(0)) * KIB;
        if self.mapped_shared_bytes > 0 {
            bytes += bytes_only_mapped(&read(self.folder.join("smaps")), &deleted.memfds);
        }
        bytes
    }
}

/// A process's share of the shared memory that nothing but a mapping holds.
fn bytes_only_mapped(smaps: &str, open_memfds: &HashSet<u64>) -> u64 {
    let mut is_only_mapped = false;
    let mut bytes = 0;
    for line in smaps.lines() {
        match line.split_whitespace().take(6).collect::<Vec<_>>()[..] {
            ["Pss:", kib, "kB"] if is_only_mapped => bytes += kib.parse().unwrap_or(0) * KIB,
            [name, ..] if name.ends_with(':') => {}
            [_, modes, _, _, inode, name] if modes.ends_with('s') => {
                let is_open = inode.parse().is_ok_and(|inode| open_memfds.contains(&inode));
                let is_anonymous = name == "/dev/zero" || name.starts_with("[anon_shmem:");
                is_only_mapped = is_anonymous || (name.starts_with("/memfd:") && !is_open);
            }
            _ => is_only_mapped = false,
        }
    }
    bytes
}

/// They are freed only with the container.
pub fn bytes_that_outlast_processes() -> u64 {
    bytes_in_dev() + bytes_in_segments()
}

fn bytes_in_dev() -> u64 {
    rustix::fs::statvfs("/dev").map_or(0, |room| (room.f_blocks - room.f_bfree) * room.f_frsize)
}

fn bytes_in_segments() -> u64 {
    let table = read("/proc/sysvipc/shm");
    // The last two columns are the bytes in memory and in swap.
    let columns = table.lines().skip(1).flat_map(|row| row.split_whitespace().rev().take(2));
    columns.filter_map(|bytes| bytes.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::bytes_only_mapped;

    #[test]
    fn a_shared_mapping_counts_unless_its_file_is_counted() {
        let mapping = |modes, inode, name, kib| format!("1000-2000 {modes} 0 00:01 {inode} {name}\nPss: {kib} kB\n");
        let smaps = [
            mapping("rw-s", 1, "/dev/zero (deleted)", 1),
            mapping("rw-p", 0, "", 2),
            mapping("rw-s", 2, "/memfd:closed (deleted)", 4),
            mapping("rw-s", 3, "/memfd:open (deleted)", 8),
            mapping("rw-s", 4, "/dev/shm/a", 16),
            mapping("rw-s", 5, "/SYSV00000000 (deleted)", 32),
        ];
        assert_eq!(bytes_only_mapped(&smaps.concat(), &[3].into()), 5 * 1024);
    }
}
