//! The system call filter, in layers that are compiled once.
//!
//! The launcher loads all but one, and containers inherit those at no cost. They leave open the calls that build a
//! container; each task closes those with a short last layer. A refused call fails with ENOSYS, so that C
//! libraries fall back to older ones. That matters for `clone3`, whose flags a filter cannot read.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const FOR_TASKS: &[c_long] = &[
    // Descriptors and files
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2,
    SYS_openat, SYS_openat2, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_ioctl, SYS_lseek,
    SYS_pipe2, SYS_splice, SYS_vmsplice, SYS_tee, SYS_name_to_handle_at, SYS_copy_file_range, SYS_fallocate, SYS_ftruncate, SYS_truncate, SYS_readahead,
    SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_memfd_create,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_getdents64,
    SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
    SYS_readlinkat, SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_umask, SYS_utimensat,
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_cancel, SYS_io_getevents,
    // Waiting and time
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    SYS_futex, SYS_futex_waitv, SYS_set_robust_list, SYS_get_robust_list, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_times, SYS_getitimer, SYS_setitimer, SYS_restart_syscall,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_adjtimex, SYS_clock_adjtime, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_membarrier,
    SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind, SYS_remap_file_pages,
    SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Processes and signals
    SYS_clone, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_set_tid_address, SYS_rseq,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_pidfd_open, SYS_pidfd_send_signal,
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_sigaltstack, SYS_signalfd4, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
    SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    SYS_prctl, SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    SYS_prlimit64, SYS_getrusage, SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set, SYS_getcpu,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam, SYS_sched_setparam, SYS_sched_getattr,
    SYS_sched_setattr, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    SYS_sched_rr_get_interval, SYS_uname, SYS_sysinfo, SYS_getrandom,
    // Debuggers. Other layers narrow the last two.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_kcmp, SYS_pidfd_getfd, SYS_personality, SYS_unshare,
    // Identity
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_capset,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups,
    // Sockets and IPC, within the container's namespaces
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
    SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend, SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr,
];

/// Calls with the same number on all processors, not all of which the libc crate names: cachestat, fchmodat2,
/// map_shadow_stack, the three new futex calls, mseal, and the four calls on extended attributes that end in `at`.
const FOR_TASKS_BY_NUMBER: &[c_long] = &[451, 452, 453, 454, 455, 456, 462, 463, 464, 465, 466];

/// With one id these succeed and do nothing, as in Charliecloud. Package managers and tar then go on.
#[rustfmt::skip]
const EMULATED: &[c_long] = &[
    SYS_fchown, SYS_fchownat, #[cfg(target_arch = "x86_64")] SYS_chown, #[cfg(target_arch = "x86_64")] SYS_lchown,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const FOR_TASKS_ON_THIS_PROCESSOR: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_dup2, SYS_pipe, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_mknod,
    SYS_unlink, SYS_rename, SYS_renameat, SYS_link, SYS_symlink, SYS_readlink, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime,
    SYS_utimes, SYS_futimesat, SYS_sendfile, SYS_fadvise64, SYS_sync_file_range, SYS_inotify_init, SYS_poll, SYS_select,
    SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_pause, SYS_alarm, SYS_time, SYS_fork, SYS_vfork,
    SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_arch_prctl,
];

/// renameat, sendfile, sync_file_range, getrlimit, setrlimit and fadvise64, not all of which the libc crate names here.
#[cfg(target_arch = "aarch64")]
const FOR_TASKS_ON_THIS_PROCESSOR: &[c_long] = &[38, 71, 84, 163, 164, 223];

#[rustfmt::skip]
const FOR_THE_LAUNCHER: &[c_long] = &[
    SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_sethostname, SYS_open_tree, SYS_move_mount, SYS_mount_setattr,
];

/// Both weaken the defences of the kernel, and no debugger needs them.
const UNSAFE_PERSONALITIES: [c_int; 2] = [READ_IMPLIES_EXEC, MMAP_PAGE_ZERO];
/// Others, such as AF_VSOCK, reach past a network namespace or load rarely used kernel code.
const SOCKET_FAMILIES: [c_int; 5] = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET];

const REFUSE: SeccompAction = SeccompAction::Errno(ENOSYS as u32);

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// The layers of the launcher.
pub fn inherited(has_many_ids: bool) -> seccompiler::Result<Vec<BpfProgram>> {
    let allowed = always([FOR_TASKS, FOR_TASKS_BY_NUMBER, FOR_TASKS_ON_THIS_PROCESSOR, FOR_THE_LAUNCHER].concat());
    let mut layers = vec![compile(allowed, REFUSE, SeccompAction::Allow)?, refused_arguments()?];
    if !has_many_ids {
        layers.push(compile(always(EMULATED.to_vec()), SeccompAction::Allow, SeccompAction::Errno(0))?);
    }
    Ok(layers)
}

fn refused_arguments() -> seccompiler::Result<BpfProgram> {
    // With all bits set, the call only asks.
    let sets_personality = |flag| SeccompRule::new(vec![has_flag(flag)?, first_argument(SeccompCmpOp::Ne, -1)?]);
    let other_family = SOCKET_FAMILIES.map(|family| first_argument(SeccompCmpOp::Ne, family));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;
    let rules = Rules::from([
        (SYS_socket, vec![other_family.clone()]),
        (SYS_socketpair, vec![other_family]),
        (SYS_personality, UNSAFE_PERSONALITIES.into_iter().map(sets_personality).collect::<Result<_, _>>()?),
        // The kernel would let root lower the limits of the init, which has the same id.
        (SYS_prlimit64, vec![SeccompRule::new(vec![first_argument(SeccompCmpOp::Eq, 1)?])?]),
    ]);
    compile(rules, SeccompAction::Allow, REFUSE)
}

/// The last layer. A namespace of another kind, like a packet socket, takes a capability that a task could get only in
/// a user namespace of its own.
pub fn deny_list_of_tasks() -> seccompiler::Result<BpfProgram> {
    let mut rules = always(FOR_THE_LAUNCHER.to_vec());
    for call in [SYS_clone, SYS_unshare] {
        rules.insert(call, vec![SeccompRule::new(vec![has_flag(CLONE_NEWUSER)?])?]);
    }
    compile(rules, SeccompAction::Allow, REFUSE)
}

fn first_argument(test: SeccompCmpOp, value: c_int) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, u64::from(value as u32))
}

fn has_flag(flag: c_int) -> Result<SeccompCondition, BackendError> {
    first_argument(SeccompCmpOp::MaskedEq(flag as u64), flag)
}

/// It takes CAP_SYS_ADMIN or no-new-privileges. seccompiler would always set the latter, which breaks `sudo`.
#[allow(unsafe_code)]
pub fn load(filter: &BpfProgram) -> io::Result<()> {
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the kernel only reads the instructions, which seccompiler lays out as `sock_filter`.
    match unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn always(calls: Vec<c_long>) -> Rules {
    calls.into_iter().map(|call| (call, Vec::new())).collect()
}

fn compile(rules: Rules, otherwise: SeccompAction, on_match: SeccompAction) -> seccompiler::Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, otherwise, on_match, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
