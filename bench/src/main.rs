//! Times each step of the gate, and Paperclip beside other MCP servers. `docs/performance.md` has the method.

mod audit;
mod component;
mod features;
mod guarding;
mod http;
mod servers;
mod steps;
mod stopwatch;
mod tools;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Paperclip's benchmark. Build it with --release.
#[derive(Parser)]
enum Benchmark {
    /// Times each step of the gate through the Rust API
    Steps(Places),
    /// Times conditions, session rules, redaction, approvals, previews and undo through the Rust API
    Features(Places),
    /// Times writing the log, and verifying, proving and showing at several sizes. It needs 600 MB for each million
    Audit {
        /// Millions of records
        #[arg(long, default_values_t = [1, 10])]
        millions: Vec<u64>,
        /// The binary to time. By default, the one beside this program
        #[arg(long)]
        paperclip: Option<PathBuf>,
        #[command(flatten)]
        places: Places,
    },
    /// Times a start with fifty configured tools, five of them of 20 MB, and a call of a user's component
    Tools {
        /// The binary to time. By default, the one beside this program
        #[arg(long)]
        paperclip: Option<PathBuf>,
        #[command(flatten)]
        places: Places,
    },
    /// Times what guarding adds to a call of the reference filesystem server
    Guarding {
        /// The server's command, less the folder to serve
        #[arg(required = true)]
        command: Vec<String>,
        /// The binary to time. By default, the one beside this program
        #[arg(long)]
        paperclip: Option<PathBuf>,
        #[command(flatten)]
        places: Places,
    },
    /// Times `paperclip mcp`, and any other servers, in interleaved rounds
    Mcp(Comparison),
    /// Times `paperclip serve`, and any other hosts of MCP over HTTP. In a peer's command, {address} is where to listen
    Http(Comparison),
    /// Measures `paperclip serve` while many callers use it at once
    Crowd {
        #[arg(long, default_values_t = [10, 100, 1000])]
        callers: Vec<usize>,
        /// The binary to time. By default, the one beside this program
        #[arg(long)]
        paperclip: Option<PathBuf>,
        #[command(flatten)]
        places: Places,
    },
    /// Watches the memory of `paperclip serve` under a mixed load. The log grows by about 200 MB a minute
    Soak {
        #[arg(long, default_value_t = 10)]
        minutes: usize,
        /// The binary to time. By default, the one beside this program
        #[arg(long)]
        paperclip: Option<PathBuf>,
        #[command(flatten)]
        places: Places,
    },
    /// Times the warm call of a component under `paperclip mcp`, and under any other hosts
    Component {
        /// It must have a tool `read`, which returns the text of the file at `path`
        component: PathBuf,
        #[command(flatten)]
        comparison: Comparison,
    },
}

#[derive(clap::Args)]
struct Comparison {
    /// NAME=COMMAND, a server with the same tools. `{}` stands for the folder to serve
    #[arg(long)]
    peer: Vec<String>,
    /// The binary to time. By default, the one beside this program
    #[arg(long)]
    paperclip: Option<PathBuf>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Args)]
struct Places {
    /// A folder on a real disk, for the files and the state
    #[arg(long, default_value = "/var/tmp")]
    disk: PathBuf,
    /// A folder in memory, for the state, to compare with servers that sync nothing
    #[arg(long, default_value = "/dev/shm")]
    tmpfs: PathBuf,
}

fn main() -> Result<()> {
    paperclip_runtime::worker_entry();
    let beside = std::env::current_exe()?.with_file_name("paperclip");
    match Benchmark::parse() {
        Benchmark::Audit { millions, paperclip, places } => {
            audit::run(&paperclip.unwrap_or(beside), &millions, &places)
        }
        Benchmark::Tools { paperclip, places } => tools::run(&paperclip.unwrap_or(beside), &places),
        Benchmark::Guarding { command, paperclip, places } => {
            guarding::run(&paperclip.unwrap_or(beside), &command, &places)
        }
        Benchmark::Http(Comparison { peer, paperclip, rounds, places }) => {
            http::compare(&paperclip.unwrap_or(beside), &peer, rounds, &places)
        }
        Benchmark::Crowd { callers, paperclip, places } => {
            http::crowd(&paperclip.unwrap_or(beside), &callers, &places)
        }
        Benchmark::Soak { minutes, paperclip, places } => {
            http::soak(&paperclip.unwrap_or(beside), minutes, &places)
        }
        Benchmark::Steps(places) => steps::run(&places),
        Benchmark::Features(places) => features::run(&places),
        Benchmark::Component { component, comparison: Comparison { peer, paperclip, rounds, places } } => {
            component::run(&paperclip.unwrap_or(beside), &component, &peer, rounds, &places)
        }
        Benchmark::Mcp(Comparison { peer, paperclip, rounds, places }) => {
            servers::run(&paperclip.unwrap_or(beside), &peer, rounds, &places)
        }
    }
}

/// Lines of prose and code, with the quotes and accents that make JSON and UTF-8 work.
fn text(bytes: usize) -> String {
    let line =
        |number| format!("{number:>6}\tlet café = orders.get(\"id-{number}\"); // the total, with tax\n");
    let mut text: String = (0..).map(line).take(bytes / 60 + 1).collect();
    text.truncate(text.floor_char_boundary(bytes));
    text
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// A row of a Markdown table. A figure that was not measured is left blank.
fn print_row(name: &str, figures: impl Iterator<Item = f64>) {
    let cell = |figure: f64| match figure {
        figure if figure.is_nan() => " |".to_owned(),
        ..100.0 => format!(" {figure:.1} |"),
        _ => format!(" {figure:.0} |"),
    };
    println!("| {name} |{}", figures.map(cell).collect::<String>());
}

fn print_heading<'a>(corner: &str, columns: impl Iterator<Item = &'a str> + Clone) {
    println!("| {corner} |{}", columns.clone().map(|column| format!(" {column} |")).collect::<String>());
    println!("|---|{}", "--:|".repeat(columns.count()));
}
