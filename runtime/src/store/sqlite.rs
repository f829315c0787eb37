//! The store as one SQLite file in the state folder.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Params, Row, Transaction, TransactionBehavior, params,
};

use super::{
    Begun, Kept, KeyedRequest, RequestKey, Sealed, Store, StoredApproval, UndoLimits, Update, Waiting,
};
use crate::error::Error;

const SCHEMA: &str = include_str!("schema.sql");
const VERSION: u32 = 1;
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// What a row takes beside its data.
const COST_OF_A_ROW: usize = 128;

/// Once open, it needs no further file, so threads under Landlock can use it.
pub(crate) struct Sqlite {
    connection: Mutex<Connection>,
    path: PathBuf,
    project: String,
}

impl Sqlite {
    pub(crate) fn open(path: PathBuf, project: &str) -> Result<Self, Error> {
        // SQLite does not wait for its lock while it turns a new file to write-ahead logging.
        let folder = path.parent().unwrap_or(&path);
        let turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let _turn = turn.map_err(Error::io("lock", folder))?;
        let (connection, version) = connect(&path).map_err(failed(&path))?;
        if version > VERSION {
            return Err(Error::Store(format!(
                "{} is from a later version of Paperclip; upgrade",
                path.display()
            )));
        }
        Ok(Self { connection: Mutex::new(connection), path, project: project.to_owned() })
    }

    fn writing<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T, Error> {
        let mut connection = self.connection.lock();
        let done = connection.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|writing| {
            let result = work(&writing)?;
            writing.commit().map(|()| result)
        });
        done.map_err(failed(&self.path))
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let connection = self.connection.lock();
        let rows = connection.prepare_cached(sql).and_then(|mut it| it.query_map(values, read)?.collect());
        rows.map_err(failed(&self.path))
    }
}

impl Store for Sqlite {
    fn sync(&self) -> Result<(), Error> {
        let connection = self.connection.lock();
        let synced =
            connection.execute_batch("PRAGMA synchronous = FULL; UPDATE syncs SET count = count + 1");
        synced.and(connection.execute_batch("PRAGMA synchronous = NORMAL")).map_err(failed(&self.path))
    }

    fn update_history(&self, session: &str, policy: &str, update: Update) -> Result<(), Error> {
        self.writing(|store| {
            let sql = "SELECT history FROM histories WHERE project = ? AND session = ? AND policy = ?";
            let updated = update(one(store, sql, params![self.project, session, policy])?);
            if let Ok(Some(history)) = &updated {
                let sql = "REPLACE INTO histories VALUES (?, ?, ?, ?)";
                run(store, sql, params![self.project, session, policy, history])?;
            }
            Ok(updated.map(drop))
        })?
    }

    fn hold(&self, waiting: &Waiting, summary: &[u8], held: &[u8]) -> Result<(), Error> {
        let Waiting { id, session, fingerprint, size, expires } = waiting;
        let (size, expires) = (size.cast_signed(), expires.as_millisecond());
        let values = params![self.project, id, session, fingerprint, size, expires, summary, held];
        self.writing(|store| {
            run(store, "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?)", values)
        })
    }

    fn waiting(&self, now: Timestamp) -> Result<Vec<Waiting>, Error> {
        let sql =
            "SELECT id, session, fingerprint, size, expires FROM approvals INDEXED BY approvals_still_held
            WHERE project = ? AND held IS NOT NULL AND expires > ? ORDER BY rowid";
        self.rows(sql, params![self.project, now.as_millisecond()], |row| {
            let (id, session, fingerprint) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let size = row.get::<_, i64>(3)?.cast_unsigned();
            Ok(Waiting { id, session, fingerprint, size, expires: time(row.get(4)?) })
        })
    }

    fn approval(&self, id: &str) -> Result<Option<StoredApproval>, Error> {
        let sql = "SELECT session, summary, answer, outcome FROM approvals WHERE project = ? AND id = ?";
        let read = |row: &Row| {
            let (session, summary) = (row.get(0)?, row.get(1)?);
            Ok(StoredApproval { session, summary, answer: row.get(2)?, outcome: row.get(3)? })
        };
        Ok(self.rows(sql, params![self.project, id], read)?.pop())
    }

