//! Sends the latest checkpoint to places that the key's holder cannot rewrite.

mod witness;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use jiff::Timestamp;
use paperclip_audit::{Checkpoint, Entry, Event, Log, latest_checkpoint};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::witness::Witness;
use super::schedule::Schedule;
use super::{OPERATOR_SESSION, State};
use crate::digest;
use crate::error::Error;
use crate::program::Program;

#[derive(Clone, Debug)]
pub(crate) struct Publishing {
    pub(crate) every: Duration,
    pub(crate) to: Vec<Destination>,
}

#[derive(Clone, Debug)]
pub(crate) enum Destination {
    File { path: PathBuf, timeout: Duration },
    Command(Program),
    Witness(Witness),
}

/// One round of publishing.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// What was sent, with the cosignatures that it gained.
    pub checkpoint: Checkpoint,
    /// How each destination took it, witnesses first.
    pub deliveries: Vec<Delivery>,
}

/// How one destination took a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The file, the program or the witness's name.
    pub to: String,
    /// Why it does not have the checkpoint.
    pub error: Option<String>,
    /// Whether that is because a witness has seen a history that this log does not continue.
    pub alarm: bool,
    /// Whether it took this one after failing before.
    pub recovered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Trouble {
    Failure,
    Alarm,
}

type Undelivered = (Trouble, String);

/// Which destinations a round is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Those that lack the checkpoint, once one of them is due.
    WhenDue,
    /// Those that lack it.
    WhenNew,
    Always,
}

impl State {
    /// Sends the latest checkpoint to each of the configuration's destinations now. One that fails stops no other.
    pub fn publish(&self) -> Result<Published, Error> {
        let nowhere = || Error::Config("there is nowhere to publish to. Set `audit.publish.to`".into());
        self.audit.publishing.as_ref().ok_or_else(nowhere)?;
        self.require_log()?;
        self.publish_round(&mut self.schedule()?, None, Urgency::Always)?.ok_or_else(nowhere)
    }

    pub(crate) fn publishing_interval(&self) -> Option<Duration> {
        Some(self.audit.publishing.as_ref()?.every)
    }

    /// Without a `log`, one is opened only if there is something to record, so that a lost signer stops nothing here.
    pub(crate) fn publish_round(
        &self,
        schedule: &mut Schedule,
        log: Option<&Log>,
        urgency: Urgency,
    ) -> Result<Option<Published>, Error> {
        let Some(Publishing { every, to }) = &self.audit.publishing else { return Ok(None) };
        if urgency == Urgency::WhenDue && !to.iter().any(|to| schedule.task(to.id()).is_due(*every)) {
            return Ok(None);
        }
        // Read during our turn, so that a witness which is ahead of it cannot have heard from another process.
        let plain = latest_checkpoint(&self.audit_folder())?;
        let head = Some((plain.size(), hex::encode(plain.root())));
        let mut is_behind = |to: &Destination| {
            let task = schedule.task(to.id());
            urgency == Urgency::Always || task.published != head || task.trouble.is_some()
        };
        let (witnesses, mut others): (Vec<_>, Vec<_>) =
            (1..).zip(to).partition(|(_, to)| matches!(to, Destination::Witness(_)));
        others.retain(|(_, to)| is_behind(to));
        if others.is_empty() && !witnesses.iter().any(|(_, to)| is_behind(to)) {
            return Ok(None);
        }

        let (mut published, now) =
            (Published { checkpoint: plain.clone(), deliveries: Vec::new() }, Timestamp::now());
        to.iter().for_each(|to| schedule.task(to.id()).tried = Some(now));
        for (number, to) in witnesses.into_iter().chain(others) {
            let task = schedule.task(to.id());
            let known_size = task.published.as_ref().map_or(0, |(size, _)| *size);
            let sent = to.send(&self.audit_folder(), &plain, known_size, &mut published.checkpoint);
            let (trouble, error) = sent.err().unzip();
            let (alarm, recovered) =
                (trouble == Some(Trouble::Alarm), trouble.is_none() && task.trouble.is_some());
            let delivery = Delivery { to: to.shown(), error, alarm, recovered };
            if trouble.is_none() {
                task.published.clone_from(&head);
            }
            // If the log cannot take the record now, the next round tries again.
            if trouble != task.trouble
                && self.record_delivery(log, &to.public_name(number), &delivery).is_ok()
            {
                task.trouble = trouble;
            }
            published.deliveries.push(delivery);
        }
        schedule.save()?;
        Ok(Some(published))
    }

