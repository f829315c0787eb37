//! Tools that misbehave, for the tests of the sandbox. Each first writes the file that its `touch` argument
//! names, so that a test can show that a stopped call leaves nothing behind.

mod descriptors;
mod floods;
mod requests;
mod script;
mod wasi_files;

use paperclip_tool::{Error, Output, Result, files, parse_args};
use serde::Deserialize;
use serde_json::json;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use wasip2::cli::environment;
use wasip2::sockets::{network::IpAddressFamily, tcp_create_socket::create_tcp_socket};

paperclip_tool::export!(include_str!("../manifest.json"), call);

static CALLS: AtomicU32 = AtomicU32::new(0);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    touch: Option<String>,
    ms: u64,
    bytes: Option<usize>,
    path: String,
    dir: String,
    steps: Vec<script::Step>,
}

fn call(name: &str, args: &str) -> Result<Output> {
    let Args { touch, ms, bytes, path, dir, steps } = parse_args(args)?;
    if let Some(path) = touch {
        files::write(&path, b"touched\n")?;
    }
    match name {
        "spin" => loop {
            black_box(());
        },
        "sleep" => {
            sleep(ms);
            Ok(Output::Text("awake".into()))
        }
        "memory_flood" => floods::memory(),
        "stack_flood" => Ok(Output::Text(floods::stack(0).to_string())),
        "output_flood" => Ok(Output::Text("x".repeat(bytes.unwrap_or_default()))),
        "stdout_flood" => Ok(floods::stdout(bytes)),
        "random_flood" => floods::random(),
        "handle_flood" => floods::handles(&path),
        "disk_flood" => floods::disk(&dir),
        "trap" => std::process::abort(),
        "bad_output" => Output::json(&json!({"count": "not a number"})),
        "not_json" => Ok(Output::Json("{not json".into())),
        "counter" => Output::json(&json!({"count": CALLS.fetch_add(1, Ordering::Relaxed) + 1})),
        "environment" => Output::json(
            &json!({"env": environment::get_environment(), "args": environment::get_arguments()}),
        ),
        "connect" => {
            let error = create_tcp_socket(IpAddressFamily::Ipv4).err().map(|code| code.name());
            Output::json(&json!({"created": error.is_none(), "error": error}))
        }
        "script" | "narrow_script" | "read_only_script" => {
            script::run(&steps, script::through_files, requests::through_the_sdk)
        }
        "wasi_script" => script::run(&steps, wasi_files::perform, requests::through_wasi),
        _ => Err(Error::unknown_tool(name)),
    }
}

/// Waits inside a host call, where neither fuel nor epochs can interrupt.
fn sleep(ms: u64) {
    wasip2::clocks::monotonic_clock::subscribe_duration(ms.saturating_mul(1_000_000)).block();
}
