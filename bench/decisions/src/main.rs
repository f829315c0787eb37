//! Times one decision beside Cedar's on equivalent rules, and the loading and linting of large policies.

mod cedar;
mod paperclip;
mod workload;

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use workload::{Shape, Workload};

/// The binary's allocator, for both engines.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(30);
const SHAPES: [Shape; 3] = [Shape::TwentyTools, Shape::OneTool, Shape::Conditions];

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    println!("| Shape | Rules | Paperclip, µs | Cedar, µs | Times faster |\n|---|--:|--:|--:|--:|");
    for shape in SHAPES {
        for size in [10, 100, 1000] {
            let (ours, theirs) = decide(&Workload::new(shape, size))?;
            println!("| {shape} | {size} | {ours:.2} | {theirs:.1} | {:.1} |", theirs / ours);
        }
    }
    println!("\n| Shape | Rules | Load, ms | Lint, ms |\n|---|--:|--:|--:|");
    for shape in SHAPES {
        for size in [1000, 10_000] {
            let (load, lint) = load_and_lint(&Workload::new(shape, size))?;
            println!("| {shape} | {size} | {:.1} | {:.1} |", load / 1e3, lint / 1e3);
        }
    }
    Ok(())
}

/// Microseconds a decision, for Paperclip and for Cedar.
fn decide(workload: &Workload) -> Outcome<(f64, f64)> {
    let (ours, theirs) = agreeing_engines(workload)?;
    let calls = workload.calls.len() as f64;
    let (ours, theirs) = interleaved(|| ours.decide_all(), || theirs.decide_all());
    Ok((ours / calls, theirs / calls))
}

fn agreeing_engines(workload: &Workload) -> Outcome<(paperclip::Engine<'_>, cedar::Engine)> {
    let (ours, theirs) = (paperclip::Engine::new(workload)?, cedar::Engine::new(workload)?);
    let verdicts = ours.decide_all();
    if verdicts != theirs.decide_all() {
        return Err("the engines disagree".into());
    }
    if !(verdicts.contains(&true) && verdicts.contains(&false)) {
        return Err("every call has the same verdict".into());
    }
    Ok((ours, theirs))
}

/// Microseconds for each.
fn load_and_lint(workload: &Workload) -> Outcome<(f64, f64)> {
    let engine = paperclip::Engine::new(workload)?;
    Ok(interleaved(|| engine.load_again(), || engine.lint()))
}

/// The median microseconds of two tasks, which take turns so that noise falls on both.
fn interleaved<A, B>(first: impl Fn() -> A, second: impl Fn() -> B) -> (f64, f64) {
    let (firsts, seconds) = (0..ROUNDS).map(|_| (one_round(&first), one_round(&second))).unzip();
    (median(firsts), median(seconds))
}

fn one_round<T>(task: impl Fn() -> T) -> f64 {
    let (start, mut runs) = (Instant::now(), 0.0);
    while start.elapsed() < ROUND {
        black_box(task());
        runs += 1.0;
    }
    start.elapsed().as_secs_f64() * 1e6 / runs
}

fn median(mut times: Vec<f64>) -> f64 {
    *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

#[test]
fn the_engines_agree_on_every_shape() {
    for shape in SHAPES {
        agreeing_engines(&Workload::new(shape, 50)).unwrap();
    }
}
