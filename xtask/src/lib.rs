//! Chores of the Paperclip repository.
