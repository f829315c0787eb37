//! Users' files: how they are named, judged, served to a tool, staged and changed.

pub(crate) mod apply;
pub(crate) mod broker;
pub(crate) mod changes;
pub(crate) mod diff;
pub(crate) mod disk;
pub(crate) mod hard_links;
pub(crate) mod held;
pub(crate) mod journal;
pub(crate) mod layer;
pub(crate) mod names;
pub(crate) mod protected;
pub(crate) mod resolve;
pub(crate) mod reversal;
pub(crate) mod review;
pub(crate) mod scope;
pub(crate) mod staging;
pub(crate) mod steps;
pub(crate) mod touched;
pub(crate) mod tree;
