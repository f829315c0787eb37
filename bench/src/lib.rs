//! Paperclip's benchmark.
