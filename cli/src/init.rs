//! `paperclip init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use paperclip_runtime::{CONFIG_FILE, INIT_POLICY};
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output, YELLOW};
use crate::visible::Line;

const FILES: [(&str, &str); 2] = [(CONFIG_FILE, include_str!("init.yaml")), ("policy.yaml", INIT_POLICY)];

const NEXT_STEPS: &str = r#"  paperclip doctor
  echo '{"tool": "list_directory", "args": {"path": "."}}' | paperclip run
  paperclip audit log

Edit policy.yaml to say what an agent may do. To give an editor these tools, have it run
`paperclip mcp --config` with the full path of paperclip.yaml."#;

/// Writes whichever of the two files is missing.
pub fn write(folder: &Path, out: &mut Output) -> Result<Exit, Failure> {
    fs::create_dir_all(folder).map_err(Failure::io("make the folder", folder))?;
    let is_here = folder == Path::new(".");
    let (mut created, mut kept) = (Vec::new(), Vec::new());
    for (name, text) in FILES {
        let path = if is_here { name.into() } else { folder.join(name) };
        match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => created.push(path.display().to_string()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => kept.push(path.display().to_string()),
            Err(error) => return Err(Failure::io("write", &path)(error)),
        }
    }
    out.result(&json!({"created": created, "kept": kept}), |out| {
        created.iter().for_each(|path| writeln!(out, "{GREEN}Created{GREEN:#} {}", Line(path)));
        kept.iter()
            .for_each(|path| writeln!(out, "{YELLOW}Kept{YELLOW:#} {}, which exists already", Line(path)));
        let place = if is_here { String::new() } else { format!(", in {}", Line(folder.display())) };
        writeln!(out, "\n{BOLD}Try next{place}:{BOLD:#}\n{NEXT_STEPS}");
    });
    Ok(Exit::Done)
}
