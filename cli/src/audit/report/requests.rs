//! The HTTP requests that calls set out to send.

use maud::{Markup, html};

use super::bounded::{Listing, Sign};
use super::markup::{caller, excerpt, joined, name, place, tag, text};
use crate::audit::calls::{Story, texts};
use crate::audit::filter::Filter;
use crate::audit::requests::requests_of;
use crate::audit::unseal::{Keyring, clear};

#[derive(Default)]
pub struct Requests {
    pub listing: Listing,
}

impl Requests {
    /// Takes each story that the filter picks.
    pub fn count(&mut self, story: &Story, sign: Sign, filter: &Filter, keyring: &Keyring) {
        for (record, request) in requests_of(story, keyring) {
            if !filter.is_in_period(record.time) {
                continue;
            }
            let secrets: Vec<_> = texts(record.fields.get("secrets")).map(name).collect();
            self.listing.add(sign, record, || {
                html! { tr {
                    (place(record))
                    td {
                        @if request.target.is_some() { (excerpt(&request.line())) } @else { (tag("sealed")) }
                        small { (text(&request.fate())) @if !secrets.is_empty() { " · with the secret " (joined(secrets)) } }
                    }
                    td data-label="By" { (caller(story)) small { (name(story.tool().unwrap_or_default())) } }
                    td data-label="Rule" { (name(clear(record, "rule").unwrap_or_default())) }
                } }
            });
        }
    }

    /// Their table.
    pub fn render(&self) -> Markup {
        html! {
            @if self.listing.total == 0 { p.none { "No request was sent." } }
            (self.listing.table("requests", &["When", "Request", "By", "Rule"], ""))
        }
    }
}
