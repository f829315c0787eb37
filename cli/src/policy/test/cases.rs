//! The tests of one file, with every field checked.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::Timestamp;
use paperclip_guardrails::{Caller, Effect, Field, LoadError, Source, Spanned, parse_duration, parse_yaml};
use paperclip_runtime::Function;
use serde_json::{Map, Value, json};

use super::syntax::{
    CallerSyntax, CaseSyntax, ContentsSyntax, EffectSyntax, FileSyntax, FilesSyntax, MOST_CALLS, Texts,
    ToolSyntax, VERSION,
};
use crate::policy::tools_file::described;

/// 2025-01-01T12:00:00Z.
const DEFAULT_TIME: Timestamp = Timestamp::constant(1_735_732_800, 0);
const MOST_IMAGINED: ByteSize = ByteSize::mib(256);

pub struct TestFile {
    pub source: Source,
    pub tools: BTreeMap<String, Spanned<ToolSyntax>>,
    pub files: Files,
    pub caller: Caller,
    pub at: Timestamp,
    pub cases: Vec<Spanned<Case>>,
}

pub struct Case {
    pub name: String,
    pub files: Files,
    pub steps: Vec<Step>,
}

/// Imaginary files: the start of each one's text, and its size.
pub type Files = BTreeMap<String, (String, usize)>;

/// What changes before a call, and the call.
pub struct Step {
    pub caller: Option<Caller>,
    pub at: Option<Timestamp>,
    pub wait: Duration,
    pub call: Option<Call>,
}

pub struct Call {
    pub line: u64,
    pub tool: String,
    pub args: Value,
    pub repeat: Option<u32>,
    pub approved: bool,
    pub addresses: Vec<IpAddr>,
    pub returns: Option<Value>,
    pub expect: Effect,
    pub rule: Option<String>,
    pub condition_fails: bool,
    pub contains: Vec<String>,
    pub lacks: Vec<String>,
    pub redacted: Option<BTreeSet<String>>,
}

impl TestFile {
    pub fn load(source: Source) -> Result<Self, LoadError> {
        let (file, reader): (FileSyntax, _) = (parse_yaml(&source)?, Reader(&source));
        if file.version.value != VERSION {
            let message =
                format!("this Paperclip reads version {VERSION} of tests; write `version: {VERSION}`");
            return reader.refuse(&file.version, &message);
        }
        if file.tests.value.is_empty() {
            return reader.refuse(&file.tests, "there are no tests; add one, or remove the file");
        }
        let tools = value(file.tools).unwrap_or_default();
        if let Some(tool) =
            tools.values().find(|it| it.value.input_schema.is_some() && !it.value.args.is_empty())
        {
            return reader.refuse(tool, "`args` is short for `input_schema`; keep one of them");
        }
        Ok(Self {
            tools,
            files: reader.files(file.files)?,
            caller: value(file.caller).unwrap_or_default().into(),
            at: reader.time(file.at)?.unwrap_or(DEFAULT_TIME),
            cases: file.tests.value.into_iter().map(|case| reader.case(case)).collect::<Result<_, _>>()?,
            source,
        })
    }
}

impl ToolSyntax {
    pub fn as_function(&self, name: &str) -> Function {
        let typed: Map<_, _> =
            self.args.iter().map(|(name, kind)| (name.clone(), json!({"type": kind}))).collect();
        let short = || json!({"type": "object", "properties": typed, "additionalProperties": false});
        let schema = self.input_schema.clone().map_or_else(short, Value::Object);
        let function = described(name.to_owned(), schema, self.read_only);
        self.paths.iter().fold(function, |function, (name, access)| function.path(name, *access))
    }
}

impl From<CallerSyntax> for Caller {
    fn from(caller: CallerSyntax) -> Self {
        Self {
            subject: value(caller.subject).unwrap_or_else(|| "tester".into()),
            scopes: value(caller.scopes).map_or_else(|| vec!["tool:*".into()], Vec::from),
            claims: value(caller.claims).unwrap_or_default(),
        }
    }
}

struct Reader<'a>(&'a Source);

