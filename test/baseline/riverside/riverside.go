// Package riverside sets River up for the benchmarks, tuned for speed.
package riverside

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// Ping is the payload of worker:ping.
type Ping struct {
	Message  string `json:"message,omitempty"`
	Duration string `json:"duration,omitempty"`
}

// Kind implements river.JobArgs.
func (Ping) Kind() string { return "ping" }

// Open migrates the database, and returns a client with as many connections as
// lastcall may have.
func Open(url string, cfg *river.Config) (*river.Client[pgx.Tx], *pgxpool.Pool, error) {
	pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=19")
	if err != nil {
		return nil, nil, err
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	if err != nil {
		return nil, nil, err
	}
	if _, err := migrator.Migrate(context.Background(), rivermigrate.DirectionUp, nil); err != nil {
		return nil, nil, err
	}
	cfg.FetchCooldown = time.Millisecond
	client, err := river.NewClient(riverpgxv5.New(pool), cfg)
	return client, pool, err
}
