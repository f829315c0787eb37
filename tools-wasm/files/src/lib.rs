//! The built-in file tools. Their names, arguments and result text are those of the reference MCP filesystem server.

mod change;
mod collation;
mod diff;
mod edit;
mod info;
mod lines;
mod list;
mod media;
mod read;
mod search;

use paperclip_tool::{Error, Output, Result, parse_args};
use serde::Deserialize;

paperclip_tool::export!(include_str!("../manifest.json"), call);

/// Unlike the standard library's older copy, this starts in the initial heap, so a small call never grows memory.
#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn call(name: &str, args: &str) -> Result<Output> {
    let path = || parse_args(args).map(|PathArgs { path }| path);
    let text = match name {
        "read_text_file" | "read_file" => read::read_text_file(parse_args(args)?),
        "read_media_file" => return media::read_media_file(&path()?),
        "read_multiple_files" => read::read_multiple_files(parse_args(args)?),
        "write_file" => change::write_file(parse_args(args)?),
        "edit_file" => edit::edit_file(parse_args(args)?),
        "create_directory" => change::create_directory(&path()?),
        "move_file" => change::move_file(parse_args(args)?),
        "delete" => change::delete(parse_args(args)?),
        "list_directory" => list::list_directory(&path()?),
        "list_directory_with_sizes" => list::list_directory_with_sizes(parse_args(args)?),
        "list_allowed_directories" => Ok(list::list_allowed_directories()),
        "directory_tree" => search::directory_tree(parse_args(args)?),
        "search_files" => search::search_files(parse_args(args)?),
        "get_file_info" => info::get_file_info(&path()?),
        _ => Err(Error::unknown_tool(name)),
    };
    text.map(Output::Text)
}

#[derive(Deserialize)]
struct PathArgs {
    path: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_lists_tools_that_exist_with_paths_that_they_take() {
        let manifest: serde_json::Value = serde_json::from_str(include_str!("../manifest.json")).unwrap();
        for tool in manifest["tools"].as_array().unwrap() {
            let (name, schema) = (tool["name"].as_str().unwrap(), &tool["input_schema"]);
            for argument in tool["paths"].as_object().into_iter().flat_map(|paths| paths.keys()) {
                assert!(schema["required"].as_array().unwrap().contains(&argument.as_str().into()), "{name}");
            }
            if schema.get("required").is_some() {
                assert!(call(name, "{}").unwrap_err().0.contains("missing field"), "{name}");
            }
        }
    }
}
