//! The system calls that a worker may make. Every other one fails with `ENOSYS`.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

pub(crate) type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

const ALLOWED: &[libc::c_long] = &[
    // The channel to the supervisor, which is the only socket and is already connected.
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_ppoll,
    libc::SYS_sched_yield,
    // The allocator, and wasmtime's memories and code.
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // wasmtime turns a guest's fault into a trap in a signal handler.
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    // It makes new code visible to other cores with this on Arm.
    libc::SYS_membarrier,
    // wasi:clocks, whose sleep is a timed wait, and wasi:random.
    libc::SYS_clock_gettime,
    libc::SYS_futex,
    libc::SYS_restart_syscall,
    libc::SYS_getrandom,
    libc::SYS_exit_group,
];

/// `_IOWR('f', 16, struct pm_scan_arg)`, with which wasmtime finds the pages that an instance wrote.
const PAGEMAP_SCAN: u64 = 0xC060_6610;

/// Installs the filter on this thread, which must be the process's only one.
pub(crate) fn restrict() -> Result<(), seccompiler::Error> {
    install(rules()?)
}

/// Like [`restrict`], but it lets wasmtime make its copy-on-write images, and lets the worker give that up afterwards.
pub(crate) fn restrict_for_loading() -> Result<(), seccompiler::Error> {
    let mut rules = rules()?;
    rules.extend([libc::SYS_memfd_create, libc::SYS_write, libc::SYS_seccomp].map(|call| (call, Vec::new())));
    rules.insert(libc::SYS_fcntl, vec![argument_is(1, libc::F_ADD_SEALS as u64)?]);
    rules.insert(libc::SYS_prctl, vec![argument_is(0, libc::PR_SET_NO_NEW_PRIVS as u64)?]);
    // Process 0 is the caller.
    rules.insert(libc::SYS_prlimit64, vec![argument_is(0, 0)?]);
    install(rules)
}

fn rules() -> Result<Rules, seccompiler::Error> {
    let mut rules: Rules = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    rules.insert(libc::SYS_ioctl, vec![argument_is(1, PAGEMAP_SCAN)?]);
    rules.insert(libc::SYS_madvise, vec![argument_is(2, libc::MADV_DONTNEED as u64)?]);
    Ok(rules)
}

fn install(rules: Rules) -> Result<(), seccompiler::Error> {
    // On this error, and on no other, wasmtime does without an image that it cannot make.
    let denied = SeccompAction::Errno(libc::ENOSYS as u32);
    seccompiler::apply_filter(&compile(rules, SeccompAction::Allow, denied)?)
}

pub(crate) fn compile(
    rules: Rules,
    matching: SeccompAction,
    others: SeccompAction,
) -> Result<BpfProgram, seccompiler::BackendError> {
    SeccompFilter::new(rules, others, matching, std::env::consts::ARCH.try_into()?)?.try_into()
}

pub(crate) fn argument_is(index: u8, value: u64) -> Result<SeccompRule, seccompiler::BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value)?])
}
