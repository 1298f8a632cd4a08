//! The engine's allocator. Without cgroups the memory limit makes `malloc` fail, which a script could catch and ignore.

#![allow(unsafe_code)]

use mimalloc::sys::{mi_calloc, mi_free, mi_malloc, mi_realloc, mi_usable_size};
use rquickjs::allocator::Allocator;

/// The exit status of an engine that was refused memory.
pub const EXHAUSTED: i32 = 86;

pub struct Heap;

pub fn exit_as_exhausted() -> ! {
    // SAFETY: takes no pointer, and needs no memory.
    unsafe { libc::_exit(EXHAUSTED) }
}

fn granted(block: *mut libc::c_void, size: usize) -> *mut u8 {
    if block.is_null() && size > 0 {
        exit_as_exhausted();
    }
    block.cast()
}

// SAFETY: each method is mimalloc's own, whose blocks are aligned for any type that fits them.
unsafe impl Allocator for Heap {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        // SAFETY: takes no pointer.
        granted(unsafe { mi_malloc(size) }, size)
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        // SAFETY: takes no pointer.
        granted(unsafe { mi_calloc(count, size) }, count.min(size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller gives a block of this allocator.
        unsafe { mi_free(block.cast()) }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a block of this allocator.
        granted(unsafe { mi_realloc(block.cast(), size) }, size)
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller gives a block of this allocator.
        unsafe { mi_usable_size(block.cast()) }
    }
}
