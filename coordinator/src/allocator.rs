//! Gives freed memory back to the system.
#![allow(unsafe_code)]

/// glibc keeps what a thread has freed for that thread, so large jobs on different threads would add up.
pub fn release_freed_memory() {
    // SAFETY: it takes no pointer, and locks each arena that it works on.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
