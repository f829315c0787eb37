//! Paperclip's policy language.
