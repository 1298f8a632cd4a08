//! Makes a child of the init, and has it run a program. The init has one thread, so a child may run any code.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io;

use rustix::process::Pid;

use super::system::{checked, exit};

/// Only the part that is used takes memory.
const STACK_BYTES: usize = 1 << 20;
/// What a shell exits with when it cannot start a program.
const NOT_STARTED: c_int = 127;

/// Runs `start` in a child that borrows the init's memory, which spares copying it. Returns once the child has called
/// `exec`, or with the error that `start` has returned. No other process may exist that could stop or trace the child.
pub fn vfork(start: &dyn Fn() -> io::Error) -> io::Result<Pid> {
    struct Call<'a> {
        start: &'a dyn Fn() -> io::Error,
        error: Option<io::Error>,
    }
    extern "C" fn child(call: *mut c_void) -> c_int {
        // SAFETY: it is the `Call` below, which the suspended parent does not touch meanwhile.
        let call = unsafe { &mut *call.cast::<Call>() };
        call.error = Some((call.start)());
        exit(NOT_STARTED)
    }
    let mut call = Call { start, error: None };
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the parent is suspended until the child has left the shared memory, so both the stack and `call` outlive
    // that, and only one of the two runs in it at a time.
    let pid = checked(unsafe { libc::clone(child, top.cast(), flags, (&raw mut call).cast()) })?;
    match call.error {
        Some(error) => Err(error),
        None => Pid::from_raw(pid).ok_or_else(|| io::ErrorKind::InvalidData.into()),
    }
}

/// Runs `start` in a copy of the init, and returns at once.
pub fn fork(start: &dyn Fn() -> io::Error) -> io::Result<Pid> {
    // SAFETY: the init has one thread.
    match Pid::from_raw(checked(unsafe { libc::fork() })?) {
        Some(child) => Ok(child),
        None => {
            start();
            exit(NOT_STARTED)
        }
    }
}

/// Sets or removes a variable of this process, for the C library to read.
pub fn adopt_variable(name: &str, env: &[(String, String)]) {
    let value = env.iter().rfind(|(other, value)| other == name && !value.contains('\0'));
    // SAFETY: the init has one thread.
    unsafe {
        match value {
            Some((_, value)) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}

/// Returns only if it fails. The program is looked for in the PATH of `env`, where the last variable of a name counts.
pub fn exec(argv: &[String], env: &[(String, String)]) -> io::Error {
    let by_name: BTreeMap<&String, &String> = env.iter().map(|(name, value)| (name, value)).collect();
    let variables = by_name.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let variables: Result<Vec<_>, _> = variables.collect();
    let arguments: Result<Vec<_>, _> = argv.iter().map(|argument| CString::new(argument.as_str())).collect();
    let (Ok(arguments @ [program, ..]), Ok(variables)) = (arguments.as_deref(), variables.as_deref()) else {
        return io::ErrorKind::InvalidInput.into();
    };
    adopt_variable("PATH", env);
    // SAFETY: both lists end with a null pointer, and their texts outlive the call.
    unsafe { libc::execvpe(program.as_ptr(), pointers(arguments).as_ptr(), pointers(variables).as_ptr()) };
    io::Error::last_os_error()
}

fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
}
