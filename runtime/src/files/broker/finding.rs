//! The request behind WASI's `open` and `stat`. It hands out nothing that later requests rely on.

use std::path::Path;

use paperclip_guardrails::Access;
use rustix::io::Errno;

use super::{Broker, Purpose, Refusal};
use crate::files::resolve::{LastLink, Place};
use crate::sandbox::protocol::{Found, Intent, Kind, Metadata};

impl Broker<'_> {
    pub(super) fn find(
        &mut self,
        given: &str,
        last_link: LastLink,
        intent: Intent,
    ) -> Result<Found, Refusal> {
        let seen = self.look_at(given, last_link);
        let visible = seen.is_ok();
        let place = match (seen, intent) {
            (Err(Refusal::Io(error)), _) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                return Ok(Found::Loop);
            }
            (Ok(place), _) if intent != Intent::Write || place.kind == Some(Kind::Folder) => place,
            (Err(refusal), Intent::Look) => return Err(refusal),
            (_, Intent::Write) if self.is_for_native_code => {
                self.admit(given, Access::Write, last_link, Purpose::Use)?
            }
            (_, Intent::Write) => self.admit_to_open(given, Access::Write, last_link)?,
            _ => self.admit_to_open(given, Access::Read, last_link)?,
        };
        let metadata = match place.kind {
            None => return self.absence(place),
            Some(Kind::File | Kind::Folder) if visible => self.metadata(&place)?,
            // The size of a link would tell of its target's name.
            Some(kind) => Metadata { kind, size: 0, mode: 0, created: 0, modified: 0, accessed: 0 },
        };
        Ok(Found::Present { real: place.real, metadata })
    }

    /// A forbidden open counts towards the verdict. Any other does once the file is read or changed.
    fn admit_to_open(&mut self, given: &str, access: Access, last_link: LastLink) -> Result<Place, Refusal> {
        self.admit(given, access, last_link, Purpose::Look)
            .or_else(|_| self.admit(given, access, last_link, Purpose::Use))
    }

    /// Says what is wrong with the folder above only if the call could look at that for itself.
    fn absence(&mut self, Place { real, .. }: Place) -> Result<Found, Refusal> {
        let view = self.staging.view();
        let mut above = real.ancestors().skip(1).map(|above| view.kind(above).map(|kind| (above, kind)));
        let Some((folder, kind)) = above.next().transpose()?.filter(|(_, kind)| *kind != Some(Kind::Folder))
        else {
            return Ok(Found::Free { real });
        };
        let nearest = above.map_while(Result::ok).find(|(_, kind)| kind.is_some()).filter(|_| kind.is_none());
        let (obstacle, found) = match nearest.unwrap_or((folder, kind)) {
            (file, Some(Kind::File | Kind::Other)) => (file, Found::InAFile),
            _ if self.is_above_a_grant(folder) => return Ok(Found::Free { real }),
            _ => (folder, Found::NoFolder),
        };
        let visible = self.look_at(&obstacle.to_string_lossy(), LastLink::Keep).is_ok();
        Ok(if visible { found } else { Found::Free { real } })
    }

    /// Such folders are made as they are needed.
    fn is_above_a_grant(&self, folder: &Path) -> bool {
        let mut grants = self.project.policy.grants_of(&self.grants.rules).into_iter();
        grants.any(|grant| Path::new(&grant.folder).starts_with(folder))
            || (self.grants.paths.is_some() && self.grants.lead_through(folder))
    }
}
