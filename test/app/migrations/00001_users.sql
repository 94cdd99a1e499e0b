-- +goose Up
CREATE TABLE users (name text);

-- +goose Down
DROP TABLE users;
