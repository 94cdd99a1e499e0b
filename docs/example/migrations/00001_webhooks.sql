-- +goose Up
CREATE TABLE endpoints (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant       text NOT NULL,
    url          text NOT NULL,
    secret       text NOT NULL,
    paused_until timestamptz NOT NULL DEFAULT 'epoch',
    disabled_for text NOT NULL DEFAULT '' -- the error that disabled it, if one has
);
CREATE INDEX ON endpoints (tenant);

CREATE TABLE events (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    body   bytea NOT NULL
);

CREATE TABLE receipts (
    event_id     bigint REFERENCES events,
    endpoint_id  bigint REFERENCES endpoints,
    delivered_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (event_id, endpoint_id)
);

CREATE TABLE export_lines (
    export   uuid,
    event_id bigint,
    line     text NOT NULL,
    PRIMARY KEY (export, event_id)
);
