-- Times are milliseconds since 1970, but for `minute`, which counts minutes.
CREATE TABLE state (id INTEGER PRIMARY KEY CHECK (id = 1), json TEXT NOT NULL);
-- The empty name stands for all packets.
CREATE TABLE rules (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE minutes (
    rule INTEGER NOT NULL, minute INTEGER NOT NULL,
    passed INTEGER NOT NULL, dropped INTEGER NOT NULL, would_drop INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (rule, minute)
) WITHOUT ROWID;
CREATE TABLE marks (
    first INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, last INTEGER NOT NULL,
    PRIMARY KEY (first, kind, text)
) WITHOUT ROWID;
CREATE TABLE drops (
    source TEXT NOT NULL, rule TEXT NOT NULL, reason TEXT NOT NULL, first INTEGER NOT NULL,
    last INTEGER NOT NULL, service TEXT NOT NULL, packets INTEGER NOT NULL, is_known INTEGER NOT NULL,
    PRIMARY KEY (source, rule, reason, first)
) WITHOUT ROWID;
-- `spared` has six bytes for each source that was known throughout, sorted. It is null if nobody is spared.
CREATE TABLE doubts (
    first INTEGER NOT NULL, last INTEGER NOT NULL, service TEXT, share_passed REAL, spared BLOB
);
