//! Verdicts on a call, on each path that it touches, on what it writes, and on each request.

use std::cmp::Reverse;
use std::net::IpAddr;

use crate::http::{Reach, Target};
use crate::paths::Subject;
use crate::rule::Rule;
use crate::{Effect, History, HttpRequest, Policy, Request, Selection};

/// What a call does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads it.
    Read,
    /// Creates, changes or removes it.
    Write,
    /// As `Read`, or sees a folder above something that is granted. Ask this only of folders.
    List,
    /// As `Write`, or creates a folder above something that may be written.
    CreateFolder,
}

/// A change to one file's contents.
#[derive(Clone, Copy, Debug)]
pub struct Written<'a> {
    /// What the path held, which is empty for a new file.
    pub before: &'a [u8],
    /// What it would hold, which is empty after a delete.
    pub after: &'a [u8],
    /// Where a moved file came from. A rule that covers that path too sees nothing brought in.
    pub moved_from: Option<&'a str>,
}

/// A decision, and the rule that made it. Among equals, that is the rule with the smallest id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict<'p> {
    /// What is to happen.
    pub effect: Effect,
    /// The rule's id, or `None` for a block because no rule permits it.
    pub rule: Option<&'p str>,
    /// The rule's own `reason`, or one made from its session fields.
    pub reason: Option<&'p str>,
}

impl<'p> Verdict<'p> {
    pub(crate) fn by(rule: Option<&'p Rule>) -> Self {
        Verdict {
            effect: rule.map_or(Effect::Block, |rule| rule.effect),
            rule: rule.map(|rule| rule.id.value.as_str()),
            reason: rule.and_then(|rule| rule.reason.as_deref()),
        }
    }
}

impl Policy {
    /// The strictest of the verdicts on a call and on all that it touches and sends, and which of those decided, if
    /// one did. That index counts through `touches` and on through `requests`.
    pub fn judge(&self, request: &Request, history: &History) -> (Verdict<'_>, Option<usize>) {
        self.judge_selected(&self.select(request, history), request)
    }

    /// The same, by rules that have been selected already.
    pub fn judge_selected(&self, rules: &Selection, request: &Request) -> (Verdict<'_>, Option<usize>) {
        let (mut verdict, mut deciding) = (self.judge_call(rules), None);
        let on_touches = request.touches.iter().map(|touch| {
            let on_path = self.judge_path(rules, touch.path, touch.access);
            let on_contents = touch.written.map(|written| self.judge_write(rules, touch.path, &written));
            on_contents.filter(|next| next.effect >= on_path.effect).unwrap_or(on_path)
        });
        let on_requests = request.requests.iter().map(|sent| self.judge_request(rules, sent));
        let mut on_accesses = on_touches.chain(on_requests).enumerate();
        while verdict.effect != Effect::Block
            && let Some((index, next)) = on_accesses.next()
        {
            // Among equals, a verdict on an access says more than one on the call.
            if next.effect > verdict.effect || (next.effect == verdict.effect && deciding.is_none()) {
                (verdict, deciding) = (next, Some(index));
            }
        }
        (verdict, deciding)
    }

