//! Black-box tests of Paperclip.