impl Reader<'_> {
    fn case(&self, mut case: Spanned<CaseSyntax>) -> Result<Spanned<Case>, LoadError> {
        let (place, name) = (place(&case), case.value.name.0.take());
        let files = self.files(std::mem::take(&mut case.value.files))?;
        let calls = case.value.calls.0.take();
        if let (Some(_), Some(tool)) = (&calls, &case.value.tool.0) {
            return self.refuse(tool, "a test has `tool` or `calls`, not both; move this call into `calls`");
        }
        // A test's own fields are its first step, which before `calls` only sets the scene.
        let steps = [case].into_iter().chain(calls.into_iter().flat_map(|calls| calls.value));
        let steps: Vec<_> = steps.map(|step| self.step(step)).collect::<Result<_, _>>()?;

        let calls = || steps.iter().filter_map(|step| step.call.as_ref());
        let Some(first) = calls().next() else {
            return self.refuse(&place, "this test makes no call; give it `tool` and `expect`, or `calls`");
        };
        if calls().map(|call| u64::from(call.repeat.unwrap_or(1))).sum::<u64>() > MOST_CALLS.into() {
            return self.refuse(&place, &format!("this test makes more than {MOST_CALLS} calls; make fewer"));
        }
        let name = name.map_or_else(|| first.tool.clone(), |name| name.value);
        Ok(Spanned::new(Case { name, files, steps }, place.referenced, place.defined))
    }

    fn step(&self, step: Spanned<CaseSyntax>) -> Result<Step, LoadError> {
        let mut step = step.value;
        if let Some(field) = given(&step.name).or(given(&step.files)).or(given(&step.calls)) {
            return self
                .refuse(&field, "only a test has `name`, `files` and `calls`; move this up to the test");
        }
        let wait = |wait: Spanned<String>| match parse_duration(&wait.value) {
            Some(time) => Ok(time),
            None => self.refuse(&wait, "this is not a length of time; write it as 90s, 15m or 7d"),
        };
        Ok(Step {
            caller: step.caller.0.take().map(|caller| caller.value.into()),
            at: self.time(std::mem::take(&mut step.at))?,
            wait: step.wait.0.take().map(wait).transpose()?.unwrap_or_default(),
            call: self.call(step)?,
        })
    }

    fn call(&self, call: CaseSyntax) -> Result<Option<Call>, LoadError> {
        let on_result = given(&call.output).or(given(&call.redacted));
        let Some(tool) = call.tool.0 else {
            let on_call = given(&call.args)
                .or(given(&call.repeat))
                .or(given(&call.approved))
                .or(given(&call.resolves_to));
            let on_verdict = given(&call.expect).or(given(&call.rule)).or(given(&call.returns));
            let stray = on_call.or(on_verdict).or(given(&call.condition_fails)).or(on_result);
            return stray
                .map_or(Ok(None), |at| self.refuse(&at, "this belongs to a call; put it beside `tool`"));
        };
        let expect = match value(call.expect) {
            Some(EffectSyntax::Allow) => Effect::Allow,
            Some(EffectSyntax::Ask) => Effect::Ask,
            Some(EffectSyntax::DryRun) => Effect::DryRun,
            Some(EffectSyntax::Block) => Effect::Block,
            None => return self.refuse(&tool, "this call has no `expect`; add allow, ask, dry-run or block"),
        };
        if let Some(never) = call.repeat.0.as_ref().filter(|repeat| repeat.value == 0) {
            return self.refuse(never, "this call would never be made; write 1 or more");
        }
        let approval = call.approved.0.filter(|approved| approved.value);
        if let Some(approval) = approval.as_ref().filter(|_| matches!(expect, Effect::Allow | Effect::DryRun))
        {
            return self.refuse(approval, "only an `ask` is approved; write `expect: ask`, or remove this");
        }
        let has_result = expect == Effect::Allow || (expect == Effect::Ask && approval.is_some());
        if let Some(check) = on_result.filter(|_| !has_result) {
            return self.refuse(&check, "only an allowed or approved call has a result; remove this");
        }
        let output = value(call.output).unwrap_or_default();
        Ok(Some(Call {
            line: tool.referenced.line(),
            tool: tool.value,
            args: value(call.args).unwrap_or_default().into(),
            repeat: value(call.repeat),
            approved: approval.is_some(),
            addresses: self.addresses(call.resolves_to)?,
            returns: value(call.returns),
            expect,
            rule: value(call.rule),
            condition_fails: value(call.condition_fails).unwrap_or_default(),
            contains: value(output.contains).map(Vec::from).unwrap_or_default(),
            lacks: value(output.lacks).map(Vec::from).unwrap_or_default(),
            redacted: value(call.redacted).map(|rules| Vec::from(rules).into_iter().collect()),
        }))
    }

    fn files(&self, files: Field<FilesSyntax>) -> Result<Files, LoadError> {
        let (files, mut total) = (value(files).unwrap_or_default(), 0u64);
        let folders: BTreeSet<_> =
            files.keys().flat_map(|path| Path::new(path).ancestors().skip(1)).collect();
        let file = |(path, contents): (&String, &Spanned<ContentsSyntax>)| {
            if path.ends_with('/') || folders.contains(Path::new(path)) {
                return self.refuse(contents, &format!("`{path}` is a folder; list only the files in it"));
            }
            let (text, size) = match &contents.value {
                ContentsSyntax::Text(text) => (text, text.len() as u64),
                ContentsSyntax::Padded { text, size } => match size.parse::<ByteSize>() {
                    Ok(size) => (text, size.0.max(text.len() as u64)),
                    Err(_) => return self.refuse(contents, "this is not a size; write it as 500kB or 10MiB"),
                },
            };
            total = total.saturating_add(size);
            if total > MOST_IMAGINED.0 {
                let message = format!("these files come to more than {MOST_IMAGINED:.0}; make them smaller");
                return self.refuse(contents, &message);
            }
            Ok((path.clone(), (text.clone(), size as usize)))
        };
        files.iter().map(file).collect()
    }

    fn addresses(&self, field: Field<Texts>) -> Result<Vec<IpAddr>, LoadError> {
        let Some(field) = field.0 else { return Ok(Vec::new()) };
        let place = place(&field);
        match Vec::from(field.value).iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>() {
            Ok(addresses) if !addresses.is_empty() => Ok(addresses),
            _ => self.refuse(
                &place,
                "this is not an address or a list of them; write it as 10.1.2.3 or \"fd00::1\"",
            ),
        }
    }

    fn time(&self, at: Field<String>) -> Result<Option<Timestamp>, LoadError> {
        const REMEDY: &str =
            "this is not a time with its offset; write it as 2025-01-31T09:00:00Z or 2025-01-31T09:00+01:00";
        at.0.map(|at| at.value.parse().or_else(|_| self.refuse(&at, REMEDY))).transpose()
    }

    fn refuse<T, V>(&self, at: &Spanned<V>, message: &str) -> Result<T, LoadError> {
        Err(LoadError::at(self.0, at, message.to_owned()))
    }
}

fn value<T>(field: Field<T>) -> Option<T> {
    field.0.map(|field| field.value)
}

fn given<T>(field: &Field<T>) -> Option<Spanned<()>> {
    field.0.as_ref().map(place)
}

fn place<T>(value: &Spanned<T>) -> Spanned<()> {
    Spanned::new((), value.referenced, value.defined)
}
