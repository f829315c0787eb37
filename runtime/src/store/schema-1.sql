-- Times are milliseconds since 1970. Large values come last, so that a scan does not read them.

CREATE TABLE histories (
  project TEXT NOT NULL,
  session TEXT NOT NULL,
  policy TEXT NOT NULL,
  history BLOB NOT NULL,
  PRIMARY KEY (project, session, policy)
) STRICT, WITHOUT ROWID;

CREATE TABLE approvals (
  project TEXT NOT NULL,
  id TEXT NOT NULL,
  session TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  size INTEGER NOT NULL,
  expires INTEGER NOT NULL,
  answer BLOB,
  outcome BLOB,
  summary BLOB NOT NULL,
  held BLOB,
  PRIMARY KEY (project, id)
) STRICT;
CREATE INDEX approvals_by_expiry ON approvals (project, expires);
CREATE INDEX approvals_still_held ON approvals (project, expires) WHERE held IS NOT NULL;

-- `place` is the total size of all the rows before, so the oldest can be dropped without adding up the rest.
CREATE TABLE undo (
  place INTEGER PRIMARY KEY,
  size INTEGER NOT NULL,
  project TEXT NOT NULL,
  call TEXT NOT NULL,
  session TEXT NOT NULL,
  applied INTEGER NOT NULL,
  expires INTEGER NOT NULL,
  data BLOB NOT NULL
) STRICT;

-- Writing here is how a sync is asked for.
CREATE TABLE syncs (count INTEGER NOT NULL) STRICT;
INSERT INTO syncs VALUES (0);

PRAGMA user_version = 1;