    fn is_answered(&self, id: &str) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM approvals WHERE project = ? AND id = ? AND outcome IS NOT NULL";
        Ok(!self.rows(sql, params![self.project, id], |_| Ok(()))?.is_empty())
    }

    fn claim(&self, id: &str, answer: &[u8], now: Timestamp) -> Result<Option<Sealed>, Error> {
        self.writing(|store| {
            let sql = "SELECT held FROM approvals WHERE project = ? AND id = ? AND held IS NOT NULL AND expires > ?";
            let held = one(store, sql, params![self.project, id, now.as_millisecond()])?;
            if held.is_some() {
                let sql = "UPDATE approvals SET answer = ?, held = NULL WHERE project = ? AND id = ?";
                run(store, sql, params![answer, self.project, id])?;
            }
            Ok(held)
        })
    }

    fn conclude(&self, id: &str, outcome: &[u8]) -> Result<(), Error> {
        let sql = "UPDATE approvals SET outcome = ? WHERE project = ? AND id = ?";
        self.writing(|store| run(store, sql, params![outcome, self.project, id]))
    }

    fn take_outcome(&self, id: &str, outcome: &[u8], now: Timestamp) -> Result<bool, Error> {
        let sql = "UPDATE approvals SET outcome = NULL WHERE project = ? AND id = ? AND outcome = ? AND expires > ?";
        let values = params![self.project, id, outcome, now.as_millisecond()];
        self.writing(|store| Ok(store.prepare_cached(sql)?.execute(values)? == 1))
    }

    fn sweep_approvals(&self, now: Timestamp, forget: Timestamp) -> Result<(), Error> {
        self.writing(|store| {
            let sql = "DELETE FROM approvals WHERE project = ? AND expires <= ?";
            run(store, sql, params![self.project, forget.as_millisecond()])?;
            let sql =
                "UPDATE approvals SET held = NULL WHERE project = ? AND held IS NOT NULL AND expires <= ?";
            run(store, sql, params![self.project, now.as_millisecond()])
        })
    }

    fn take_announcement(&self, now: Timestamp, then: Timestamp) -> Result<Option<(String, u32)>, Error> {
        // One that has not been tried comes before any retry. Nothing is written unless one is due.
        let sql = "SELECT id, ifnull(attempts, 0) FROM approvals INDEXED BY approvals_still_held
            LEFT JOIN announcements USING (project, id)
            WHERE project = ?1 AND held IS NOT NULL AND expires > ?2 AND (attempts IS NULL OR due <= ?2)
            ORDER BY attempts, expires LIMIT 1";
        let due = self.rows(sql, params![self.project, now.as_millisecond()], |row| row.try_into())?.pop();
        let Some((id, attempts)): Option<(String, u32)> = due else { return Ok(None) };
        let sql = "INSERT INTO announcements VALUES (?1, ?2, 1, ?3)
            ON CONFLICT DO UPDATE SET attempts = attempts + 1, due = ?3 WHERE attempts = ?4";
        let values = params![self.project, id, then.as_millisecond(), attempts];
        let is_taken = self.writing(|store| store.prepare_cached(sql)?.execute(values))? == 1;
        Ok(is_taken.then_some((id, attempts)))
    }

    fn announce_again(&self, id: &str, due: Option<Timestamp>) -> Result<(), Error> {
        let sql = "UPDATE announcements SET due = ? WHERE project = ? AND id = ?";
        self.writing(|store| run(store, sql, params![due.map(Timestamp::as_millisecond), self.project, id]))
    }

    fn begin_request(
        &self,
        RequestKey { caller, key }: &RequestKey,
        KeyedRequest { session, fingerprint, attempt, .. }: &KeyedRequest,
        life: Range<Timestamp>,
        most: u32,
    ) -> Result<Begun, Error> {
        let read = |row: &Row| {
            let (session, fingerprint, attempt, response) = row.try_into()?;
            Ok(KeyedRequest { session, fingerprint, attempt, response })
        };
        self.writing(|store| {
            run(store, "DELETE FROM requests WHERE expires <= ?", [life.start.as_millisecond()])?;
            let sql =
                "SELECT session, fingerprint, attempt, response FROM requests WHERE caller = ? AND key = ?";
            if let Some(earlier) = store.prepare_cached(sql)?.query_row([caller, key], read).optional()? {
                return Ok(Begun::Earlier(earlier));
            }
            if one::<u32>(store, "SELECT count FROM request_totals WHERE caller = ?", [caller])? >= Some(most)
            {
                return Ok(Begun::Full);
            }
            let values = params![caller, key, session, fingerprint, attempt, life.end.as_millisecond()];
            run(store, "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, NULL)", values).map(|()| Begun::Now)
        })
    }

    fn end_request(
        &self,
        request: &RequestKey,
        response: Option<&[u8]>,
        most_bytes: u32,
    ) -> Result<(), Error> {
        let RequestKey { caller, key } = request;
        self.writing(|store| {
            let sql = "UPDATE requests SET attempt = NULL, response = ? WHERE caller = ? AND key = ?";
            run(store, sql, params![response, caller, key])?;
            let sql = "UPDATE requests SET response = NULL
                WHERE (SELECT bytes FROM request_totals WHERE caller = ?1) > ?2 AND rowid =
                (SELECT rowid FROM requests WHERE caller = ?1 AND response IS NOT NULL ORDER BY expires LIMIT 1)";
            while store.prepare_cached(sql)?.execute(params![caller, most_bytes])? > 0 {}
            Ok(())
        })
    }

    fn forget_request(&self, RequestKey { caller, key }: &RequestKey) -> Result<(), Error> {
        self.writing(|store| run(store, "DELETE FROM requests WHERE caller = ? AND key = ?", [caller, key]))
    }

    fn keep_undo(&self, kept: &Kept, data: &[u8], limits: UndoLimits) -> Result<(), Error> {
        let (size, now) = ((data.len() + COST_OF_A_ROW) as i64, kept.applied.as_millisecond());
        let expires = now.saturating_add(limits.age.as_millis().try_into().unwrap_or(i64::MAX));
        self.writing(|store| {
            let sql = "SELECT place + size FROM undo ORDER BY place DESC LIMIT 1";
            let place: i64 = one(store, sql, [])?.unwrap_or_default();
            let sql = "SELECT place FROM undo WHERE expires > ? ORDER BY place LIMIT 1";
            let first_current = one(store, sql, [now])?.unwrap_or(place);
            let first_to_fit = (place + size).saturating_sub_unsigned(limits.bytes);
            run(store, "DELETE FROM undo WHERE place < ?", [first_current.max(first_to_fit)])?;
            let values = params![place, size, self.project, kept.call, kept.session, now, expires, data];
            run(store, "INSERT INTO undo VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        })
    }

    fn kept(&self, now: Timestamp) -> Result<Vec<Kept>, Error> {
        self.writing(|store| run(store, "DELETE FROM undo WHERE expires <= ?", [now.as_millisecond()]))?;
        let sql = "SELECT place, call, session, applied FROM undo WHERE project = ? ORDER BY place DESC";
        self.rows(sql, [&self.project], |row| {
            Ok(Kept {
                place: row.get(0)?,
                call: row.get(1)?,
                session: row.get(2)?,
                applied: time(row.get(3)?),
            })
        })
    }

    fn undo_data(&self, place: i64) -> Result<Option<Sealed>, Error> {
        Ok(self.rows("SELECT data FROM undo WHERE place = ?", [place], |row| row.get(0))?.pop())
    }

    fn drop_undo(&self, call: &str) -> Result<(), Error> {
        // The call is nearly always the newest, where this search ends at once.
        let sql = "DELETE FROM undo WHERE place =
            (SELECT place FROM undo WHERE project = ? AND call = ? ORDER BY place DESC LIMIT 1)";
        self.writing(|store| run(store, sql, params![self.project, call]))
    }

    fn forget_session(&self, session: &str) -> Result<(), Error> {
        let forget = |table| format!("DELETE FROM {table} WHERE session = ?");
        let all = ["histories", "approvals", "undo", "requests"].map(forget);
        self.writing(|store| all.iter().try_for_each(|sql| run(store, sql, [session])))
    }
}

/// Gives the version that the file had.
fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL;
         PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
    )?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version == 0 {
        connection
            .execute_batch(&format!("BEGIN IMMEDIATE; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT"))?;
    }
    Ok((connection, version))
}

