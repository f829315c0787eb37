//! Amazon's binary event stream, as Bedrock's `ConverseStream` sends it.
//!
//! A frame is its length, its headers' length, a CRC of those two, the headers, the payload, and a CRC
//! of all that. Numbers are big-endian.

use crate::json::Document;
use crate::refusal::{Code, Result};
use crate::wire::{Turn, vendor_error};
use crate::{Limits, Plan};

const PRELUDE_LENGTH: usize = 12;
const CRC_LENGTH: usize = 4;

/// A frame is under 16 MiB, so its length starts with a zero, as no text does.
pub(crate) fn recognise(input: &[u8]) -> bool {
    input.first() == Some(&0)
}

pub(crate) fn read(input: &[u8], limits: Limits) -> Result<Plan> {
    let mut turn = Turn::new(limits);
    let mut rest = input;
    while !rest.trim_ascii_start().is_empty() {
        let offset = input.len() - rest.len();
        rest = read_frame(rest, &mut turn).map_err(|it| it.within(&format!("the frame at byte {offset}")))?;
    }
    turn.finish()
}

/// Returns what follows the frame.
fn read_frame<'a>(input: &'a [u8], turn: &mut Turn) -> Result<&'a [u8]> {
    let cut_off = || Code::CutOff.because("the stream stops inside it; send all of it".into());
    let damaged =
        || Code::Malformed.because("it is damaged; send UTF-8, or Bedrock's bytes unchanged".into());

    let prelude = input.get(..PRELUDE_LENGTH).ok_or_else(cut_off)?;
    let mut lengths = without_crc(prelude).ok_or_else(damaged)?;
    let length = take_number(&mut lengths, 4).ok_or_else(damaged)?;
    let (frame, rest) = input.split_at_checked(length).ok_or_else(cut_off)?;
    let (headers, payload) = without_crc(frame)
        .and_then(|frame| frame.get(PRELUDE_LENGTH..)?.split_at_checked(take_number(&mut lengths, 4)?))
        .ok_or_else(damaged)?;
    let payload = str::from_utf8(payload).map_err(|_| damaged())?.trim_ascii_end();

    let header = |name| find_header(headers, name);
    if header(":message-type").ok_or_else(damaged)? != "event" {
        return vendor_error(header(":error-message").unwrap_or(payload));
    }
    let body = Document::parse(payload, 0, turn.limits).map_err(|fault| fault.refusal(payload))?;
    let kind = header(":event-type").filter(|_| body.end() == payload.len()).ok_or_else(damaged)?;
    turn.read_bedrock(kind, body.root())?;
    Ok(rest)
}

fn without_crc(bytes: &[u8]) -> Option<&[u8]> {
    let (covered, crc) = bytes.split_last_chunk::<CRC_LENGTH>()?;
    (crc32fast::hash(covered) == u32::from_be_bytes(*crc)).then_some(covered)
}

fn find_header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a str> {
    loop {
        let name_length = take_number(&mut headers, 1)?;
        let name = headers.split_off(..name_length)?;
        let value_length = match take_number(&mut headers, 1)? {
            0 | 1 => 0,                             // true, false
            2 => 1,                                 // byte
            3 => 2,                                 // short
            4 => 4,                                 // integer
            5 | 8 => 8,                             // long, timestamp
            6 | 7 => take_number(&mut headers, 2)?, // bytes, string
            9 => 16,                                // UUID
            _ => return None,
        };
        let value = headers.split_off(..value_length)?;
        if name == wanted.as_bytes() {
            return str::from_utf8(value).ok();
        }
    }
}

fn take_number(bytes: &mut &[u8], width: usize) -> Option<usize> {
    Some(bytes.split_off(..width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}
