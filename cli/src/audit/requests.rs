//! The HTTP requests that a record lists.

use paperclip_audit::{Event, RequestRecord, Stored};

use super::calls::Story;
use super::unseal::{Keyring, Part, SEALED, clear};
use crate::blocks::fate;

/// One request, as far as the keys open it.
pub struct Request {
    /// Its method and URL.
    pub target: Option<(String, String)>,
    /// What became of it. A `request` record is written before that is known.
    pub end: Option<RequestRecord>,
}

impl Request {
    /// Such as "GET https://example.com/".
    pub fn line(&self) -> String {
        self.target.as_ref().map_or_else(|| SEALED.into(), |(method, url)| format!("{method} {url}"))
    }

    /// Such as "sent: 200, 1.2 KiB".
    pub fn fate(&self) -> String {
        let known =
            |end: &RequestRecord| fate(&end.state, end.status, end.response_bytes, end.error.as_deref());
        self.end.as_ref().map_or_else(|| "set out".into(), known)
    }
}

/// The one of a `request` record, or all of an outcome's.
pub fn requests_in(record: &Stored, paths: &Part) -> Vec<Request> {
    let target = |at: &str| {
        Some((paths.text(&format!("{at}/method"))?.to_owned(), paths.text(&format!("{at}/url"))?.to_owned()))
    };
    let is_listing = record.kind() == "request" || record.fields.contains_key("requests");
    match is_listing.then(|| record.event()).flatten() {
        Some(Event::Request { .. }) => vec![Request { target: target(""), end: None }],
        Some(Event::Outcome { requests, .. }) => {
            let listed =
                |(index, end)| Request { target: target(&format!("/requests/{index}")), end: Some(end) };
            requests.into_iter().enumerate().map(listed).collect()
        }
        _ => Vec::new(),
    }
}

/// Each `request` record of a call, with what its next outcome says became of it.
pub fn requests_of<'a>(story: &'a Story, keyring: &Keyring) -> Vec<(&'a Stored, Request)> {
    let (mut all, mut open) = (Vec::new(), Vec::<(&Stored, Request)>::new());
    for record in story.records() {
        if record.kind() == "request" {
            open.extend(requests_in(record, &keyring.paths(record)).into_iter().map(|it| (record, it)));
        } else if record.kind() == "outcome" && !open.is_empty() {
            let mut ends: Vec<_> =
                requests_in(record, &Part::Absent).into_iter().flat_map(|it| it.end).collect();
            // An outcome lists those of earlier runs first.
            for (record, request) in open.iter_mut().rev() {
                let digest = clear(record, "digest");
                let is_its = |end: &RequestRecord| Some(&*end.digest) == digest;
                let sent =
                    ends.iter().rposition(|end| is_its(end) && (end.state == "sent" || end.error.is_some()));
                request.end = sent.or_else(|| ends.iter().rposition(is_its)).map(|index| ends.remove(index));
            }
            all.append(&mut open);
        }
    }
    all.into_iter().chain(open).collect()
}

/// Whether any request of the call reached a server, or may have.
pub fn has_sent(story: &Story, keyring: &Keyring) -> bool {
    let mut ends =
        story.records().flat_map(|record| requests_in(record, &Part::Absent)).flat_map(|it| it.end);
    ends.any(|end| end.state == "sent") || requests_of(story, keyring).iter().any(|(_, it)| it.end.is_none())
}
