//! Staged changes that wait for an approval, outside the process that staged them.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::changes::{Changes, Listed};
use super::disk::Stamp;
use super::layer::{Layer, Node, Staged};
use super::scope::Project;
use super::staging::Staging;
use super::tree::Tree;
use crate::error::{Problem, quoted};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HeldChanges {
    layer: Layer,
    /// A name inside a folder need not be UTF-8.
    expected: Vec<(OsString, Option<Stamp>)>,
    /// Of the changes as they were listed for the approver.
    digest: String,
}

impl HeldChanges {
    pub(crate) fn of(changes: &Changes) -> Self {
        let expected = changes.expected.iter().map(|(path, state)| (path.into(), *state)).collect();
        Self { layer: changes.layer.clone(), expected, digest: digest(&changes.listed) }
    }

    /// Stages the changes again and has `review` judge them, unless a target is no longer as it was.
    pub(crate) fn resume(
        self,
        project: &Project,
        review: impl FnOnce(Staging) -> Result<Changes, Problem>,
    ) -> Result<Changes, Problem> {
        let expected: Vec<_> =
            self.expected.into_iter().map(|(path, it)| (PathBuf::from(path), it)).collect();
        // Whether a folder that has appeared is a conflict is for the apply to say.
        let is_new_folder =
            |path: &PathBuf| matches!(self.layer.0.get(path), Some(Node::New(Staged::Folder(_))));
        let has_changed = |(path, state): &&(PathBuf, Option<Stamp>)| {
            project.disk.stamp(path).ok() != Some(*state) && !(state.is_none() && is_new_folder(path))
        };
        if let Some((path, _)) = expected.iter().find(has_changed) {
            // The planner will hear of this, and must not learn a name inside a folder.
            let top = path.ancestors().find(|above| self.layer.0.contains_key(*above)).unwrap_or(path);
            return Err(changed_since(&quoted(&project.names.display(top))));
        }
        let first_seen = expected.iter().cloned().collect();
        let staging =
            Staging { layer: self.layer, first_seen, ..Staging::new(Tree::new(&project.disk, None)) };
        let mut changes = review(staging)?;
        if digest(&changes.listed) != self.digest {
            return Err(changed_since("a file"));
        }
        changes.expected.extend(expected);
        Ok(changes)
    }
}

pub(crate) fn changed_since(what: &str) -> Problem {
    let remedy = "Look at it again, and make a new call if the change is still right.";
    Problem::new("conflict", format!("Someone changed {what} while the call waited for approval. {remedy}"))
}

fn digest(listed: &[Listed]) -> String {
    let parts = listed.iter().flat_map(|Listed { change, before, after, .. }| {
        [
            Some(change.op.as_str()),
            Some(&change.path),
            change.to.as_deref(),
            before.as_deref(),
            after.as_deref(),
        ]
    });
    crate::digest::sha256_of_all(parts.map(|part| part.unwrap_or_default().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::layer::Permissions;

    /// The encoding has no names, so a new order of fields or variants needs a new version of the store.
    #[test]
    fn version_1_is_encoded_as_it_always_was() {
        let kept = Some(Permissions { mode: 1, user: 2, group: 3 });
        let nodes = [
            Node::New(Staged::file(b"x".into(), kept)),
            Node::New(Staged::Folder(None)),
            Node::Moved("a".into()),
            Node::Gone,
        ];
        let layer = Layer(["a", "b", "c", "d"].map(PathBuf::from).into_iter().zip(nodes).collect());
        let stamp = serde_json::from_str(r#"{"inode": 1, "size": 2, "modified": [3, 4], "changed": [5, 6]}"#);
        let held = HeldChanges { layer, expected: vec![("a".into(), stamp.unwrap())], digest: "d".into() };
        assert_eq!(
            hex::encode(postcard::to_stdvec(&held).unwrap()),
            "040161000001780101020301620001000163010161016402010001610101020608\
             0a0c0164"
        );
    }
}
