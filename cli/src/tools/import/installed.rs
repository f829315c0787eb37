//! Finds where a server's code is. `npx` and `uvx` install as they start, which confined code cannot do.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Places;
use crate::visible::Line;

/// In the home folder. Where the operator is told to install packages of npm's.
const NPM_PREFIX: &str = ".local/share/mcp-servers";
/// In the home folder. Each has an environment for each package.
const PYTHON_TOOLS: [&str; 3] = [".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs"];

/// A command, and the folders that hold its code.
type Resolved = (Vec<String>, Vec<String>);

/// What a runner is asked to run.
struct Wanted<'a> {
    /// With any version, as in `name@1.2.3` or `name==1.2.3`.
    package: &'a str,
    /// If it is not the package's own.
    program: Option<&'a str>,
    arguments: &'a [String],
}

/// An error says what the operator must do.
pub(super) fn resolve(words: Vec<String>, places: &Places) -> Result<Resolved, String> {
    let runner = words.first().and_then(|it| Path::new(it).file_name()?.to_str()).unwrap_or_default();
    let rest = |skipped| words.get(skipped..).unwrap_or_default();
    let second = words.get(1).map(String::as_str).unwrap_or_default();
    let (words, code) = match (runner, second) {
        // How a file that is shared with Windows starts `npx`.
        ("cmd" | "cmd.exe", "/c") if words.len() > 2 => return resolve(rest(2).to_vec(), places),
        ("npx" | "bunx" | "pnpx", _) => from_npm(&Wanted::parse(rest(1))?, places)?,
        ("pnpm" | "yarn", "dlx") => from_npm(&Wanted::parse(rest(2))?, places)?,
        ("uvx", _) => from_pypi(&Wanted::parse(rest(1))?, places)?,
        ("pipx", "run") => from_pypi(&Wanted::parse(rest(2))?, places)?,
        ("uv", _) => return Err("`uv` cannot install in the sandbox; run `uv sync` in the server's folder, and name the program in its .venv/bin instead".into()),
        ("docker" | "podman", _) => return Err("a container's daemon is out of the sandbox's reach; install the server itself, or give its URL".into()),
        _ => {
            let code = words.iter().take(2).flat_map(|word| code_around(Path::new(word), places)).collect();
            (words, code)
        }
    };
    let mut runtime: Vec<_> = code.iter().map(|folder| portable(folder, places)).collect();
    runtime.dedup();
    Ok((words, runtime))
}

impl<'a> Wanted<'a> {
    fn parse(mut words: &'a [String]) -> Result<Self, String> {
        let mut package = None;
        loop {
            let Some((word, rest)) = words.split_first() else { return Err("it names no package".into()) };
            (package, words) = match (word.as_str(), rest) {
                ("-y" | "--yes" | "-q" | "--quiet" | "--silent" | "--", _) => (package, rest),
                ("-p" | "--package" | "--from" | "--spec", [named, rest @ ..]) if package.is_none() => {
                    (Some(named.as_str()), rest)
                }
                (option, _) if option.starts_with('-') => {
                    return Err(format!(
                        "Paperclip cannot follow `{option}`; install the package yourself, and write its entry by hand"
                    ));
                }
                (word, _) => {
                    return Ok(Self {
                        package: package.unwrap_or(word),
                        program: package.map(|_| word),
                        arguments: rest,
                    });
                }
            };
        }
    }

    /// The package's name, and its version if an exact one is asked for. Any installed one stands for a range or a tag.
    fn name_and_version(&self) -> Result<(&'a str, Option<&'a str>), String> {
        let end = self.package.char_indices().skip(1).find(|(_, it)| "@=<>~[".contains(*it));
        let (name, rest) =
            self.package.split_at_checked(end.map_or(self.package.len(), |(at, _)| at)).unwrap_or_default();
        let is_part = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        let parts: Vec<_> =
            name.strip_prefix('@').map_or(vec![name], |scoped| scoped.splitn(2, '/').collect());
        if !parts.into_iter().all(is_part) {
            return Err(
                "its package is not from a registry; install it yourself, and write its entry by hand".into(),
            );
        }
        let version = rest.rsplit_once('@').or_else(|| rest.rsplit_once("==")).map(|(_, version)| version);
        Ok((name, version.filter(|it| it.starts_with(|first: char| first.is_ascii_digit()))))
    }

