//! The allocator of the whole binary. With glibc's, a sixth of a step's time went to `malloc` and `free`.

#![allow(unsafe_code)]

use mimalloc::MiMalloc;
use mimalloc::sys::mi_option_arena_reserve;

/// The usual gibibyte would count against the `RLIMIT_DATA` of the programs that are built into containers.
const FIRST_RESERVE_KIB: std::ffi::c_long = 32 << 10;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Rust's runtime allocates before `main`.
// SAFETY: the loader calls it once, before there is another thread, and it only stores a number.
#[unsafe(link_section = ".init_array")]
#[used]
static CONFIGURE: extern "C" fn() = configure;

extern "C" fn configure() {
    mimalloc::option_set(mi_option_arena_reserve, FIRST_RESERVE_KIB);
}
