//! Threads that each wait for every record to be on disk, beside one that only appends and syncs.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use paperclip_runtime::audit::Log;

use super::sample::{Author, signer};
use crate::{Result, median, print_heading, print_row};

const THREADS: [usize; 5] = [1, 16, 64, 256, 512];
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);
/// The size of the line that each thread writes.
const LINE: [u8; 700] = [b'x'; 700];

pub fn run(disk: &Path) -> Result<()> {
    let mut rates = [(); THREADS.len()].map(|()| (Vec::new(), Vec::new()));
    for _ in 0..ROUNDS {
        for (threads, (own, ratios)) in THREADS.into_iter().zip(&mut rates) {
            let folder = tempfile::tempdir_in(disk)?;
            let (bare, rate) = (bare_loop(folder.path())?, concurrent(folder.path(), threads)?);
            own.push(rate);
            ratios.push(rate / bare);
        }
    }
    let names = THREADS.map(|threads| threads.to_string());
    print_heading("Threads", names.iter().map(String::as_str));
    print_row("Records a second", rates.iter().map(|(own, _)| median(own.clone())));
    print_row("Times a bare append and sync", rates.into_iter().map(|(_, ratios)| median(ratios)));
    println!();
    Ok(())
}

fn bare_loop(folder: &Path) -> Result<f64> {
    let (mut file, start) = (File::create(folder.join("bare"))?, Instant::now());
    let count = repeat(start, || Ok(file.write_all(&LINE).and_then(|()| file.sync_data())?))?;
    Ok(count / start.elapsed().as_secs_f64())
}

/// The time includes closing the log, and so any indexing that is left.
fn concurrent(folder: &Path, threads: usize) -> Result<f64> {
    let (log, author) = (Log::open(&folder.join("audit"), signer()?)?, Author::new()?);
    let (start, id) = (Instant::now(), "9b1e7c40a2d35f68");
    let write = || repeat(start, || Ok(log.commit(author.verdict(&log, id, id)?).map(drop)?));
    let count: Result<f64> = thread::scope(|scope| {
        let writers: Vec<_> = (0..threads).map(|_| scope.spawn(write)).collect();
        writers.into_iter().map(|writer| writer.join().map_err(|_| "a writer panicked")?).sum()
    });
    drop(log);
    Ok(count? / start.elapsed().as_secs_f64())
}

fn repeat(start: Instant, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut count = 0.0;
    while start.elapsed() < ROUND {
        step()?;
        count += 1.0;
    }
    Ok(count)
}
