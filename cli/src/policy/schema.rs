//! `paperclip policy schema`.

use clap::ValueEnum;
use paperclip_guardrails::policy_schema;
use paperclip_runtime::config_schema;
use serde_json::Value;

use super::test::test_schema;
use crate::exit::Exit;
use crate::output::Output;

/// A kind of file that people edit.
#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    /// A policy
    Policy,
    /// paperclip.yaml
    Config,
    /// A policy's tests
    Test,
}

impl FileKind {
    /// Its JSON Schema.
    pub fn schema(self) -> Value {
        match self {
            Self::Policy => policy_schema(),
            Self::Config => config_schema(),
            Self::Test => test_schema(),
        }
    }

    /// Prints that.
    pub fn print_schema(self, out: &mut Output) -> Exit {
        let schema = self.schema();
        out.result(&schema, |out| writeln!(out, "{schema:#}"));
        Exit::Done
    }
}
