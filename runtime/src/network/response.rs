//! Reads a response whole and decompresses it, within a bound.

use std::io::{self, BufRead, BufReader, Read};

use bytesize::ByteSize;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ureq::Body;
use ureq::http::Response;
use ureq::http::header::CONTENT_ENCODING;

use super::connections::failure;
use super::message::{Headers, HttpErrorKind, HttpResponse, HttpResult};
use super::outgoing::HOP_BY_HOP;

pub(super) fn read(
    response: Response<Body>,
    url: String,
    largest: u64,
    mut is_enough: impl FnMut(&[u8]) -> bool,
) -> HttpResult {
    let (head, body) = response.into_parts();
    let (broken, mut raw) = (|error: io::Error| failure(error.into()), BufReader::new(body.into_reader()));
    let has_body = !raw.fill_buf().map_err(broken)?.is_empty();
    let encodings = head.headers.get_all(CONTENT_ENCODING).iter();
    let encodings: Vec<_> =
        encodings.map(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase()).collect();
    let decoded: Box<dyn Read> = match encodings.join(", ").trim() {
        encoding if !has_body || matches!(encoding, "" | "identity") => Box::new(raw),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(raw)),
        "deflate" => Box::new(ZlibDecoder::new(raw)),
        _ => {
            // It is not quoted: a quotation is cut short, and an echo that was cut could not be scrubbed.
            let why = "The response has a `Content-Encoding` that was not asked for, so it is withheld.";
            return Err(HttpErrorKind::BadResponse.because(why));
        }
    };

    let (mut decoded, mut body) = (BufReader::new(decoded), Vec::new());
    loop {
        let piece = decoded.fill_buf().map_err(broken)?;
        let length = piece.len();
        if (body.len() + length) as u64 > largest {
            let why =
                format!("The response is larger than the tool's `output` limit of {}.", ByteSize(largest));
            return Err(HttpErrorKind::TooLarge.because(why));
        }
        body.extend_from_slice(piece);
        decoded.consume(length);
        if length == 0 || is_enough(&body) {
            break;
        }
    }

    let is_outdated = |name: &str| has_body && matches!(name, "content-encoding" | "content-length");
    let kept = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let kept = kept.filter(|(name, _)| !HOP_BY_HOP.contains(name) && !is_outdated(name));
    let headers: Headers = kept.map(|(name, value)| (name.to_owned(), value.to_vec().into())).collect();
    Ok(HttpResponse { status: head.status.as_u16(), url, headers, body: body.into() })
}
