//! What one call of a tool may use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
/// In a native program's tree at once.
pub(crate) const MOST_PROCESSES: usize = 256;

/// The limits on one call of a tool. A call that passes one fails and changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// From the start of the tool to its result. 10 seconds by default.
    pub wall_time: Duration,
    /// About one unit for each Wasm instruction. 20 billion by default.
    pub fuel: u64,
    /// Bytes in all the instance's memories and tables together. 512 MiB by default.
    pub memory: u64,
    /// Bytes in the result. 32 MiB by default.
    pub output: u64,
    /// Files and folders open at once through `wasi:filesystem`. 256 by default.
    pub open_files: u32,
    /// Bytes written to files, and 1 KiB for each change to a folder. 128 MiB by default.
    pub bytes_written: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            wall_time: Duration::from_secs(10),
            fuel: 20_000_000_000,
            memory: 512 * MIB,
            output: 32 * MIB,
            open_files: 256,
            bytes_written: 128 * MIB,
        }
    }
}

impl Limits {
    /// The most that a guest may hand over at once, as a result or as a file's contents.
    pub(crate) fn largest_message(&self) -> usize {
        usize::try_from(self.output.max(self.bytes_written).saturating_add(MIB)).unwrap_or(usize::MAX)
    }
}

/// The limit that a call ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("past the limit {self:?}")]
pub(crate) enum Overrun {
    WallTime,
    Fuel,
    Memory,
    Output,
    OpenFiles,
    BytesWritten,
    Processes,
}

impl Overrun {
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::WallTime => "timeout",
            Self::Fuel => "out_of_fuel",
            Self::Memory => "memory_limit",
            Self::Output => "output_limit",
            Self::OpenFiles => "open_files_limit",
            Self::BytesWritten => "write_limit",
            Self::Processes => "process_limit",
        }
    }

    /// The limit in words, and a sentence on what to do about it. `entry` is the name under `tools`.
    pub(crate) fn explain(self, entry: &str, limits: &Limits) -> (String, String) {
        let size = |bytes| bytesize::ByteSize(bytes).to_string();
        let (setting, amount) = match self {
            Self::Processes => {
                return (format!("{MOST_PROCESSES} processes"), "Ask for less at once.".into());
            }
            Self::WallTime => ("wall_time", format!("{:?} of wall time", limits.wall_time)),
            Self::Fuel => ("fuel", format!("{} units of fuel", limits.fuel)),
            Self::Memory => ("memory", format!("{} of memory", size(limits.memory))),
            Self::Output => ("output", format!("{} of output", size(limits.output))),
            Self::OpenFiles => ("open_files", format!("{} open files", limits.open_files)),
            Self::BytesWritten => ("bytes_written", format!("{} written", size(limits.bytes_written))),
        };
        (amount, format!("Ask for less at once, or have the user raise `tools.{entry}.limits.{setting}`."))
    }
}
