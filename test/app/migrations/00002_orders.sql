-- +goose Up
CREATE TABLE orders ();

-- +goose Down
DROP TABLE orders;
