//! The tools that walk a folder and all beneath it.

use paperclip_tool::files::{self, Kind};
use paperclip_tool::glob::{Glob, Globs};
use paperclip_tool::walk::{Found, skip_unreadable, walk};
use paperclip_tool::{Error, Result};
use serde::Deserialize;

/// The arguments of `search_files`, and of `directory_tree`, which has no pattern.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WalkArgs {
    path: String,
    #[serde(default)]
    pattern: String,
    exclude_patterns: Vec<String>,
}

/// The absolute path of everything that matches.
pub fn search_files(WalkArgs { path, pattern, exclude_patterns }: WalkArgs) -> Result<String> {
    let (wanted, excluded) = (Glob::new(&pattern)?, Globs::new(&exclude_patterns)?);
    let root = files::resolve(&path)?;
    let mut paths = Vec::new();
    for found in walk(&path, |relative| excluded.matches(relative))? {
        let Found { relative, kind, .. } = found?;
        let leads_somewhere = || skip_unreadable(files::stat(&files::join(&path, &relative)));
        if wanted.matches(&relative) && (kind != Kind::Link || leads_somewhere()?.is_some()) {
            paths.push(files::join(&root, &relative));
        }
    }
    Ok(if paths.is_empty() { "No matches found".into() } else { paths.join("\n") })
}

/// The whole tree, as indented JSON.
pub fn directory_tree(WalkArgs { path, mut exclude_patterns, .. }: WalkArgs) -> Result<String> {
    // A pattern without a star applies at every depth.
    let plain = exclude_patterns.iter().filter(|pattern| !pattern.contains('*'));
    let at_any_depth: Vec<_> =
        plain.flat_map(|name| [format!("**/{name}"), format!("**/{name}/**")]).collect();
    exclude_patterns.extend(at_any_depth);
    let excluded = Globs::new(&exclude_patterns)?;
    let found = walk(&path, |relative| excluded.matches(relative))?.map(|found| found.map_err(Error::from));
    Ok(tree(&found.collect::<Result<Vec<_>>>()?))
}

/// Lays out a walk. The depth of the next entry says whether a folder opens and how many close.
fn tree(entries: &[Found]) -> String {
    let indent = |depth: usize| " ".repeat(4 * depth + 2);
    let mut json = String::from("[");
    for (index, Found { name, kind, depth, .. }) in entries.iter().enumerate() {
        let next = entries.get(index + 1).map(|next| next.depth);
        let (margin, name) = (indent(*depth), serde_json::to_string(name).unwrap_or_default());
        json += &format!("\n{margin}{{\n{margin}  \"name\": {name},\n{margin}  \"type\": ");
        if *kind == Kind::Folder {
            json += &format!("\"directory\",\n{margin}  \"children\": [");
            if next > Some(*depth) {
                continue;
            }
            json += "]";
        } else {
            json += "\"file\"";
        }
        json += &format!("\n{margin}}}");
        for margin in (next.unwrap_or(0)..*depth).rev().map(indent) {
            json += &format!("\n{margin}  ]\n{margin}}}");
        }
        json += if next.is_some() { "," } else { "\n" };
    }
    json + "]"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Serialize)]
    struct Node {
        name: &'static str,
        r#type: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        children: Option<Vec<Node>>,
    }

    fn flatten(nodes: &[Node], depth: usize, entries: &mut Vec<Found>) {
        for Node { name, children, .. } in nodes {
            let kind = if children.is_some() { Kind::Folder } else { Kind::File };
            entries.push(Found { relative: String::new(), name: (*name).into(), kind, depth });
            flatten(children.as_deref().unwrap_or_default(), depth + 1, entries);
        }
    }

    #[test]
    fn trees_are_laid_out_as_a_json_printer_would() {
        let file = |name| Node { name, r#type: "file", children: None };
        let folder = |name, children| Node { name, r#type: "directory", children: Some(children) };
        let deep = || folder("a", vec![folder("empty", vec![]), folder("b", vec![file("\"quoted\"\n")])]);
        for nodes in [vec![], vec![file("a")], vec![deep()], vec![file("a"), deep(), file("z")]] {
            let mut entries = Vec::new();
            flatten(&nodes, 0, &mut entries);
            assert_eq!(tree(&entries), serde_json::to_string_pretty(&nodes).unwrap());
        }
    }
}