    fn record_delivery(&self, log: Option<&Log>, to: &str, delivery: &Delivery) -> Result<(), Error> {
        let Some(log) = log else { return self.record_delivery(Some(&self.open_log()?), to, delivery) };
        let contents = delivery.error.as_ref().map(|error| json!({ "error": error }).to_string());
        let entry = Entry {
            session: Some(OPERATOR_SESSION),
            contents: contents.as_deref().map(str::as_bytes),
            ..Entry::new(Event::Publish { to: to.into(), ok: delivery.error.is_none() })
        };
        log.commit(log.append(&entry, Some(&self.sealing_keys(OPERATOR_SESSION)?))?)?;
        Ok(())
    }
}

impl Destination {
    /// A witness is sent the `plain` checkpoint, and adds to `cosigned`, which the others are sent.
    fn send(
        &self,
        log: &Path,
        plain: &Checkpoint,
        known_size: u64,
        cosigned: &mut Checkpoint,
    ) -> Result<(), Undelivered> {
        match self {
            Self::Witness(witness) => {
                let cosignature = witness.cosign(log, plain, known_size)?;
                *cosigned = cosigned.with_signatures(&cosignature).map_err(failure)?;
                Ok(())
            }
            Self::File { path, timeout } => append_within(path, cosigned.to_string(), *timeout)
                .map_err(|cause| failure(Error::io("append to", path)(cause))),
            Self::Command(program) => program.run(cosigned.to_string().as_bytes()).map(drop).map_err(failure),
        }
    }

    /// What the schedule knows it by, wherever it stands in the list.
    fn id(&self) -> String {
        let described = match self {
            Self::File { path, .. } => format!("{path:?}"),
            Self::Command(Program { name, arguments, .. }) => format!("{name:?} {arguments:?}"),
            Self::Witness(Witness { url, key, .. }) => format!("{url} {key}"),
        };
        format!("publish to {}", digest::short_name([described.as_bytes()]))
    }

    fn shown(&self) -> String {
        match self {
            Self::File { path, .. } => format!("file {}", path.display()),
            Self::Command(program) => format!("command {}", program.name.display()),
            Self::Witness(witness) => format!("witness {}", witness.key.name()),
        }
    }

    /// For the clear part of a record. A path, an argument or a URL may be a secret.
    fn public_name(&self, number: usize) -> String {
        match self {
            Self::File { .. } => format!("file #{number}"),
            Self::Command(_) => format!("command #{number}"),
            Self::Witness(_) => self.shown(),
        }
    }
}

fn failure(why: impl ToString) -> Undelivered {
    (Trouble::Failure, why.to_string())
}

/// On a thread of its own, since a network file system can hang for good.
fn append_within(path: &Path, note: String, timeout: Duration) -> io::Result<()> {
    let (path, (sender, appended)) = (path.to_owned(), mpsc::channel());
    std::thread::Builder::new().spawn(move || drop(sender.send(append(&path, &note))))?;
    appended.recv_timeout(timeout).map_err(|_| io::Error::other(format!("it took over {timeout:?}")))?
}

/// It makes no folder, so that a drive which is not mounted is noticed.
fn append(path: &Path, note: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let before = file.metadata()?;
    if !before.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // The empty line ends whatever a failed write has left.
    file.write_all(format!("{}{note}", if before.len() > 0 { "\n" } else { "" }).as_bytes())?;
    file.sync_data()?;
    // A drop box cannot be opened for reading.
    match path.parent().filter(|_| before.len() == 0).and_then(|folder| File::open(folder).ok()) {
        Some(folder) => folder.sync_all(),
        None => Ok(()),
    }
}
