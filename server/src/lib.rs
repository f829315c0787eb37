//! Paperclip's doors for other programs. Each goes through the whole gate of [`paperclip_runtime`].

pub mod explain;
pub mod http;
pub mod local;
pub mod mcp;
pub mod reading;
pub mod visible;