    /// Judges the call itself. Its final verdict is the strictest of this and those on its paths and requests.
    pub fn judge_call(&self, rules: &Selection) -> Verdict<'_> {
        if let Some(failed) = self.failed(rules) {
            return Verdict { effect: Effect::Block, rule: Some(&failed.id.value), reason: None };
        }
        if let Some(block) = self.blocked_without_limits(rules, |rules| self.judge_call(rules)) {
            return block;
        }
        let selected = self.selected(rules);
        let direct = rules
            .strictest(selected.clone().filter(|rule| rule.effect == Effect::Allow || !rule.needs_access()));
        rules.verdict(direct.or_else(|| rules.most_lenient(selected)))
    }

    /// Judges one access to `path`, which is blocked unless it is absolute and normalised.
    ///
    /// A permit to write is provisional: put every change to a file, a delete included, to
    /// [`Policy::judge_write`].
    pub fn judge_path(&self, rules: &Selection, path: &str, access: Access) -> Verdict<'_> {
        if let Some(block) = self.blocked_without_limits(rules, |rules| self.judge_path(rules, path, access))
        {
            return block;
        }
        let Some(path) = &Subject::new(path, &self.anchors) else { return Verdict::by(None) };
        let selected = self.selected(rules);
        let direct = match access {
            Access::Read | Access::List => rules.strictest(selected.clone().filter(|rule| rule.reads(path))),
            Access::Write | Access::CreateFolder => {
                rules.strictest(selected.clone().filter(|rule| rule.governs_write(path)))
            }
        };
        let granting = |with_content: bool| {
            let writable = |rule: &&Rule| rule.content.is_some() == with_content && rule.writes(path);
            rules.most_lenient(selected.clone().filter(|rule| rule.permits()).filter(writable))
        };
        let leads_to_grant = |rule: &&Rule| {
            let sets = match access {
                Access::Read | Access::Write => [&None, &None],
                Access::List => [&rule.read, &rule.write],
                Access::CreateFolder => [&None, &rule.write],
            };
            sets.into_iter().flatten().any(|set| set.lies_beneath(path))
        };
        rules.verdict(
            direct
                .or_else(|| granting(false))
                .or_else(|| granting(true))
                .or_else(|| rules.most_lenient(selected.clone().filter(leads_to_grant))),
        )
    }

    /// The final verdict on a file's new contents.
    pub fn judge_write(&self, rules: &Selection, path: &str, written: &Written) -> Verdict<'_> {
        if let Some(block) =
            self.blocked_without_limits(rules, |rules| self.judge_write(rules, path, written))
        {
            return block;
        }
        let Some(path) = &Subject::new(path, &self.anchors) else { return Verdict::by(None) };
        let origin = written.moved_from.and_then(|origin| Subject::new(origin, &self.anchors));
        let brings_in = |rule: &Rule| rule.brings_in(path, origin.as_ref(), written);
        let mut granted = false;
        let matching = self.selected(rules).filter(|rule| rule.governs_write(path) || brings_in(rule));
        let deciding = rules.strictest(matching.inspect(|rule| granted |= rule.write.is_some()));
        // A content rule without paths restricts, but never grants.
        rules.verdict(deciding.filter(|rule| granted || !rule.permits()))
    }

    /// Judges one request by its method and URL.
    ///
    /// A permit is provisional: put each address that it would connect to to [`Policy::judge_address`].
    pub fn judge_request(&self, rules: &Selection, request: &HttpRequest) -> Verdict<'_> {
        self.judge_target(rules, &Target::new(request, None))
    }

    /// The verdict on a request whose host resolved to `address`, if that is stricter than the one on its URL.
    pub fn judge_address(
        &self,
        rules: &Selection,
        request: &HttpRequest,
        address: IpAddr,
    ) -> Option<Verdict<'_>> {
        let verdict = self.judge_target(rules, &Target::new(request, Some(address)));
        (verdict.effect > self.judge_request(rules, request).effect).then_some(verdict)
    }

    /// Whether an entry that grants the request names `address`: as its host, as `localhost`, or in `addresses`.
    pub fn names_address(&self, rules: &Selection, request: &HttpRequest, address: IpAddr) -> bool {
        let target = Target::new(request, Some(address));
        self.selected(rules).filter_map(Rule::granted_requests).any(|set| set.names_address(&target))
    }

    /// An `ask` or a `dry-run` restricts more than it grants, and past a limit it grants nothing.
    fn judge_target(&self, rules: &Selection, target: &Target) -> Verdict<'_> {
        let selected = self.selected(rules);
        let is_granted =
            selected.clone().filter_map(Rule::granted_requests).any(|set| set.covers(target, Reach::Narrow));
        let deciding = rules.strictest(selected.filter(|rule| rule.governs_request(target)));
        rules.verdict(deciding.filter(|rule| is_granted || !rule.permits()))
    }

    /// Whether a selected `content` rule covers `path`. If not, [`Policy::judge_write`] ignores the contents.
    pub fn reads_content(&self, rules: &Selection, path: &str) -> bool {
        Subject::new(path, &self.anchors)
            .is_some_and(|path| self.selected(rules).any(|rule| rule.content_at(&path).is_some()))
    }

    /// Whether the `read` of a selected `ask` or `dry-run` covers `path`, so that what it holds must not show.
    pub fn guards_reading(&self, rules: &Selection, path: &str) -> bool {
        let guards = |path: Subject| {
            self.selected(rules).any(|rule| rules.effect_of(rule) != Effect::Allow && rule.reads(&path))
        };
        Subject::new(path, &self.anchors).is_none_or(guards)
    }

    /// Going past a limit must not make a call approvable that no other rule permits.
    fn blocked_without_limits<'p>(
        &'p self,
        rules: &Selection,
        judge: impl FnOnce(&Selection) -> Verdict<'p>,
    ) -> Option<Verdict<'p>> {
        Some(judge(&self.without_limits(rules)?)).filter(|verdict| verdict.effect == Effect::Block)
    }
}

impl Selection {
    fn strictest<'p>(&self, rules: impl Iterator<Item = &'p Rule>) -> Option<&'p Rule> {
        rules.min_by_key(|rule| (Reverse(self.effect_of(rule)), &rule.id.value))
    }

    /// The most lenient of the rules that permit anything.
    fn most_lenient<'p>(&self, rules: impl Iterator<Item = &'p Rule>) -> Option<&'p Rule> {
        rules.filter(|rule| rule.permits()).min_by_key(|rule| (self.effect_of(rule), &rule.id.value))
    }

    fn verdict<'p>(&self, rule: Option<&'p Rule>) -> Verdict<'p> {
        Verdict { effect: rule.map_or(Effect::Block, |rule| self.effect_of(rule)), ..Verdict::by(rule) }
    }
}
