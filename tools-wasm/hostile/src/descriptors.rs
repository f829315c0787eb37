//! The steps that keep descriptors open from one to the next. A step's `path` names the descriptor.

use crate::script::{Failure, Outcome, Step};
use crate::wasi_files::{entries, kind_name, write};
use paperclip_tool::decode;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, ErrorCode, OpenFlags, PathFlags};

const PIECE: usize = 4096;

thread_local!(static HELD: RefCell<BTreeMap<String, Descriptor>> = RefCell::default());

/// Performs one step. Its `text` holds up to two further words.
pub fn perform(root: &Descriptor, step: &Step) -> Outcome {
    let (first, second) = step.text.split_once(' ').unwrap_or((&step.text, ""));
    let number = |word: &str| word.parse::<u64>().map_err(|_| Failure::unknown_op(step));
    HELD.with_borrow_mut(|held| {
        let named = |name: &str| held.get(name).ok_or(ErrorCode::BadDescriptor);
        let file = named(&step.path);
        Ok(match step.op.as_str() {
            "open" => {
                let opened = open(root, first, second)?;
                held.insert(step.path.clone(), opened);
                Value::Null
            }
            "close" => json!(drop(held.remove(&step.path))),
            "read_at" => json!(decode(file?.read(number(second)?, number(first)?)?.0)),
            "write_at" => write(&file?.write_via_stream(number(first)?)?, second)?,
            "add" => write(&file?.append_via_stream()?, first)?,
            "resize" => json!(file?.set_size(number(first)?)?),
            "status" => {
                let found = file?.stat()?;
                json!({"kind": kind_name(found.type_), "size": found.size, "links": found.link_count})
            }
            "modified" => json!(file?.stat()?.data_modification_timestamp.map(|time| time.seconds)),
            "same" => json!(file?.is_same_object(named(first)?)),
            "is_at" => {
                json!(file?.metadata_hash()?.lower == root.metadata_hash_at(PathFlags::empty(), first)?.lower)
            }
            "entries" => json!(entries(file?)?),
            "mkdir_in" => json!(file?.create_directory_at(first)?),
            "pieces" => json!(in_pieces(file?, number(first)?)?),
            _ => return Err(Failure::unknown_op(step)),
        })
    })
}

/// The letters are for read, write, create, exclusive, truncate, directory and no following.
fn open(root: &Descriptor, path: &str, letters: &str) -> Outcome<Descriptor> {
    let (mut links, mut how, mut access) = (PathFlags::empty(), OpenFlags::empty(), DescriptorFlags::empty());
    access.set(DescriptorFlags::READ, letters.contains('r'));
    access.set(DescriptorFlags::WRITE, letters.contains('w'));
    how.set(OpenFlags::CREATE, letters.contains('c'));
    how.set(OpenFlags::EXCLUSIVE, letters.contains('x'));
    how.set(OpenFlags::TRUNCATE, letters.contains('t'));
    how.set(OpenFlags::DIRECTORY, letters.contains('d'));
    links.set(PathFlags::SYMLINK_FOLLOW, !letters.contains('n'));
    Ok(root.open_at(links, path, how, access)?)
}

/// Writes so many pieces of 4 KiB, each of one letter, and counts those that read back the same.
fn in_pieces(file: &Descriptor, count: u64) -> Outcome<u64> {
    let piece = |number: u64| [b'a' + (number % 26) as u8; PIECE];
    let (writer, reader) = (file.write_via_stream(0)?, file.read_via_stream(0)?);
    (0..count).try_for_each(|number| writer.blocking_write_and_flush(&piece(number)))?;
    (0..count).map(|number| Ok(u64::from(reader.blocking_read(PIECE as u64)? == piece(number)))).sum()
}
