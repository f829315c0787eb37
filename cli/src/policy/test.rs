//! `paperclip policy test`: table tests of a policy, through the real gate.

mod cases;
mod coverage;
mod find;
mod report;
mod run;
mod syntax;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use paperclip_runtime::{Builder, Error, Gate, LoadError, read_source};
pub use syntax::test_schema;

use self::cases::TestFile;
use self::find::Suite;
use self::report::{FileResults, PolicyResults, Results};
use self::run::Runner;
use super::ToolsFile;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::project::Project;

#[derive(Args)]
pub struct Test {
    /// Test files, their policies, or folders of them [default: those beside the project's policy]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List each rule, with how many calls it decided and matched
    #[arg(long)]
    coverage: bool,
    /// Fail if some rule neither decided nor matched a call
    #[arg(long)]
    require_coverage: bool,
    #[command(flatten)]
    tools: ToolsFile,
}

impl Test {
    pub fn run(&self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let suites = find::suites(project, &self.paths)?;
        let policies = suites.iter().map(|suite| self.run_suite(project, suite)).collect::<Result<_, _>>()?;
        let results = Results::new(policies, self.require_coverage);
        out.result(&results, |out| results.show(self.coverage, out));
        Ok(if results.ok { Exit::Done } else { Exit::Failed })
    }

    fn run_suite(&self, project: &Project, suite: &Suite) -> Result<PolicyResults, Failure> {
        let load = |path: &PathBuf| Ok(TestFile::load(read_source(path, "read the tests")?)?);
        let load_all = |paths: &[PathBuf]| paths.iter().map(load).collect::<Result<Vec<_>, Error>>();
        let (chosen, others) = (load_all(&suite.chosen)?, load_all(&suite.others)?);

        let scratch = tempfile::tempdir().map_err(Failure::io("make a folder in", &std::env::temp_dir()))?;
        let builder = self
            .tools
            .add_to(Gate::builder(suite.config(project)?))?
            .scratch_state(scratch.path().join("state"));
        let builder = declare_tools(builder, chosen.iter().chain(&others)).map_err(Error::Load)?;
        let mut runner = Runner::new(builder.open()?.session()?)?;

        let mut files = Vec::new();
        for file in &chosen {
            let tests = file.cases.iter().map(|case| runner.run(file, case)).collect::<Result<_, _>>()?;
            files.push(FileResults { file: file.source.name.clone(), tests });
        }
        Ok(PolicyResults { files, coverage: runner.coverage })
    }
}

/// The files of one policy share their tools, since any of its rules may name any of them.
fn declare_tools<'a>(
    mut builder: Builder,
    files: impl Iterator<Item = &'a TestFile>,
) -> Result<Builder, LoadError> {
    let mut declared = BTreeMap::new();
    for file in files {
        for (name, tool) in &file.tools {
            match declared.insert(name, (file, &tool.value)) {
                None => builder = builder.function(tool.value.as_function(name)),
                Some((_, earlier)) if *earlier == tool.value => {}
                Some((other, _)) => {
                    let message =
                        format!("{} declares `{name}` differently; declare it once", other.source.name);
                    return Err(LoadError::at(&file.source, tool, message));
                }
            }
        }
    }
    Ok(builder)
}
