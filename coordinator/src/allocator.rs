//! Gives freed memory back to the system.

/// The allocator keeps what a thread has freed for that thread, so large jobs on different threads would add up.
pub fn release_freed_memory() {
    mimalloc::collect(true);
}
