-- Schema 1. Each `record` is protobuf, as in records.rs. A column of text holds only a checked name or a digest, so no
-- user's data can break a commit.

CREATE TABLE cluster (
    is_the_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_only_row),
    version bigint NOT NULL,
    tag text NOT NULL,
    key_fingerprint text,
    -- What a worker may hold from the store that this one was restored from.
    longest_lease_ms bigint NOT NULL DEFAULT 0
);

CREATE SEQUENCE counter;

-- It follows the clock, so that it stays new when the database goes back in time.
CREATE FUNCTION new_epoch(after bigint) RETURNS bigint LANGUAGE sql AS $$
    SELECT greatest((extract(epoch FROM clock_timestamp()) * 1000)::bigint, after / 1000 + 1) * 1000
        + nextval('counter') % 1000
$$;

-- Each commit locks its member's row, and never changes it: that would be slow beside an open snapshot.
CREATE TABLE member (
    epoch bigint PRIMARY KEY,
    address text NOT NULL,
    version text NOT NULL,
    lease_ms bigint NOT NULL,
    is_leaving boolean NOT NULL DEFAULT false,
    -- It is writing a backup, so no blob is removed.
    is_copying boolean NOT NULL DEFAULT false
);

-- The number of each member's last commit. It stays when the member goes.
CREATE TABLE beat (
    member bigint,
    number bigint,
    PRIMARY KEY (member, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);

-- For the dashboard.
CREATE TABLE report (
    member bigint PRIMARY KEY REFERENCES member ON DELETE CASCADE,
    record bytea NOT NULL
);

CREATE TABLE namespace (
    name text PRIMARY KEY,
    owner bigint REFERENCES member ON DELETE SET NULL,
    epoch bigint NOT NULL DEFAULT 0,
    previous_epoch bigint NOT NULL DEFAULT 0,
    -- The length of its owner's leases; and how long after `assigned_at` those of earlier owners may last.
    lease_ms bigint NOT NULL DEFAULT 0,
    earlier_leases_ms bigint NOT NULL DEFAULT 0,
    assigned_at timestamptz NOT NULL DEFAULT now()
);

-- Fails the transaction unless the member is there, and this is its next commit. The lock keeps an eviction out until
-- the transaction has ended, so no write of an old owner lands after the new one has read.
CREATE FUNCTION fence(own_epoch bigint, own_number bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM member WHERE epoch = own_epoch FOR NO KEY UPDATE;
    IF FOUND THEN
        DELETE FROM beat WHERE member = own_epoch AND number = own_number - 1;
    END IF;
    IF NOT FOUND THEN
        RAISE 'commit % of member % is refused', own_number, own_epoch USING ERRCODE = 'DW001';
    END IF;
    INSERT INTO beat VALUES (own_epoch, own_number);
END $$;

-- The beat is read again under the lock, since a commit may have been under way.
CREATE FUNCTION evict(own_epoch bigint, seen_beat bigint) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM FROM member WHERE epoch = own_epoch FOR UPDATE;
    DELETE FROM member
    WHERE epoch = own_epoch AND EXISTS (SELECT FROM beat WHERE member = own_epoch AND number = seen_beat);
    RETURN FOUND;
END $$;

CREATE TABLE run (
    id text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    -- As in droveway.v1.Status: 3 is running.
    status bigint NOT NULL,
    ended_at_ms bigint NOT NULL,
    is_admitted boolean NOT NULL,
    batch text NOT NULL,
    key text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    workflow text NOT NULL,
    first_workflow text NOT NULL,
    -- Twelve bytes each.
    facets bytea NOT NULL,
    header bytea NOT NULL,
    summary bytea NOT NULL,
    dormancy bytea
);
-- POSIX sorts as C does. The planner takes it for another order, and so cannot take one of the three indexes for another.
CREATE INDEX ON run (namespace, id COLLATE "POSIX");
CREATE INDEX ON run (namespace COLLATE "POSIX", status, id COLLATE "POSIX");

CREATE TABLE facet (
    facet bytea,
    run text COLLATE "C",
    PRIMARY KEY (facet, run)
);

-- The newest runs below `below` that have the status, unless it is 0, and all the facets. Each index skips to the run
-- that the last one has found, so runs that match no filter cost nothing.
CREATE FUNCTION list_runs(own_namespace text, own_status bigint, own_facets bytea[], below text, wanted bigint)
RETURNS SETOF bytea LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidate text COLLATE "C";
    agreed text COLLATE "C";
    own_facet bytea;
    own_summary bytea;
BEGIN
    WHILE wanted > 0 LOOP
        IF own_status = 0 THEN
            SELECT id, summary INTO candidate, own_summary FROM run
            WHERE namespace = own_namespace AND id COLLATE "POSIX" < below ORDER BY id COLLATE "POSIX" DESC LIMIT 1;
        ELSE
            SELECT id, summary INTO candidate, own_summary FROM run
            WHERE namespace COLLATE "POSIX" = own_namespace AND status = own_status AND id COLLATE "POSIX" < below
            ORDER BY id COLLATE "POSIX" DESC LIMIT 1;
        END IF;
        agreed := candidate;
        FOREACH own_facet IN ARRAY own_facets LOOP
            SELECT max(run) INTO agreed FROM facet WHERE facet = own_facet AND run <= agreed;
        END LOOP;
        EXIT WHEN agreed IS NULL;
        IF agreed = candidate THEN
            RETURN NEXT own_summary;
            wanted := wanted - 1;
            below := agreed;
        ELSE
            below := agreed || '+';
        END IF;
    END LOOP;
END $$;

-- The changes that one commit made to one run, under the sequence number of the last.
CREATE TABLE change (
    run text COLLATE "C",
    last bigint,
    record bytea NOT NULL,
    PRIMARY KEY (run, last)
);

CREATE TABLE log (
    run text COLLATE "C",
    name text COLLATE "C",
    record bytea NOT NULL,
    PRIMARY KEY (run, name)
);

CREATE TABLE checkpoint (
    run text COLLATE "C",
    task text COLLATE "C",
    index bigint,
    record bytea NOT NULL,
    PRIMARY KEY (run, task, index)
);

CREATE TABLE entry (
    run text COLLATE "C",
    conversation text COLLATE "C",
    id bigint,
    record bytea NOT NULL,
    PRIMARY KEY (run, conversation, id)
);

CREATE TABLE session (
    run text COLLATE "C" PRIMARY KEY,
    record bytea NOT NULL
);

-- The summary of a run that was deleted, until its events are published.
CREATE TABLE deleted_run (
    run text COLLATE "C" PRIMARY KEY,
    record bytea NOT NULL
);

-- The blobs that a run's records name, so that a sweep need not read those.
CREATE TABLE run_blob (
    run text COLLATE "C",
    digest text COLLATE "C",
    role text CHECK (role IN ('entry', 'file_list', 'other')),
    PRIMARY KEY (run, digest, role)
);

CREATE TABLE blob_generation (
    namespace text,
    digest text COLLATE "C",
    generation bigint NOT NULL,
    PRIMARY KEY (namespace, digest)
);

CREATE TABLE key_use (
    key text COLLATE "C",
    position bigint,
    record bytea NOT NULL,
    PRIMARY KEY (key, position)
);

CREATE TABLE cached (
    key text COLLATE "C",
    at_ms bigint,
    until_ms bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (key, at_ms)
);

CREATE TABLE rate_start (
    epoch bigint,
    number bigint,
    namespace text NOT NULL,
    until_ms bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (epoch, number)
);

CREATE TABLE schedule (
    namespace text,
    name_digest text,
    record bytea NOT NULL,
    PRIMARY KEY (namespace, name_digest)
);

-- All but the newest, which is in `schedule`.
CREATE TABLE workflow_version (
    namespace text,
    name_digest text,
    number bigint,
    record bytea NOT NULL,
    PRIMARY KEY (namespace, name_digest, number)
);

CREATE TABLE quota (
    namespace text PRIMARY KEY,
    record bytea NOT NULL
);

-- The two numbers go before those in the record. A row changes with many commits, so its page keeps room for that.
CREATE TABLE tally (
    namespace text,
    batch text,
    ending text,
    runs bigint NOT NULL,
    last_at_ms bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (namespace, batch, ending)
) WITH (fillfactor = 50);

CREATE TABLE secret (
    namespace text,
    name text,
    record bytea NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE token (
    namespace text,
    name text,
    -- Their sum tells the members that a token has changed.
    revision bigint NOT NULL DEFAULT nextval('counter'),
    record bytea NOT NULL,
    PRIMARY KEY (namespace, name)
);

-- In these two, `position` gives the order, since the epochs of members do not.
CREATE TABLE journal (
    epoch bigint,
    number bigint,
    namespace text,
    position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    weight bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (epoch, number, namespace)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);

CREATE TABLE audit (
    namespace text,
    epoch bigint,
    number bigint,
    position bigint GENERATED ALWAYS AS IDENTITY,
    last_at_ms bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (namespace, epoch, number)
);
CREATE INDEX ON audit (namespace COLLATE "POSIX", position);
