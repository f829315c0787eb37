//! The paperclip command.
