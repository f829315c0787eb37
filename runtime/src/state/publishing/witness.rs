//! The client's side of C2SP tlog-witness.

use std::path::Path;
use std::time::Duration;

use paperclip_audit::{Checkpoint, WitnessKey, keep_witnessed, prove_consistency};
use ureq::Agent;
use url::Url;

use super::{Trouble, Undelivered, failure};
use crate::error::quoted;
use crate::network::{own_client, own_url};

/// Room for over a dozen ML-DSA cosignatures.
const LARGEST_ANSWER: u64 = 64 << 10;
/// The first may only learn the witness's size, and another client may then move it.
const MOST_REQUESTS: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Witness {
    /// Of its `add-checkpoint`.
    pub(crate) url: Url,
    pub(crate) key: WitnessKey,
    pub(crate) timeout: Duration,
}

impl Witness {
    /// Where to send checkpoints, given the witness's submission prefix.
    pub(crate) fn url_under(prefix: &str) -> Result<Url, &'static str> {
        if own_url(prefix)?.query().is_some() {
            return Err("this is not a witness's address; write it as `https://witness.example/prefix`");
        }
        own_url(&format!("{}/add-checkpoint", prefix.trim_end_matches('/')))
    }

    /// Gives the line with the witness's cosignature, which is checked and kept. `known_size` is what it last took.
    pub(super) fn cosign(
        &self,
        log: &Path,
        checkpoint: &Checkpoint,
        known_size: u64,
    ) -> Result<String, Undelivered> {
        let (agent, size) = (own_client(&self.url, self.timeout), checkpoint.size());
        let mut old_size = if known_size <= size { known_size } else { 0 };
        for _ in 0..MOST_REQUESTS {
            let request = prove_consistency(log, old_size, checkpoint).map_err(failure)?.witness_request();
            let (status, answer) =
                self.post(&agent, request).map_err(|why| failure(format!("no answer: {why}")))?;
            let refused = |meaning: &str| failure(format!("it answered {status}, {meaning}"));
            old_size = match status {
                200 => return self.keep(log, checkpoint, &answer),
                409 => answer.trim().parse().map_err(|_| refused("without its size"))?,
                422 => {
                    return Err(alarm(format!(
                        "the log's first {old_size} lines are not those that it cosigned"
                    )));
                }
                403 => {
                    return Err(refused("so it does not know the log's key. Give it `paperclip audit key`"));
                }
                404 => return Err(refused("so it does not know this log. Give it `paperclip audit key`")),
                300..400 => return Err(refused("and redirects are not followed")),
                _ => return Err(refused(&quoted(answer.trim()))),
            };
            if old_size > size {
                return Err(alarm(format!("it has cosigned {old_size} lines, and the log has only {size}")));
            }
        }
        Err(failure("it keeps answering 409. Is a copy of this log being published too?"))
    }

    /// Lines from other keys are left out, since nothing vouches for them.
    fn keep(&self, log: &Path, checkpoint: &Checkpoint, answer: &str) -> Result<String, Undelivered> {
        let cosigning = |line: &str| {
            let cosigned = checkpoint.with_signatures(line).ok()?;
            cosigned.cosigned_by(&self.key).map(|_| (line.to_owned(), cosigned))
        };
        let found = answer.split_inclusive('\n').find_map(cosigning);
        let (line, cosigned) =
            found.ok_or_else(|| failure("its answer has no valid cosignature by its `key`"))?;
        keep_witnessed(log, &self.key, &cosigned).map_err(failure)?;
        Ok(line)
    }

    fn post(&self, agent: &Agent, request: String) -> Result<(u16, String), ureq::Error> {
        let mut response = agent.post(self.url.as_str()).send(request)?;
        let answer = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec()?;
        Ok((response.status().as_u16(), String::from_utf8_lossy(&answer).into_owned()))
    }
}

fn alarm(evidence: String) -> Undelivered {
    let meaning = "The log was rolled back or rewritten, or someone else has its key";
    (Trouble::Alarm, format!("the witness has seen another history: {evidence}. {meaning}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_witness_is_reached_by_https_or_on_this_machine() {
        for prefix in
            ["https://w.example", "https://w.example:8443/a/b", "http://127.0.0.1:1", "http://[::1]:1"]
        {
            for given in [prefix.to_owned(), format!("{prefix}/")] {
                assert_eq!(
                    Witness::url_under(&given).unwrap().to_string(),
                    format!("{prefix}/add-checkpoint")
                );
            }
        }
        for prefix in [
            "",
            "w.example",
            "https://",
            "http://w.example",
            "http://localhost.w.example",
            "http://localhost@w.example",
            "https://user:password@w.example",
            "https://w.example/?a=b",
            "https://w.example/#a",
            "ftp://localhost",
        ] {
            assert!(Witness::url_under(prefix).is_err(), "{prefix}");
        }
    }
}
