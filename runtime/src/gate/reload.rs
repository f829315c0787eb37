//! Takes up a policy whose files have changed. Each call looks first, so no call runs under one that has been replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paperclip_guardrails::Source;

use super::in_force::{self, InForce, Shadow};
use super::{Core, Gate};
use crate::config::Config;
use crate::error::Error;
use crate::files::disk::Stamp;

/// A file that is half written can be a valid policy without its last blocks, so it must first be still for this long.
const STILL_FOR: Duration = Duration::from_millis(100);
const MOST_WAITS: usize = 20;

/// What came of a change to the policy's files. It is in the log by the time that you hear of it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Reload {
    /// The new policy is in force.
    Loaded,
    /// The last good policy stays in force.
    Refused(Error),
    /// The live policy is not affected, and the last good shadow stays beside it.
    ShadowRefused(Error),
}

pub(super) struct Current {
    pub(super) in_force: Arc<InForce>,
    pub(super) seen: Seen,
    /// What was last wrong, so that it is told once.
    pub(super) fault: Option<String>,
}

/// The state of each of the policy's files and folders, from before they were read.
pub(super) struct Seen(Vec<(PathBuf, Option<Stamp>)>);

impl Gate {
    /// Takes up any change to the policy's files now, as the next call would, and gives the digest of the one in force.
    pub fn refresh(&self) -> Result<String, Error> {
        Ok(self.0.in_force()?.digest.clone())
    }
}

impl Seen {
    pub(super) fn now(config: &Config) -> Self {
        Self(
            config
                .watched()
                .into_iter()
                .chain(config.pin_file())
                .map(|path| (path.clone(), stamp(&path)))
                .collect(),
        )
    }

    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.0.iter_mut().map(|(path, _)| path)
    }

    fn still_holds(&self) -> bool {
        self.0.iter().all(|(path, seen)| stamp(path) == *seen)
    }
}

impl Core {
    pub(super) fn in_force(self: &Arc<Self>) -> Result<Arc<InForce>, Error> {
        if let current = self.current.read()
            && current.seen.still_holds()
        {
            return Ok(Arc::clone(&current.in_force));
        }
        self.unconfined(|core| {
            let mut current = core.current.write();
            let news = if current.seen.still_holds() { None } else { core.reload(&mut current)? };
            let in_force = Arc::clone(&current.in_force);
            drop(current);
            news.iter().zip(&core.on_reload).for_each(|(news, listener)| listener(news));
            Ok(in_force)
        })
    }

    /// Gives nothing if there is nothing new to tell.
    fn reload(&self, current: &mut Current) -> Result<Option<Reload>, Error> {
        let read_when_still = |_| {
            let seen = Seen::now(&self.config);
            std::thread::sleep(STILL_FOR);
            let read = (self.config.policy_sources(), Shadow::load(&self.config, &self.tools));
            seen.still_holds().then_some((seen, read))
        };
        let Some((seen, (sources, shadow))) = (0..MOST_WAITS).find_map(read_when_still) else {
            return Ok(None);
        };
        let old = Arc::clone(&current.in_force);
        let (shadow, shadow_fault) =
            shadow.map_or_else(|why| (old.shadow.clone(), Some(why)), |new| (new, None));
        let loaded = sources.and_then(|sources| Ok((self.load(&sources, &old, shadow)?, sources)));

        let digests =
            |it: &InForce| (it.digest.clone(), it.shadow.as_ref().map(|shadow| shadow.digest.clone()));
        let fault = loaded.as_ref().err().or(shadow_fault.as_ref()).map(Error::to_string);
        let is_news =
            fault != current.fault || loaded.as_ref().is_ok_and(|(new, _)| digests(new) != digests(&old));
        if is_news {
            let (in_force, sources) =
                loaded.as_ref().map_or((&*old, None), |(new, sources)| (new, Some(&sources[..])));
            self.operator.reload(&self.log, in_force, sources, fault.as_deref())?;
        }
        (current.seen, current.fault) = (seen, fault);
        let news = match loaded {
            Ok((new, _)) => {
                self.update_workers(&new);
                current.in_force = Arc::new(new);
                shadow_fault.map_or(Reload::Loaded, Reload::ShadowRefused)
            }
            Err(why) => Reload::Refused(why),
        };
        Ok(is_news.then_some(news))
    }

    fn load(&self, sources: &[Source], old: &InForce, shadow: Option<Arc<Shadow>>) -> Result<InForce, Error> {
        let trusted = self.config.check_trust(&self.config.state()?, sources)?;
        let mut project = in_force::project(&self.config, sources, self.protected.clone(), trusted)?;
        in_force::fit(&mut project.policy, &self.tools)?;
        // A server's own threads are under the first ceiling, and spare a hand-over for as long as it holds.
        let threads = if in_force::have_same_ceiling(&old.project.disk, &project.disk) {
            Arc::clone(&old.threads)
        } else {
            let (log, keeper) = (self.state.audit_folder(), &self.sandbox.launcher.keeper);
            in_force::start_threads(&self.config, &project.disk, &log, keeper)?.0
        };
        Ok(InForce { project, digest: in_force::digest_of(sources), threads, shadow })
    }

    fn update_workers(&self, new: &InForce) {
        let folders = in_force::folders(&new.project);
        if std::mem::replace(&mut *self.sandbox.folders.lock(), folders.clone()) != folders {
            self.sandbox.pool.retire_all();
        }
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    std::fs::metadata(path).ok().as_ref().map(Stamp::of)
}
