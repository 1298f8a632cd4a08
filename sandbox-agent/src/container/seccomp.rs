//! The system call filter, in two layers that are compiled once.
//!
//! The launcher loads the allow-list, and containers inherit it at no cost. It leaves open the calls that build a
//! container; each init closes those with a short second filter. A refused call fails with ENOSYS, so that C
//! libraries fall back to older ones. That matters for `clone3`, whose flags a filter cannot read.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const FOR_TASKS: &[c_long] = &[
    // Descriptors and files
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2,
    SYS_openat, SYS_openat2, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_ioctl, SYS_lseek,
    SYS_pipe2, SYS_splice, SYS_tee, SYS_copy_file_range, SYS_fallocate, SYS_ftruncate, SYS_truncate, SYS_readahead,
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
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_membarrier,
    SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_get_mempolicy,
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
    // Identity, of which a container has one
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_capset,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups,
    // Sockets and IPC, within the container's namespaces
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
    SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend, SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr,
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
    // Without it libcontainer falls back to `clone`, and leaks a stack mapping for each container.
    SYS_clone3,
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_sethostname, SYS_setdomainname,
    SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_mount_setattr,
];

const NAMESPACE_FLAGS: [c_int; 7] =
    [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP];
/// Others, such as AF_VSOCK, reach past a network namespace or load rarely used kernel code.
const SOCKET_FAMILIES: [c_int; 4] = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub fn allow_list() -> seccompiler::Result<BpfProgram> {
    let rules = always([FOR_TASKS, FOR_TASKS_ON_THIS_PROCESSOR, FOR_THE_LAUNCHER].concat());
    compile(rules, SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow)
}

pub fn container_deny_list() -> seccompiler::Result<BpfProgram> {
    let first_argument = |test, value: c_int| SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value as u64);
    let has_flag = |flag| SeccompRule::new(vec![first_argument(SeccompCmpOp::MaskedEq(flag as u64), flag)?]);
    let other_family = SOCKET_FAMILIES.map(|family| first_argument(SeccompCmpOp::Ne, family));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;

    let mut rules = always(FOR_THE_LAUNCHER.to_vec());
    rules.insert(SYS_clone, NAMESPACE_FLAGS.into_iter().map(has_flag).collect::<Result<_, _>>()?);
    rules.insert(SYS_socket, vec![other_family.clone()]);
    rules.insert(SYS_socketpair, vec![other_family]);
    compile(rules, SeccompAction::Allow, SeccompAction::Errno(ENOSYS as u32))
}

fn always(calls: Vec<c_long>) -> Rules {
    calls.into_iter().map(|call| (call, Vec::new())).collect()
}

fn compile(rules: Rules, otherwise: SeccompAction, on_match: SeccompAction) -> seccompiler::Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, otherwise, on_match, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
