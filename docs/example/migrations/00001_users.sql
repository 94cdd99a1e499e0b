-- +goose Up
CREATE TABLE users (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email       text NOT NULL UNIQUE,
    created_at  timestamptz NOT NULL DEFAULT now(),
    welcomed_at timestamptz
);

CREATE TABLE export_lines (
    export  uuid,
    user_id bigint,
    line    text NOT NULL,
    PRIMARY KEY (export, user_id)
);
