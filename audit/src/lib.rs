//! Paperclip's signed, append-only log.
