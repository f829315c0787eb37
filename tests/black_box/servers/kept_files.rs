//! A local server may keep a file open between calls, but never sees or writes back a stale one.

use serde_json::json;

use super::{Reach, Scripted};

#[test]
fn a_server_goes_on_while_its_open_files_are_current_and_is_replaced_once_one_is_not() {
    let server = Scripted::new(Reach::Local, json!({}));
    ["log.txt", "data.txt"].iter().for_each(|file| server.write(file, "a"));
    let mut mcp = server.mcp();
    // Each answer is the number of the process's call, and the file as it sees it.
    let mut add =
        |file, more| mcp.call("s_echo", json!({"keep_open": file, "add": more}))["content"][0]["text"].take();
    assert_eq!([add("log.txt", "b"), add("data.txt", ""), add("log.txt", "c")], ["1 ab", "2 a", "3 abc"]);
    assert_eq!(server.read("log.txt"), "abc");

    server.write("data.txt", "z");
    assert_eq!([add("data.txt", ""), add("log.txt", "d")], ["1 z", "2 abcd"]);
    server.write("log.txt", "edited ");
    assert_eq!(add("log.txt", "e"), "1 edited e");
    assert_eq!(server.read("log.txt"), "edited e");
}
