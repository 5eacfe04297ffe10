CREATE TABLE sessions (
    position   INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL, -- milliseconds since 1970
    record     TEXT NOT NULL     -- JSON
) STRICT;

CREATE TABLE runs (
    position        INTEGER PRIMARY KEY AUTOINCREMENT,
    id              TEXT NOT NULL UNIQUE,
    session_id      TEXT NOT NULL,
    target          TEXT NOT NULL,
    kind            TEXT NOT NULL,
    state           TEXT NOT NULL,
    created_at      INTEGER NOT NULL,
    idempotency_key TEXT UNIQUE,
    unsealed        INTEGER NOT NULL DEFAULT 0, -- it has ended, and the evidence lacks its output's digest
    gpus_until      INTEGER,                    -- its end, if it held GPUs
    record          TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_session ON runs (session_id);
CREATE INDEX runs_by_state ON runs (state);
CREATE INDEX runs_unsealed ON runs (position) WHERE unsealed;
CREATE INDEX runs_with_gpus ON runs (position, gpus_until) WHERE gpus_until IS NOT NULL;

CREATE TABLE grants (
    position   INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    expires_at INTEGER NOT NULL,
    record     TEXT NOT NULL
) STRICT;
CREATE INDEX grants_by_expiry ON grants (expires_at);

-- The text of each config that took effect. The evidence says which one holds.
CREATE TABLE configs (
    sha256 TEXT PRIMARY KEY,
    text   TEXT NOT NULL
) STRICT;

CREATE TABLE inputs (
    run_id TEXT PRIMARY KEY,
    stdin  BLOB NOT NULL
) STRICT;

CREATE TABLE evidence (
    sequence INTEGER PRIMARY KEY,
    run_id   TEXT,
    body     TEXT NOT NULL, -- JSON, exactly as it was hashed
    hash     TEXT NOT NULL  -- SHA-256 of the previous hash, a newline and the body
) STRICT;
CREATE INDEX evidence_by_run ON evidence (run_id);
