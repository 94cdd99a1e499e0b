package scheduler

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/internal/ticker"
)

// A Client keeps schedules in Postgres, such as one for each tenant. An app has one as
// Schedules. Its errors match jobs.ErrInvalid, jobs.ErrNotFound and jobs.ErrConflict,
// so jobs.Fail answers them. It does not show or change the declared schedules.
type Client ticker.Ticker

func (c *Client) ticker() *ticker.Ticker { return (*ticker.Ticker)(c) }

// A Schedule is an entry that has been put. Its Payload is a json.RawMessage.
// The entry may be changed and put again.
type Schedule struct {
	Entry
	Next    time.Time // its next tick, in its zone
	Problem string    // why that has passed and not fired, if so
}

// Put stores an entry, in place of any with its Name. If that had the same Spec and Zone,
// no tick is lost or repeated. Otherwise the schedule counts from now.
func (c *Client) Put(ctx context.Context, entry Entry) error { return c.PutTx(ctx, nil, entry) }

// PutTx is [Client.Put] in the caller's transaction. The schedule's ticks wait until that ends.
func (c *Client) PutTx(ctx context.Context, tx *sqlx.Tx, entry Entry) error {
	return c.ticker().Put(ctx, tx, ticker.Entry(entry))
}

// Get returns the schedule with this name.
func (c *Client) Get(ctx context.Context, name string) (Schedule, error) {
	return c.GetTx(ctx, nil, name)
}

// GetTx is [Client.Get] in the caller's transaction.
func (c *Client) GetTx(ctx context.Context, tx *sqlx.Tx, name string) (Schedule, error) {
	s, err := c.ticker().Get(ctx, tx, name)
	return convert(s), err
}

// Delete removes the schedule with this name, if there is one. Jobs that it has submitted stay.
func (c *Client) Delete(ctx context.Context, name string) error { return c.DeleteTx(ctx, nil, name) }

// DeleteTx is [Client.Delete] in the caller's transaction.
func (c *Client) DeleteTx(ctx context.Context, tx *sqlx.Tx, name string) error {
	return c.ticker().Delete(ctx, tx, name)
}

// A Filter selects a page of schedules. Its zero value is the first 50.
type Filter struct {
	Prefix string // of their names
	After  string // the last name of the previous page
	Limit  int    // at most 1000
}

// List returns schedules in the order of their names.
func (c *Client) List(ctx context.Context, f Filter) ([]Schedule, error) {
	found, err := c.ticker().List(ctx, f.Prefix, f.After, f.Limit)
	if err != nil {
		return nil, err
	}
	page := make([]Schedule, len(found))
	for i, s := range found {
		page[i] = convert(s)
	}
	return page, nil
}

func convert(s ticker.Schedule) Schedule {
	return Schedule{Entry: Entry(s.Entry), Next: s.Next, Problem: s.Problem}
}