    fn missing(&self, installer: &str) -> String {
        let package = shlex::try_quote(self.package).unwrap_or_default();
        format!(
            "it cannot install itself in the sandbox; run `{installer} {}`, and import it again",
            Line(package)
        )
    }
}

fn from_npm(wanted: &Wanted, places: &Places) -> Result<(Vec<String>, Vec<PathBuf>), String> {
    let (name, version) = wanted.name_and_version()?;
    if name == "mcp-remote" {
        return Err(
            "it only leads to a remote server, which Paperclip reaches itself; write `mcp: URL` by hand"
                .into(),
        );
    }
    let global = on_path("node").and_then(|node| Some(node.parent()?.parent()?.join("lib")));
    let cached =
        fs::read_dir(places.home.join(".npm/_npx")).into_iter().flatten().flatten().map(|it| it.path());
    let prefixes =
        [places.project.into(), places.home.join(NPM_PREFIX)].into_iter().chain(global).chain(cached);
    let script_in = |modules: PathBuf| {
        let about: Value =
            serde_json::from_slice(&fs::read(modules.join(name).join("package.json")).ok()?).ok()?;
        let script = match about.get("bin")? {
            Value::Object(all) if all.len() == 1 => all.values().next()?,
            Value::Object(all) => all.get(wanted.program.or(name.rsplit('/').next())?)?,
            only => only,
        };
        let script = modules.join(name).join(script.as_str()?).canonicalize().ok()?;
        let is_right = version.is_none_or(|version| about.get("version").is_some_and(|it| it == version));
        is_right.then_some((script, modules))
    };
    let (script, modules) = prefixes
        .map(|prefix| prefix.join("node_modules"))
        .find_map(script_in)
        .ok_or_else(|| wanted.missing(&format!("npm install --prefix ~/{NPM_PREFIX}")))?;
    Ok(([&["node".into(), portable(&script, places)], wanted.arguments].concat(), vec![modules]))
}

fn from_pypi(wanted: &Wanted, places: &Places) -> Result<(Vec<String>, Vec<PathBuf>), String> {
    let (name, version) = wanted.name_and_version()?;
    let normal = name.to_lowercase().replace(['_', '.'], "-");
    let has_version = |environment: &Path, version| {
        let record = format!("site-packages/{}-{version}.dist-info", normal.replace('-', "_"));
        fs::read_dir(environment.join("lib"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.path().join(&record).exists())
    };
    let tools = PYTHON_TOOLS.map(|folder| places.home.join(folder).join(&normal));
    let program = [places.project.join(".venv")]
        .into_iter()
        .chain(tools)
        .filter(|environment| version.is_none_or(|version| has_version(environment, version)))
        .map(|environment| environment.join("bin").join(wanted.program.unwrap_or(name)))
        .find(|program| program.is_file())
        .ok_or_else(|| wanted.missing("uv tool install"))?;
    Ok((
        [&[portable(&program, places)], wanted.arguments].concat(),
        Vec::from_iter(code_around(&program, places)),
    ))
}

/// The Python environment, the `node_modules` or the npm package that a program or a script belongs to.
fn code_around(file: &Path, places: &Places) -> Option<PathBuf> {
    let is_narrow =
        |folder: &&Path| !places.workspace.starts_with(folder) && !places.home.starts_with(folder);
    let folders =
        || file.ancestors().skip(1).filter(is_narrow).filter(|_| file.is_absolute() && file.is_file());
    let is_script =
        file.extension().is_some_and(|it| ["js", "mjs", "cjs", "ts"].iter().any(|known| it == *known));
    let environment = folders().find(|folder| folder.join("pyvenv.cfg").exists());
    let modules = folders().filter(|folder| folder.ends_with("node_modules")).last();
    let package = folders().find(|folder| is_script && folder.join("package.json").exists());
    environment.or(modules).or(package).map(Into::into)
}

fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .find_map(|folder| folder.join(program).canonicalize().ok())
}

/// From the project's folder or the home folder where it can be, so that the entry works for others too.
fn portable(path: &Path, places: &Places) -> String {
    let bases =
        [(".", places.project), ("~", &places.home)].into_iter().filter(|(_, base)| base.parent().is_some());
    let short =
        { bases }.find_map(|(start, base)| Some(Path::new(start).join(path.strip_prefix(base).ok()?)));
    short.as_deref().unwrap_or(path).to_string_lossy().into_owned()
}
