//! The rules and the calls that both engines are given.

use std::fmt;

pub const WORKSPACE: &str = "/project";
const CALLS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    TwentyTools,
    OneTool,
    /// Twenty tools, and a condition on every rule.
    Conditions,
}

pub struct Workload {
    pub tools: Vec<String>,
    pub rules: Vec<Rule>,
    pub calls: Vec<Call>,
}

/// Allows or blocks one tool's reads in one folder.
pub struct Rule {
    pub blocks: bool,
    pub tool: String,
    pub folder: String,
    /// It holds only for a `size` below this.
    pub size_below: Option<i64>,
}

pub struct Call {
    pub tool: String,
    pub path: String,
    pub size: i64,
}

impl Workload {
    /// Every fifth rule blocks a folder inside the one that the rule before it allows.
    pub fn new(shape: Shape, size: usize) -> Self {
        let tools = if shape == Shape::OneTool { 1 } else { 20 };
        let tool = |number: usize| format!("tool_{}", number % tools);
        let rule = |index: usize| {
            let blocks = index % 5 == 4;
            let area = index - (index + 1) / 5;
            Rule {
                blocks,
                tool: tool(area),
                folder: format!("area_{area}{}", if blocks { "/private" } else { "" }),
                size_below: (shape == Shape::Conditions).then_some(500 + index as i64),
            }
        };
        // A quarter come from the wrong tool, and a tenth lead outside every rule's folder.
        let call = |index: usize| {
            let Rule { tool: named, folder, .. } = rule(index * 7919 % size);
            let folder = if index % 10 == 5 { "elsewhere" } else { &folder };
            Call {
                tool: if index % 4 == 3 { tool(index) } else { named },
                path: format!("{WORKSPACE}/{folder}/src/file_{index}.txt"),
                size: index as i64 * 37 % 1000,
            }
        };
        Self {
            tools: (0..tools).map(tool).collect(),
            rules: (0..size).map(rule).collect(),
            calls: (0..CALLS).map(call).collect(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Shape::TwentyTools => "20 tools",
            Shape::OneTool => "One tool",
            Shape::Conditions => "20 tools, with `when`",
        })
    }
}
