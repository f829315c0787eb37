//! Paperclip's MCP door.
