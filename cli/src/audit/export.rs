//! `paperclip audit export`: a row for each record, for other programs. `docs/audit-export.md` describes them.

mod ocsf;
mod spreadsheet;

use std::ops::ControlFlow;

use clap::{Args, ValueEnum};

use self::spreadsheet::Sheet;
use super::filter::Filter;
use super::reader::{Reader, check_filter};
use super::source::SourceArgs;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::progress::Progress;
use crate::project::Project;

#[derive(Args)]
pub struct Export {
    /// The form of each row
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The record as JSON, with the stored line that its leaf hash is of
    Jsonl,
    /// For a spreadsheet, in which every cell stays text
    Csv,
    /// An event of the Open Cybersecurity Schema Framework, as JSON
    Ocsf,
}

impl Export {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        check_filter(&self.filter)?;
        let (source, progress) = (self.source.open(project)?, Progress::new("Exporting"));
        let (reader, keyring) = (Reader::new(&source, &self.filter, 0, &progress)?, source.keyring());
        let mut sheet = Sheet::default();
        reader.read_all(&progress, &mut |picked| {
            progress.give_way();
            for record in picked.new_records() {
                match self.format {
                    Format::Jsonl => {
                        let mut row = keyring.json(record);
                        row.insert("line".into(), String::from_utf8_lossy(record.line()).into());
                        out.json(&row);
                    }
                    Format::Csv => sheet.row(picked.story, record, keyring, out),
                    Format::Ocsf => out.json(&ocsf::event(picked.story, record, keyring)),
                }
            }
            if out.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        progress.end();
        if self.format == Format::Csv {
            sheet.header_once(out);
        }
        Ok(source.finish())
    }
}
