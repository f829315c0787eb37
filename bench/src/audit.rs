//! What a log costs at two sizes: verifying it, opening it, proving a record, showing a call, and writing.

mod sample;
mod writers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use paperclip_runtime::audit::Log;

use self::sample::Sample;
use crate::{Places, Result, median, micros, print_heading, print_row};

const ROUNDS: usize = 5;

type Measure = fn(&Path, &Sample, usize) -> Result<f64>;

/// Each is given the binary, the log and the round's number.
const ROWS: [(&str, Measure); 8] = [
    ("`openssl dgst -sha256`, ms", |_, sample, _| {
        millis(Command::new("openssl").args(["dgst", "-sha256"]).args(segments(&sample.folder)?))
    }),
    ("`audit verify`, ms", |binary, sample, _| millis(&mut verify(binary, sample))),
    ("Its peak memory, MB", |binary, sample, _| peak_memory(&mut verify(binary, sample))),
    ("Opening the log, ms", |_, sample, _| {
        let (signer, start) = (sample::signer()?, Instant::now());
        Log::open(&sample.folder, signer)?;
        Ok(micros(start.elapsed()) / 1e3)
    }),
    ("`audit prove INDEX`, ms", |binary, sample, round| {
        read(binary, sample, ["prove", &sample.spot(round)?.0])
    }),
    ("`audit show INDEX`, ms", |binary, sample, round| {
        read(binary, sample, ["show", &sample.spot(round)?.0])
    }),
    ("`audit show CALL_ID`, ms", |binary, sample, round| {
        read(binary, sample, ["show", &sample.spot(round)?.1])
    }),
    ("`audit log --last 20`, ms", |binary, sample, _| read(binary, sample, ["log", "--last=20"])),
];

pub fn run(binary: &Path, millions: &[u64], places: &Places) -> Result<()> {
    writers::run(&places.disk)?;
    let folder = tempfile::tempdir_in(&places.disk)?;
    let write = |millions: &u64| {
        Sample::write(folder.path().join(millions.to_string()), millions * 1_000_000, ROUNDS)
    };
    let samples = millions.iter().map(write).collect::<Result<Vec<_>>>()?;

    let mut figures = vec![vec![Vec::new(); samples.len()]; ROWS.len()];
    for round in 0..ROUNDS {
        for ((_, measure), row) in ROWS.iter().zip(&mut figures) {
            for (sample, cell) in samples.iter().zip(row) {
                cell.push(measure(binary, sample, round)?);
            }
        }
    }
    let names: Vec<_> = millions.iter().map(|millions| format!("{millions} million records")).collect();
    print_heading("", names.iter().map(String::as_str));
    let megabytes =
        |files: &[PathBuf]| files.iter().flat_map(fs::metadata).map(|it| it.len() as f64 / 1e6).sum();
    let files = samples.iter().map(|sample| segments(&sample.folder)).collect::<Result<Vec<_>>>()?;
    print_row("Segments, MB", files.iter().map(|files| megabytes(files)));
    for ((name, _), row) in ROWS.iter().zip(figures) {
        print_row(name, row.into_iter().map(median));
    }
    Ok(())
}

fn verify(binary: &Path, sample: &Sample) -> Command {
    let mut command = Command::new(binary);
    command.args(["audit", "verify", "--key", &sample.key]).arg(&sample.folder);
    command
}

fn read(binary: &Path, sample: &Sample, words: [&str; 2]) -> Result<f64> {
    millis(Command::new(binary).arg("audit").args(words).arg("--log").arg(&sample.folder))
}

fn segments(log: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(log)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    Ok(files)
}

fn millis(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).status()?;
    if status.success() {
        Ok(micros(start.elapsed()) / 1e3)
    } else {
        Err(format!("{command:?}: {status}").into())
    }
}

/// The kernel's high-water mark, as last seen before the process ended.
fn peak_memory(command: &mut Command) -> Result<f64> {
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn()?, f64::NAN);
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let kilobytes = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        peak = kilobytes.map_or(Ok(peak), |kilobytes| kilobytes.parse().map(|it: f64| it * 1024.0 / 1e6))?;
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(peak)
}
