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

-- Apart from `approvals`, whose rows are too large to rewrite at each attempt.
-- `due` is null once the webhook has been told, or given up on.
CREATE TABLE announcements (
  project TEXT NOT NULL,
  id TEXT NOT NULL,
  attempts INTEGER NOT NULL,
  due INTEGER,
  PRIMARY KEY (project, id)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER approval_dropped AFTER DELETE ON approvals BEGIN
  DELETE FROM announcements WHERE project = old.project AND id = old.id;
END;

-- Requests with an idempotency key. `caller` and `key` are hashes, and the first covers the project.
-- `attempt` is null once the request has ended.
CREATE TABLE requests (
  caller TEXT NOT NULL,
  key TEXT NOT NULL,
  session TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  attempt TEXT,
  expires INTEGER NOT NULL,
  response BLOB,
  PRIMARY KEY (caller, key)
) STRICT;
CREATE INDEX requests_by_expiry ON requests (expires);
CREATE INDEX requests_with_response ON requests (caller, expires) WHERE response IS NOT NULL;

-- So that a caller's limits are checked without adding up its rows.
CREATE TABLE request_totals (
  caller TEXT PRIMARY KEY,
  count INTEGER NOT NULL,
  bytes INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TRIGGER request_begun AFTER INSERT ON requests BEGIN
  INSERT INTO request_totals VALUES (new.caller, 1, 0) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER response_changed AFTER UPDATE OF response ON requests BEGIN
  UPDATE request_totals SET bytes = bytes + ifnull(length(new.response), 0) - ifnull(length(old.response), 0)
    WHERE caller = new.caller;
END;
CREATE TRIGGER request_dropped AFTER DELETE ON requests BEGIN
  UPDATE request_totals SET count = count - 1, bytes = bytes - ifnull(length(old.response), 0)
    WHERE caller = old.caller;
  DELETE FROM request_totals WHERE caller = old.caller AND count = 0;
END;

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