fn run(store: &Transaction, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    store.prepare_cached(sql)?.execute(values).map(drop)
}

fn one<T: rusqlite::types::FromSql>(
    store: &Transaction,
    sql: &str,
    values: impl Params,
) -> rusqlite::Result<Option<T>> {
    store.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

fn failed(path: &Path) -> impl FnOnce(rusqlite::Error) -> Error {
    move |cause| {
        let is_damaged =
            matches!(cause.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt));
        let remedy =
            ". Restore it, or move it aside, which resets every budget and drops approvals and undo data";
        Error::Store(format!(
            "cannot use {}: {cause}{}",
            path.display(),
            if is_damaged { remedy } else { "" }
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting() -> Waiting {
        Waiting {
            id: "id".into(),
            session: "s".into(),
            fingerprint: "f".into(),
            size: 0,
            expires: Timestamp::MAX,
        }
    }

    #[test]
    fn a_store_from_a_later_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Sqlite::open(folder.path().join("store"), "project");
        open().unwrap().connection.lock().pragma_update(None, "user_version", VERSION + 1).unwrap();
        assert!(open().is_err_and(|error| error.to_string().contains("later version")));
    }

    #[test]
    fn an_announcement_is_taken_by_one_until_it_is_due_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path().join("store"), "project").unwrap();
        store.hold(&waiting(), b"summary", b"held").unwrap();
        let taken = [0, 4, 5].map(|now| store.take_announcement(time(now), time(5)).unwrap());
        assert_eq!(taken, [Some(("id".into(), 0)), None, Some(("id".into(), 1))]);
    }

    #[test]
    fn a_callers_keys_are_bounded_in_number_size_and_age() {
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path().join("store"), "project").unwrap();
        let key = |name: &str| RequestKey { caller: name[..1].into(), key: name.into() };
        let attempt = Some("running".into());
        let request = KeyedRequest { session: "s".into(), fingerprint: "f".into(), attempt, response: None };
        let begin =
            |name, now| store.begin_request(&key(name), &request, time(now)..time(now + 10), 2).unwrap();
        for (name, now) in [("b1", 0), ("a1", 1), ("a2", 2)] {
            assert!(matches!(begin(name, now), Begun::Now));
            store.end_request(&key(name), Some(b"123456"), 10).unwrap();
        }
        assert!(matches!(begin("a3", 3), Begun::Full));
        let kept = |name| matches!(begin(name, 3), Begun::Earlier(KeyedRequest { response: Some(_), .. }));
        assert_eq!(["a1", "a2", "b1"].map(kept), [false, true, true]);
        assert!(matches!(begin("a1", 10), Begun::Earlier(KeyedRequest { attempt: None, .. })));
        assert!(matches!(begin("a3", 11), Begun::Now));
    }

    #[test]
    fn projects_that_share_a_file_do_not_share_approvals() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] =
            ["own", "other"].map(|name| Sqlite::open(folder.path().join("store"), name).unwrap());
        let now = Timestamp::now();
        own.hold(&waiting(), b"summary", b"held").unwrap();
        assert!(other.waiting(now).unwrap().is_empty() && other.claim("id", b"yes", now).unwrap().is_none());
        assert_eq!(own.claim("id", b"yes", now).unwrap().unwrap(), b"held");
    }
}
