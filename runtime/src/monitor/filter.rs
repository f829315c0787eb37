//! The system calls that a native program may make. Every other one fails with `ENOSYS`.
//!
//! None that goes straight to the kernel takes a path, makes a socket with an address, or reaches another process.

use std::io;

use libc::*;
use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use super::syscall::Syscall;
use crate::sandbox::seccomp::{Rules, argument_is, compile};
use crate::trusted_code::Listener;

/// `fadvise64`, `sendfile`, `getrlimit` and `setrlimit`, which the `libc` crate does not name on every machine.
const UNNAMED: [c_long; 4] =
    if cfg!(target_arch = "x86_64") { [221, 40, 97, 160] } else { [223, 71, 163, 164] };

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Descriptors that it holds.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev,
    SYS_pwritev2, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_splice, SYS_tee,
    SYS_copy_file_range, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_flock, SYS_fstatfs, SYS_umask,
    // Waiting.
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_sched_yield, SYS_restart_syscall,
    // Its own memory.
    SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_madvise, SYS_msync, SYS_mincore, SYS_membarrier,
    SYS_memfd_create,
    // Its own threads, children and signals.
    SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigpending, SYS_rt_sigtimedwait,
    SYS_sigaltstack, SYS_signalfd4,
    // Clocks and timers.
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_times, SYS_getitimer, SYS_setitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_delete, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime,
    // Who and where it is. With no capability, it can set only the ids that it has.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getresuid, SYS_getresgid, SYS_setresuid, SYS_setresgid, SYS_getgroups, SYS_getrusage,
    SYS_getpriority, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_min,
    SYS_sched_get_priority_max, SYS_getcpu, SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_capget,
    // Sockets that are connected to the proxy, or to each other.
    SYS_recvfrom, SYS_recvmsg, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
];

/// These succeed and do nothing. No process leaves its group, so one signal ends them all.
const IGNORED: &[c_long] =
    &[SYS_setpgid, SYS_setsid, SYS_utimensat, SYS_fchown, SYS_fchownat, SYS_sync, SYS_syncfs];

/// Programs carry on after `EOPNOTSUPP` from these, and complain of anything else.
#[rustfmt::skip]
const UNSUPPORTED: &[c_long] = &[
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr,
    SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
];

/// The older forms of those that are allowed, and of those that are ignored.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: [&[c_long]; 2] = [
    &[
        SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_pause,
        SYS_alarm, SYS_time, SYS_fork, SYS_vfork, SYS_getpgrp, SYS_arch_prctl,
    ],
    &[SYS_utime, SYS_utimes, SYS_futimesat, SYS_chown, SYS_lchown],
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: [&[c_long]; 2] = [&[], &[]];

/// Puts this thread under the filters. Of several that speak of a call, an error wins over a notification.
pub(super) fn install() -> io::Result<Listener> {
    let [watched, ignored, unsupported, allowed] = programs().map_err(io::Error::other)?;
    let listener = Listener::install(&watched)?;
    for program in [ignored, unsupported, allowed] {
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(listener)
}

fn programs() -> Result<[seccompiler::BpfProgram; 4], seccompiler::Error> {
    let always = |calls: &[c_long]| calls.iter().map(|&call| (call, Vec::new())).collect::<Rules>();
    let ([older_allowed, older_ignored], watched) = (OLDER, Syscall::numbers().collect::<Vec<_>>());
    let ignored = [IGNORED, older_ignored].concat();
    let mut allowed = always(&[ALLOWED, &UNNAMED, older_allowed, &watched, &ignored, UNSUPPORTED].concat());
    allowed.extend(allowed_in_part()?);
    let mut watched = always(&watched);
    watched.insert(SYS_rt_sigaction, vec![argument_is(0, SIGCHLD as u64)?]);
    let is_zero = |index| SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, 0);
    watched.insert(SYS_lseek, vec![SeccompRule::new(vec![is_zero(1)?, is_zero(2)?])?]);

    // seccompiler has no action that notifies, so another stands in for it.
    let stand_in = SeccompAction::Trace(0);
    let mut watched = compile(watched, stand_in.clone(), SeccompAction::Allow)?;
    for instruction in watched.iter_mut().filter(|it| it.k == u32::from(stand_in.clone())) {
        instruction.k = SECCOMP_RET_USER_NOTIF;
    }
    let error = |code: c_int| SeccompAction::Errno(code.cast_unsigned());
    Ok([
        watched,
        compile(always(&ignored), error(0), SeccompAction::Allow)?,
        compile(always(UNSUPPORTED), error(EOPNOTSUPP), SeccompAction::Allow)?,
        compile(allowed, SeccompAction::Allow, error(ENOSYS))?,
    ])
}

fn allowed_in_part() -> Result<Rules, seccompiler::BackendError> {
    let one_of = |index, values: &[c_int]| -> Result<Vec<_>, _> {
        values.iter().map(|&value| argument_is(index, value.cast_unsigned().into())).collect()
    };
    let masked = |index, mask: c_int, value: c_int| {
        let (mask, value) =
            (SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()), value.cast_unsigned().into());
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, mask, value)
    };
    let without = |index, flags| Ok(vec![SeccompRule::new(vec![masked(index, flags, 0)?])?]);
    // A datagram socket could send to any address.
    let pair = |kind| SeccompRule::new(vec![masked(0, !0, AF_UNIX)?, masked(1, 0xf, kind)?]);
    let namespaces = CLONE_NEWNS
        | CLONE_NEWCGROUP
        | CLONE_NEWUTS
        | CLONE_NEWIPC
        | CLONE_NEWUSER
        | CLONE_NEWPID
        | CLONE_NEWNET;
    // Not `F_SETOWN`, which has the kernel signal another process.
    #[rustfmt::skip]
    let controls = [
        F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK,
        F_OFD_SETLK, F_OFD_SETLKW, F_GETPIPE_SZ, F_SETPIPE_SZ,
    ];
    let tcp_options = [TCP_NODELAY, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT]
        .map(|option| SeccompRule::new(vec![masked(1, !0, IPPROTO_TCP)?, masked(2, !0, option)?]));
    let requests = [FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, TCGETS, TCGETS2, TIOCGWINSZ].map(|it| it as c_int);
    Ok(Rules::from([
        (SYS_clone, without(0, namespaces)?),
        (SYS_fcntl, one_of(1, &controls)?),
        (SYS_ioctl, one_of(1, &requests)?),
        (SYS_prctl, one_of(0, &[PR_SET_NAME, PR_GET_NAME, PR_SET_PDEATHSIG, PR_SET_VMA, PR_CAPBSET_READ])?),
        // Process 0 is the caller.
        (SYS_prlimit64, one_of(0, &[0])?),
        (SYS_sched_setaffinity, one_of(0, &[0])?),
        (SYS_socketpair, vec![pair(SOCK_STREAM)?, pair(SOCK_SEQPACKET)?]),
        // Not IP's own options, which can route a packet through another host, nor those that defer a connection.
        (
            SYS_setsockopt,
            tcp_options.into_iter().chain([argument_is(1, SOL_SOCKET as u64)]).collect::<Result<_, _>>()?,
        ),
        // With this flag, sending also connects.
        (SYS_sendto, without(3, MSG_FASTOPEN)?),
        (SYS_sendmsg, without(2, MSG_FASTOPEN)?),
    ]))
}
