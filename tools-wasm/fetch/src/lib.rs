//! The built-in `fetch` tool.

mod charset;
mod html;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use paperclip_tool::http::{Request, Response};
use paperclip_tool::{Error, Output, Result, parse_args};
use serde::Deserialize;

paperclip_tool::export!(include_str!("../manifest.json"), call);

/// Those that tell a planner how to go on. `HEAD` and `OPTIONS` are asked for their headers, and show them all.
const HEADERS_SHOWN: [&str; 5] = ["content-type", "link", "location", "retry-after", "www-authenticate"];
/// Paperclip cuts an error at 16 KiB.
const LONGEST_ERROR_BODY: usize = 3000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Args {
    url: String,
    method: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
    format: String,
    /// JSON Schema counts `10.0` as an integer.
    start: f64,
    max_length: f64,
}

fn call(name: &str, args: &str) -> Result<Output> {
    if name != "fetch" {
        return Err(Error::unknown_tool(name));
    }
    let mut args: Args = parse_args(args)?;
    if args.start > 0.0 && args.method != "GET" {
        return Err("Only a GET can have a `start`, since the request is sent again.".into());
    }
    let response = request(&mut args).send()?;
    if response.status < 400 {
        return Ok(Output::Text(describe(response, &args)));
    }
    // So that a plan does not go on as if the request had worked.
    (args.start, args.max_length) = (0.0, args.max_length.min(LONGEST_ERROR_BODY as f64));
    Err(Error(describe(response, &args)))
}

fn request(args: &mut Args) -> Request {
    let headers: Vec<_> = std::mem::take(&mut args.headers).into_iter().collect();
    let needs_type =
        !args.body.is_empty() && !headers.iter().any(|(it, _)| it.eq_ignore_ascii_case("content-type"));
    let is_json = args.body.trim_start().starts_with(['{', '[']);
    let request =
        Request { headers, ..Request::new(&args.method, &args.url).body(std::mem::take(&mut args.body)) };
    match (needs_type, is_json) {
        (true, true) => request.header("content-type", "application/json"),
        (true, false) => request.header("content-type", "text/plain; charset=utf-8"),
        (false, _) => request,
    }
}

/// All that is ours comes before the empty line, so the body cannot pass for it.
fn describe(response: Response, args: &Args) -> String {
    let mut head = format!("HTTP {} from {}\n", response.status, response.url);
    for (name, value) in &response.headers {
        if HEADERS_SHOWN.contains(&name.as_str()) || matches!(&*args.method, "HEAD" | "OPTIONS") {
            head.extend([name, ": ", value, "\n"]);
        }
    }
    let (bytes, content_type) =
        (response.body.len(), response.header("content-type").unwrap_or_default().to_lowercase());
    let is_html = content_type.starts_with("text/html") || content_type.starts_with("application/xhtml");
    let text = match &*args.format {
        "base64" => Some(STANDARD.encode(&response.body)),
        "text" if is_html => charset::decode(response.body, &content_type).map(|page| html::as_text(&page)),
        _ => charset::decode(response.body, &content_type),
    };
    let Some(text) = text else {
        let remedy = "A GET with `format` set to base64 gives them.";
        return format!("{head}The body is {bytes} bytes that are not text in a known encoding. {remedy}");
    };
    let (start, all) = (args.start as usize, text.chars().count());
    let end = start.saturating_add(args.max_length as usize).min(all);
    if start > 0 && start >= all {
        return format!("{head}There is no more: the body has {all} characters.");
    } else if end < all && args.method == "GET" {
        head += &format!(
            "Characters {start} to {end} of {all}. For more, send it again with `start` set to {end}.\n"
        );
    } else if end < all || start > 0 {
        head += &format!("Characters {start} to {end} of {all}.\n");
    }
    head.push('\n');
    head.extend(text.chars().take(end).skip(start));
    head
}
