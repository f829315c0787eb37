//! Landlock domains: those that deny a worker everything or nearly, and one that holds the broker to the policy's ceiling.

use std::os::fd::AsFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, LandlockStatus, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
};

/// The newest ABI that the `landlock` crate knows. An older kernel enforces the part that it has.
pub(crate) const NEWEST_ABI: u8 = 10;
/// Before this, a domain forbids every rename between folders, and changes could not be applied.
pub(crate) const OLDEST_ABI: u8 = 2;

/// Denies this thread every right that ABI `abi` knows. What older ABIs leave open, seccomp closes.
pub(crate) fn deny_everything(abi: u8) -> Result<u8, String> {
    allow_only(abi, std::iter::empty(), Tcp::Closed)
}

#[derive(Clone, Copy)]
pub(crate) enum Right {
    /// To read, list and execute.
    Run,
    Change,
    RemoveEmptyFolders,
}

#[derive(PartialEq)]
pub(crate) enum Tcp {
    Open,
    Closed,
}

/// The same but for these files and folders. One that is missing is left out, which grants less.
pub(crate) fn allow_only<'a>(
    abi: u8,
    paths: impl Iterator<Item = (&'a Path, Right)>,
    tcp: Tcp,
) -> Result<u8, String> {
    let abi = ABI::from(i32::from(abi));
    let special = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::MakeSock | AccessFs::MakeFifo;
    let rights = |right| match right {
        Right::Run => AccessFs::from_read(abi),
        Right::Change => AccessFs::from_all(abi) & !special,
        Right::RemoveEmptyFolders => AccessFs::RemoveDir.into(),
    };
    let ruleset = || {
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
        if tcp == Tcp::Closed && !AccessNet::from_all(abi).is_empty() {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        ruleset.create()?.add_rules(paths.flat_map(|(path, right)| path_beneath_rules([path], rights(right))))
    };
    enforce(ruleset().map_err(|error| error.to_string())?)
}

/// The most that any call could be granted.
pub(crate) struct Ceiling(RulesetCreated);

impl Ceiling {
    /// Each folder comes with whether it may be changed.
    pub(crate) fn new<F: AsFd>(folders: impl Iterator<Item = (F, bool)>) -> Result<Self, RulesetError> {
        let read = AccessFs::ReadFile | AccessFs::ReadDir;
        let write: BitFlags<AccessFs> = landlock::make_bitflags!(AccessFs::{
            WriteFile | Truncate | RemoveFile | RemoveDir | MakeReg | MakeDir | Refer
            // Renaming a link, a FIFO or a socket, as deleting one begins by doing, counts as making one.
            | MakeSym | MakeFifo | MakeSock
        });
        let all = AccessFs::from_all(ABI::from(i32::from(NEWEST_ABI)));
        let mut ruleset = Ruleset::default().handle_access(all)?.create()?;
        for (folder, writable) in folders {
            ruleset =
                ruleset.add_rule(PathBeneath::new(folder, if writable { read | write } else { read }))?;
        }
        Ok(Self(ruleset))
    }

    /// Restricts this thread for good, and gives the ABI in force.
    pub(crate) fn enter(&self) -> Result<u8, String> {
        let abi = enforce(self.0.try_clone().map_err(|error| error.to_string())?)?;
        if abi < OLDEST_ABI {
            return Err(format!(
                "this kernel has Landlock ABI {abi}, and {OLDEST_ABI} (Linux 5.19) is needed"
            ));
        }
        Ok(abi)
    }
}

/// The crate reports success on a kernel without Landlock, so the status is what counts.
fn enforce(ruleset: RulesetCreated) -> Result<u8, String> {
    let status = ruleset.restrict_self().map_err(|error| error.to_string())?;
    match status.landlock {
        LandlockStatus::Available { effective_abi, .. } if status.ruleset != RulesetStatus::NotEnforced => {
            Ok(effective_abi as u8)
        }
        LandlockStatus::NotEnabled => {
            Err("Landlock is off; add `landlock` to the kernel's `lsm=` list".into())
        }
        _ => Err("this kernel has no Landlock, or a container's seccomp profile hides it".into()),
    }
}
