//! Reads a file as an MCP content block.

use base64::{Engine, engine::general_purpose::STANDARD};
use paperclip_tool::{Output, Result, files};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::path::Path;

const MEDIA_TYPES: [(&str, &str); 11] = [
    ("bmp", "image/bmp"),
    ("flac", "audio/flac"),
    ("gif", "image/gif"),
    ("jpeg", "image/jpeg"),
    ("jpg", "image/jpeg"),
    ("mp3", "audio/mpeg"),
    ("ogg", "audio/ogg"),
    ("png", "image/png"),
    ("svg", "image/svg+xml"),
    ("wav", "audio/wav"),
    ("webp", "image/webp"),
];

#[rustfmt::skip]
const ESCAPED_IN_URLS: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'[')
    .add(b'\\').add(b']').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}').add(b'~');

/// Returns an image or audio block if the file's extension names such a type, and otherwise a resource.
pub fn read_media_file(path: &str) -> Result<Output> {
    let bytes = files::read_all(path)?;
    Ok(Output::Json(content(&files::resolve(path)?, &bytes)))
}

/// Nothing here needs escaping as JSON, so the data is encoded straight into place.
fn content(absolute: &str, bytes: &[u8]) -> String {
    let extension = Path::new(absolute).extension().unwrap_or_default();
    let known = MEDIA_TYPES.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known));
    let (mut json, end) = match known {
        Some((_, mime)) => {
            let kind = if mime.starts_with("image") { "image" } else { "audio" };
            (format!(r#"{{"content":[{{"type":"{kind}","mimeType":"{mime}","data":""#), r#""}]}"#)
        }
        None => {
            let url = utf8_percent_encode(absolute, ESCAPED_IN_URLS);
            let resource = format!(r#""uri":"file://{url}","mimeType":"application/octet-stream""#);
            (format!(r#"{{"content":[{{"type":"resource","resource":{{{resource},"blob":""#), r#""}}]}"#)
        }
    };
    json.reserve_exact(bytes.len().div_ceil(3) * 4 + end.len());
    STANDARD.encode_string(bytes, &mut json);
    json + end
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn the_extension_picks_the_block() {
        let block = |path| serde_json::from_str::<Value>(&content(path, b"hi")).unwrap()["content"][0].take();
        assert_eq!(block("/a.PNG"), json!({"type": "image", "mimeType": "image/png", "data": "aGk="}));
        assert_eq!(block("/a.mp3"), json!({"type": "audio", "mimeType": "audio/mpeg", "data": "aGk="}));
        let uri = "file:///%C3%A9%20%22%5C%0A/.png";
        let resource = json!({"uri": uri, "mimeType": "application/octet-stream", "blob": "aGk="});
        assert_eq!(block("/é \"\\\n/.png"), json!({"type": "resource", "resource": resource}));
    }
}
