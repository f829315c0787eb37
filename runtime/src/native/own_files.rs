//! What a program is made of: its file, its interpreter, and the packages that were installed with them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::files::resolve::MOST_LINKS;

const INTERPRETERS: &[&str] = &["bash", "bun", "dash", "deno", "node", "perl", "php", "python", "ruby", "sh"];
/// Each puts scripts on the PATH that choose among the interpreters in its folder.
const VERSION_MANAGERS: &[&str] = &[".asdf", ".nodenv", ".pyenv", ".rbenv"];
/// The kernel reads no more of a script's first line.
const LONGEST_SHEBANG: u64 = 256;

/// The argument that is the script, if the program is an interpreter and is given one first.
pub(super) fn script<'a>(program: &Path, arguments: &'a [String]) -> Option<&'a Path> {
    let first =
        arguments.iter().find(|argument| !argument.starts_with('-')).filter(|_| is_interpreter(program))?;
    Some(Path::new(first)).filter(|_| !first.contains(['{', ' ', '\n']))
}

/// The program that a script's first line names. One that `env` is to find is given by its name alone.
pub(super) fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(LONGEST_SHEBANG).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let first = words.next()?;
    Some(if first.ends_with("/env") { words.find(|word| !word.starts_with('-'))? } else { first }.into())
}

/// The file, and each link on the way to it.
pub(super) fn with_links(file: &Path) -> impl Iterator<Item = PathBuf> {
    let in_real_folder = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let next = move |link: &PathBuf| in_real_folder(&link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(in_real_folder(file), next).take(MOST_LINKS).chain([file.to_owned()])
}

/// The virtual environment, `node_modules`, interpreter's library or version manager that a file belongs to.
pub(super) fn packages(file: &Path) -> Vec<PathBuf> {
    let prefix = file.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    let within = |prefix: &Path, names: &[&str]| names.iter().map(|name| prefix.join(name)).collect();
    let is_manager = |root: &&Path| VERSION_MANAGERS.iter().any(|name| root.ends_with(name));
    if let Some(root) =
        file.parent().filter(|it| it.ends_with("shims")).and_then(Path::parent).filter(is_manager)
    {
        return vec![root.into()];
    }
    match (prefix, file.ancestors().filter(|above| above.ends_with("node_modules")).last()) {
        (_, Some(modules)) => vec![modules.into()],
        (Some(prefix), _) if prefix.join("pyvenv.cfg").is_file() => {
            within(prefix, &["bin", "lib", "lib64", "pyvenv.cfg"])
        }
        (Some(prefix), _) if is_interpreter(file) => within(prefix, &["lib", "lib64"]),
        _ => Vec::new(),
    }
}

fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    INTERPRETERS.contains(&name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'))
}
