//! Both verifiers catch whatever is done to a log by someone who lacks its key.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fastrand::Rng;
use paperclip_audit::{Fault, VerifierKey};

use super::logs::{Eventful, Files, OF_THE_BINARY, is_checkpoint};
use super::python::Both;

/// The log, another under the same keys, and one under other keys.
static LOGS: LazyLock<[Eventful; 3]> = LazyLock::new(|| [7, 7, 17].map(Eventful::write));

struct Campaign {
    both: Both,
    log: &'static Files,
    key: &'static VerifierKey,
}

impl Campaign {
    fn start() -> Self {
        Self { both: Both::start(), log: &LOGS[0].files, key: &LOGS[0].keys[0] }
    }

    /// Two logs have some lines in common, so a splice may change nothing.
    fn catch(&mut self, case: &str, tampered: &Files) -> Option<Fault> {
        (tampered != self.log).then(|| self.both.verify(case, tampered, self.key, &[]).expect_err(case))
    }

    fn catch_at(&mut self, index: u64, segment: &str, case: &str, change: impl FnOnce(&mut Vec<Vec<u8>>)) {
        self.catch_within(index..=index, segment, case, change);
    }

    /// A pruned segment has lost the tags that place a fault within it.
    fn catch_within(
        &mut self,
        blamed: RangeInclusive<u64>,
        segment: &str,
        case: &str,
        change: impl FnOnce(&mut Vec<Vec<u8>>),
    ) {
        let case = format!("{case} at {blamed:?}");
        let Some(fault) = self.catch(&case, &self.log.with_lines(segment, change)) else { return };
        assert_eq!(fault.segment.as_deref(), Some(segment), "{case}: {fault}");
        assert!(blamed.contains(&fault.index.unwrap()) || segment.ends_with(".pruned"), "{case}: {fault}");
    }

    /// Where to expect the blame for putting `line` at `index`. A signed checkpoint shifts it to the lines before.
    fn blame(&self, index: u64, line: &[u8]) -> RangeInclusive<u64> {
        let ends = self.log.lines().filter(|earlier| earlier.0 < index && is_checkpoint(earlier.3));
        if is_checkpoint(line) { ends.last().map_or(0, |end| end.0 + 1)..=index } else { index..=index }
    }
}

#[test]
fn untouched_logs_pass_under_any_of_their_keys() {
    let (mut both, [log, _, other]) = (Both::start(), &*LOGS);
    for key in &log.keys {
        let verified = both.verify("untouched", &log.files, key, &log.checkpoints).unwrap();
        assert_eq!((verified.segments, verified.keys.len(), verified.story.answers), (4, 2, 3));
        assert!(verified.blobs > 1 && verified.pruned_lines > 5);
    }
    both.verify("another key", &log.files, &other.keys[0], &[]).unwrap_err();
    let note = log.checkpoints[0].to_string();
    let unsigned = note.replace(note.rsplit(' ').next().unwrap(), "AAAAAAAA\n").parse().unwrap();
    both.verify("an unsigned checkpoint", &log.files, &log.keys[0], &[unsigned]).unwrap_err();
    let (files, key, records) = &*OF_THE_BINARY;
    assert_eq!(both.verify("the binary's", files, key, &[]).unwrap().records, records.len() as u64);
}

#[test]
fn an_edit_of_any_line_is_caught_and_placed() {
    let mut rng = Rng::with_seed(1);
    let of_the_binary = Campaign { log: &OF_THE_BINARY.0, key: &OF_THE_BINARY.1, ..Campaign::start() };
    for mut campaign in [Campaign::start(), of_the_binary] {
        for (index, segment, place, line) in campaign.log.lines() {
            // Of a share, so that the draws do not depend on the line's length.
            let (at, bits) = ((rng.f64() * (line.len() - 1) as f64) as usize, rng.u8(1..));
            campaign
                .catch_at(index, segment, &format!("byte {at} ^ {bits}"), |lines| lines[place][at] ^= bits);
            campaign.catch_at(index, segment, "a space", |lines| lines[place].insert(line.len() - 1, b' '));
        }
    }
}

#[test]
fn any_line_that_is_deleted_inserted_or_moved_is_caught_and_placed() {
    let (mut campaign, mut rng) = (Campaign::start(), Rng::with_seed(2));
    let all: Vec<_> = campaign.log.lines().collect();
    for &(index, segment, place, line) in &all {
        let count = campaign.log.segments[segment].len();
        let (other, to) = (all[rng.usize(..all.len())].3, rng.usize(..count));
        if place + 1 < count {
            campaign.catch_at(index, segment, "deletion", |lines| drop(lines.remove(place)));
            campaign.catch_at(index, segment, "swap with the next", |lines| lines.swap(place, place + 1));
        } else {
            campaign
                .catch("no last checkpoint", &campaign.log.with_lines(segment, |lines| drop(lines.pop())));
            campaign.catch_at(index + 1, segment, "appending", |lines| lines.push(other.into()));
        }
        if other != line {
            campaign.catch_within(campaign.blame(index, other), segment, "insertion", |lines| {
                lines.insert(place, other.into())
            });
        }
        let swapped = campaign.log.with_lines(segment, |lines| lines.swap(place, to));
        campaign.catch(&format!("swap of {index} with its segment's line {to}"), &swapped);
    }
}

