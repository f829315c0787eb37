//! A native command, as a tool.

use super::schema::Author;
use super::{Code, Manifest, Tool};
use crate::config::ToolSetting;
use crate::digest;
use crate::limits::Limits;
use crate::native::{Launch, Template};

pub(crate) struct CommandTool {
    pub(crate) launch: Launch,
    pub(crate) template: Template,
    pub(crate) limits: Limits,
    /// Of its launch. The program is whichever is there when it is called.
    pub(crate) digest: String,
}

pub(super) fn tool(launch: &Launch, setting: &ToolSetting) -> Result<Tool, String> {
    let template = Template::parse(&launch.arguments);
    let description = format!("Runs the command `{}`.", setting.name);
    let manifest = Manifest::new(setting.name.clone(), description, template.schema(setting.paths.as_ref()));
    let digest = digest::sha256(&serde_json::to_vec(launch).map_err(|why| why.to_string())?);
    template.check(setting.input_schema.as_ref().unwrap_or(&manifest.input_schema))?;
    let command = CommandTool { launch: launch.clone(), template, limits: setting.limits, digest };
    let mut tool = Tool::new(manifest, Code::Command(command), Author::Stranger);
    tool.apply(setting);
    Ok(tool)
}
