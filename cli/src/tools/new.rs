//! `paperclip tool new`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output};
use crate::visible::Line;

/// What stands for the tool's name in a template.
const PLACEHOLDER: &str = "TOOL_NAME";

/// Each file's path in the project, and its template. Links there lead to the one copy of the WIT and the SDK.
macro_rules! embed {
    ($($path:literal: $template:literal,)*) => {
        &[$(($path, include_str!(concat!("../../templates/", $template)))),*]
    };
}

#[derive(Args)]
pub struct New {
    /// The tool's name
    #[arg(value_parser = tool_name)]
    name: String,
    /// A new or empty folder for the project [default: NAME]
    dir: Option<PathBuf>,
    /// The language to write it in
    #[arg(long, value_name = "LANGUAGE")]
    lang: Language,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    /// Needs rustup
    Rust,
    /// Needs Python 3.9 or later
    Python,
    /// Needs Node.js 20.19 or later
    Js,
}

struct Template {
    files: &'static [(&'static str, &'static str)],
    /// The file that holds the tool's function.
    source: &'static str,
    build: &'static str,
    /// Where the build leaves the component.
    component: String,
}

impl New {
    /// Writes the project, and says how to build and use it.
    pub fn run(&self, out: &mut Output) -> Result<Exit, Failure> {
        let (name, template) = (&self.name, self.lang.template(&self.name));
        let dir = self.dir.as_deref().unwrap_or(Path::new(name));
        make_empty_folder(dir)?;
        let mut created = Vec::new();
        for (path, text) in template.files.iter().chain(WIT) {
            let path = dir.join(path);
            create(&path, &text.replace(PLACEHOLDER, name)).map_err(Failure::io("write", &path))?;
            created.push(path.display().to_string());
        }

        let [source, component] = [template.source, &template.component].map(|path| dir.join(path));
        let build = format!("(cd {} && {})", shell_word(dir), template.build);
        let add = format!("paperclip tool add {}", shell_word(&component));
        let rule = format!(r#"- {{ id: try-{name}, effect: dry-run, tools: ["{name}"], write: ["**"] }}"#);
        out.result(&json!({"created": created, "build": build, "add": add, "rule": rule}), |out| {
            writeln!(out, "{GREEN}Created{GREEN:#} the tool {name}, in {}", Line(source.display()));
            writeln!(out, "\n{BOLD}Build it and add it:{BOLD:#}\n  {}\n  {}", Line(&build), Line(&add));
            writeln!(out, "\n{BOLD}Then give it a rule in the policy, such as:{BOLD:#}\n  {rule}");
        });
        Ok(Exit::Done)
    }
}

const WIT: &[(&str, &str)] = embed! { "paperclip/wit/tool.wit": "tool.wit", };

impl Language {
    fn template(self, name: &str) -> Template {
        match self {
            Self::Rust => Template {
                files: embed! {
                    "src/lib.rs": "rust/lib.rs",
                    "Cargo.toml": "rust/package.toml",
                    "rust-toolchain.toml": "rust/toolchain.toml",
                    ".cargo/config.toml": "rust/config.toml",
                    ".gitignore": "rust/ignore",
                    "paperclip/Cargo.toml": "sdk/package.toml",
                    "paperclip/src/lib.rs": "sdk/src/lib.rs",
                    "paperclip/src/files.rs": "sdk/src/files.rs",
                    "paperclip/src/glob.rs": "sdk/src/glob.rs",
                    "paperclip/src/glob/braces.rs": "sdk/src/glob/braces.rs",
                    "paperclip/src/glob/name.rs": "sdk/src/glob/name.rs",
                    "paperclip/src/http.rs": "sdk/src/http.rs",
                    "paperclip/src/manifest.rs": "sdk/src/manifest.rs",
                    "paperclip/src/paths.rs": "sdk/src/paths.rs",
                    "paperclip/src/typed.rs": "sdk/src/typed.rs",
                    "paperclip/src/walk.rs": "sdk/src/walk.rs",
                    "paperclip/macros/Cargo.toml": "sdk/macros.toml",
                    "paperclip/macros/src/lib.rs": "sdk/macros.rs",
                },
                source: "src/lib.rs",
                build: "cargo build --release",
                component: format!("target/wasm32-wasip2/release/{}.wasm", name.replace('-', "_")),
            },
            Self::Python => Template {
                files: embed! {
                    "tool.py": "python/tool.py",
                    "build.py": "python/build.py",
                    "requirements.txt": "python/requirements.txt",
                    ".gitignore": "python/ignore",
                    "paperclip/paperclip_component.py": "python/paperclip_component.py",
                    "paperclip/paperclip_tool.py": "python/paperclip_tool.py",
                },
                source: "tool.py",
                build: "python3 build.py",
                component: format!("{name}.wasm"),
            },
            Self::Js => Template {
                files: embed! {
                    "tool.js": "js/tool.js",
                    "package.json": "js/package.json",
                    ".gitignore": "js/ignore",
                    "paperclip/bundle.js": "js/paperclip/bundle.js",
                    "paperclip/component.js": "js/paperclip/component.js",
                    "paperclip/files.js": "js/paperclip/files.js",
                },
                source: "tool.js",
                build: "npm run build",
                component: format!("{name}.wasm"),
            },
        }
    }
}

/// Narrower than a manifest's names, since it names a crate too.
fn tool_name(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    if name.len() <= 64 && name.starts_with(char::is_lowercase) && name.bytes().all(is_allowed) {
        return Ok(name.into());
    }
    Err("a name starts with a letter, and is up to 64 small letters, digits, `_` and `-`")
}

/// An empty folder holds nothing to overwrite, and no link to write through.
fn make_empty_folder(dir: &Path) -> Result<(), Failure> {
    fs::create_dir_all(dir).map_err(Failure::io("make the folder", dir))?;
    if fs::read_dir(dir).map_err(Failure::io("read", dir))?.next().is_some() {
        return Err(Failure::Usage(format!("{} is not empty; name a new folder", Line(dir.display()))));
    }
    Ok(())
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// Quoting fails only for a zero byte, which no path has.
fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    let dot = if path.starts_with('-') { "./" } else { "" };
    format!("{dot}{}", shlex::try_quote(&path).unwrap_or_default())
}