#[test]
fn any_truncation_is_caught_and_one_at_a_commits_end_by_an_earlier_checkpoint() {
    let (mut campaign, mut rng, mut clean_cuts) = (Campaign::start(), Rng::with_seed(3), 0);
    let (log, latest) = (campaign.log, LOGS[0].checkpoints.last().cloned());
    for (index, segment, place, line) in log.lines() {
        let case = format!("cut at {index}");
        let cut = log.with_lines(segment, |lines| lines.truncate(place));
        let ended = cut.with(|files| files.segments.retain(|name, _| name.as_str() <= segment));
        if cut != ended {
            campaign.catch(&case, &cut);
        }
        let torn = line[..1 + (rng.f64() * (line.len() - 1) as f64) as usize].to_vec();
        campaign.catch(&case, &ended.with_lines(segment, |lines| lines.push(torn)));
        campaign.both.verify(&case, &ended, campaign.key, latest.as_slice()).expect_err(&case);

        if !ended.segments[segment].last().is_some_and(|line| is_checkpoint(line)) {
            campaign.catch(&case, &ended);
        }
    }
    let (log, key, _) = &*OF_THE_BINARY;
    let latest = campaign.both.verify("whole", log, key, &[]).unwrap().checkpoint;
    for (index, segment, place, _) in log.lines().filter(|line| is_checkpoint(line.3)).skip(1) {
        let (case, cut) =
            (format!("cut after {index}"), log.with_lines(segment, |it| it.truncate(place + 1)));
        campaign.both.verify(&case, &cut, key, &[]).unwrap();
        let noticed = campaign.both.verify(&case, &cut, key, std::slice::from_ref(&latest)).is_err();
        assert_eq!(noticed, cut != *log, "{case}");
        clean_cuts += 1;
    }
    assert!(clean_cuts > 10);
}

#[test]
fn any_splice_from_another_log_is_caught() {
    let mut campaign = Campaign::start();
    for Eventful { files: other, .. } in &LOGS[1..] {
        let log = campaign.log.with(|files| files.blobs.extend(other.blobs.clone()));
        let mut commit = 0;
        for (index, segment, place, line) in other.lines() {
            campaign.catch_within(campaign.blame(index, line), segment, "another log's line", |lines| {
                lines[place] = line.into()
            });
            commit = commit.min(place);
            if is_checkpoint(line) {
                let theirs = &other.segments[segment];
                for span in [commit..place + 1, commit..theirs.len()] {
                    let case = format!("another log's lines {span:?} of {segment}");
                    let spliced =
                        log.with_lines(segment, |it| it[span.clone()].clone_from_slice(&theirs[span]));
                    if spliced != log {
                        campaign.catch(&case, &spliced);
                    }
                }
                commit = place + 1;
            }
        }
        for earlier in LOGS[0].checkpoints.chunks(1) {
            campaign.both.verify("all of another log", other, campaign.key, earlier).unwrap_err();
        }
    }
}

#[test]
fn any_missing_swapped_or_stray_segment_is_caught() {
    let mut campaign = Campaign::start();
    let log = campaign.log;
    for (name, lines) in &log.segments {
        let without = log.with(|files| drop(files.segments.remove(name)));
        campaign.catch(&format!("without {name}"), &without);
        for other in log.segments.keys().filter(|other| name < *other) {
            let moved = log.with_lines(other, |theirs| theirs.clone_from(lines));
            let swapped = moved.with_lines(name, |ours| ours.clone_from(&log.segments[other]));
            campaign.catch(&format!("{name} for {other}"), &swapped);
        }
        for stray in ["copy.jsonl", "00000000000000009999.jsonl"] {
            campaign
                .catch(stray, &log.with(|files| drop(files.segments.insert(stray.into(), lines.clone()))));
        }
        let as_pruned = name.replace(".jsonl", ".pruned");
        campaign.catch(
            &as_pruned,
            &without.with(|it| drop(it.segments.insert(as_pruned.clone(), lines.clone()))),
        );
    }
    campaign.catch("no segments", &Files::default());
}

#[test]
fn any_missing_or_changed_blob_is_caught() {
    let (mut campaign, mut rng) = (Campaign::start(), Rng::with_seed(4));
    let log = campaign.log;
    for (name, bytes) in &log.blobs {
        let mut flipped = bytes.clone();
        flipped[rng.usize(..bytes.len())] ^= 1;
        let naming = log.lines().find(|line| String::from_utf8_lossy(line.3).contains(name)).unwrap().0;
        for other in [None, Some(flipped), Some(bytes[1..].into()), Some([bytes, &b"\n"[..]].concat())] {
            let mut tampered = log.with(|files| drop(files.blobs.remove(name)));
            tampered.blobs.extend(other.map(|other| (name.clone(), other)));
            assert_eq!(campaign.catch(name, &tampered).unwrap().index, Some(naming));
        }
    }
}
