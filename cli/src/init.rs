//! `paperclip init`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use paperclip_runtime::{CONFIG_FILE, Config, INIT_POLICY};
use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::output::{BOLD, GREEN, Output, YELLOW};
use crate::policy::FileKind;
use crate::visible::Line;

const POLICY_FILE: &str = "policy.yaml";
const SCHEMA_FOLDER: &str = ".paperclip";

const NEXT_STEPS: &str = r#"  paperclip doctor
  echo '{"tool": "list_directory", "args": {"path": "."}}' | paperclip run
  paperclip audit log

Edit policy.yaml to say what an agent may do, and check it with `paperclip policy lint`. To give an
editor these tools, have it run `paperclip mcp --config` with the full path of paperclip.yaml."#;

#[derive(Args)]
pub struct Init {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Start from a ready-made policy, with its tests
    #[arg(long, value_name = "NAME")]
    policy: Option<ReadyMade>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReadyMade {
    /// Reads and searches, and changes nothing
    ReadOnly,
    /// Edits source, and asks before changing the build
    CodingAgent,
    /// Reads data with personal details hidden, and writes results
    DataAnalysis,
    /// Asks before every change
    Strict,
}

impl Init {
    /// Writes whichever of the project's files is missing, and the schemas afresh.
    pub fn run(&self, out: &mut Output) -> Result<Exit, Failure> {
        let (policy, tests) = self.policy.map(ReadyMade::policy_and_tests).unzip();
        let policy = with_schema(FileKind::Policy, policy.unwrap_or(INIT_POLICY));
        self.refuse_another_policy(&policy)?;
        self.refuse_an_unused_policy()?;
        let config = with_schema(FileKind::Config, include_str!("init.yaml"));
        let tests = tests.map(|tests| ("policy.test.yaml", with_schema(FileKind::Test, tests)));

        fs::create_dir_all(&self.dir).map_err(Failure::io("make the folder", &self.dir))?;
        let schemas = self.write_schemas()?;
        let (mut created, mut kept) = (Vec::new(), Vec::new());
        for (name, text) in [(CONFIG_FILE, config), (POLICY_FILE, policy)].into_iter().chain(tests) {
            let path = self.path(name);
            match create(&path, &text) {
                Ok(()) => created.push(path.display().to_string()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    kept.push(path.display().to_string())
                }
                Err(error) => return Err(Failure::io("write", &path)(error)),
            }
        }
        out.result(&json!({"created": created, "kept": kept, "schemas": schemas}), |out| {
            created.iter().for_each(|path| writeln!(out, "{GREEN}Created{GREEN:#} {}", Line(path)));
            kept.iter().for_each(|path| {
                writeln!(out, "{YELLOW}Kept{YELLOW:#} {}, which exists already", Line(path))
            });
            writeln!(out, "{GREEN}Wrote{GREEN:#} the schemas for editors in {}", Line(&schemas));
            let place =
                if self.is_here() { String::new() } else { format!(", in {}", Line(self.dir.display())) };
            let test = if self.policy.is_some() { "  paperclip policy test\n" } else { "" };
            writeln!(out, "\n{BOLD}Try next{place}:{BOLD:#}\n{test}{NEXT_STEPS}");
        });
        Ok(Exit::Done)
    }

    /// Someone who asks for `strict` must not be left under another policy by a command that succeeds.
    fn refuse_another_policy(&self, wanted: &str) -> Result<(), Failure> {
        let path = self.path(POLICY_FILE);
        let is_wanted =
            || paperclip_runtime::read_source(&path, "read").is_ok_and(|found| found.text == wanted);
        if self.policy.is_none() || path.symlink_metadata().is_err() || is_wanted() {
            return Ok(());
        }
        Err(Failure::Usage(format!(
            "{} holds another policy; move it and its tests away first",
            path.display()
        )))
    }

    /// The same holds if a configuration that is kept would never load the policy.
    fn refuse_an_unused_policy(&self) -> Result<(), Failure> {
        let config = self.path(CONFIG_FILE);
        if self.policy.is_none() || config.symlink_metadata().is_err() {
            return Ok(());
        }
        let is_dir =
            |path: &Path| Path::new(".").join(path).canonicalize().ok() == self.dir.canonicalize().ok();
        let loads_it = |path: &PathBuf| {
            is_dir(path) || (path.ends_with(POLICY_FILE) && path.parent().is_some_and(is_dir))
        };
        if Config::load(&config)?.policy_paths().iter().any(loads_it) {
            return Ok(());
        }
        Err(Failure::Usage(format!(
            "{} names another policy, so this one would have no effect; set `policy: {POLICY_FILE}` there first",
            config.display()
        )))
    }

    /// A cloned repository may have links in their place, which must not be written through.
    fn write_schemas(&self) -> Result<String, Failure> {
        let folder = self.path(SCHEMA_FOLDER);
        if folder.is_symlink() {
            return Err(Failure::Usage(format!("{} is a link; remove it", folder.display())));
        }
        fs::create_dir_all(&folder).map_err(Failure::io("make the folder", &folder))?;
        for kind in FileKind::value_variants() {
            let path = self.path(&schema_file(*kind));
            // If it is still there, creating it fails and says so.
            let _ = fs::remove_file(&path);
            create(&path, &format!("{:#}\n", kind.schema())).map_err(Failure::io("write", &path))?;
        }
        Ok(folder.display().to_string())
    }

    fn path(&self, name: &str) -> PathBuf {
        if self.is_here() { name.into() } else { self.dir.join(name) }
    }

    fn is_here(&self) -> bool {
        self.dir == Path::new(".")
    }
}

impl ReadyMade {
    fn policy_and_tests(self) -> (&'static str, &'static str) {
        // `policies` is a link inside this crate, so that cargo packages the files.
        macro_rules! embed {
            ($name:literal) => {
                (
                    include_str!(concat!("../policies/", $name, ".yaml")),
                    include_str!(concat!("../policies/", $name, ".test.yaml")),
                )
            };
        }
        match self {
            Self::ReadOnly => embed!("read-only"),
            Self::CodingAgent => embed!("coding-agent"),
            Self::DataAnalysis => embed!("data-analysis"),
            Self::Strict => embed!("strict"),
        }
    }
}

/// The first line tells an editor which schema to check the file against.
fn with_schema(kind: FileKind, text: &str) -> String {
    format!("# yaml-language-server: $schema={}\n{text}", schema_file(kind))
}

fn schema_file(kind: FileKind) -> String {
    let name = kind.to_possible_value().unwrap_or_default();
    format!("{SCHEMA_FOLDER}/{}.schema.json", name.get_name())
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    File::create_new(path)?.write_all(text.as_bytes())
}
