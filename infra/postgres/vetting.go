package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// This file decides whether a pooled connection is fit for another call. One
// that is in steady use costs a glance at its socket, and no round trip.

const (
	// trustFor is how long after its last call a connection is used without an
	// inspection. A firewall or a failover can end one without a word.
	trustFor = time.Second

	// brandNewFor is how long after its handshake a connection needs no vetting.
	brandNewFor = 100 * time.Millisecond

	// minAnswerWithin is the least time that an inspection is given.
	minAnswerWithin = 500 * time.Millisecond

	// readOnlyLifetime is how long a connection that cannot write is kept. It
	// may never recover, while a new one may reach the new primary.
	readOnlyLifetime = time.Second
)

// alarms tell all connections to a database what one of them found out.
type alarms struct {
	readOnly alarm // the server refused a write: the others are inspected
	silence  alarm // an inspection got no answer: the idle ones are dropped
}

type alarm struct{ last atomic.Pointer[time.Time] }

func (a *alarm) raise() { a.last.Store(new(time.Now())) }

func (a *alarm) raisedSince(t time.Time) bool {
	last := a.last.Load()
	return last != nil && last.After(t)
}

// ResetSession is called by database/sql before it uses a connection again.
func (c *connection) ResetSession(ctx context.Context) error {
	c.vetted = true
	if !c.IsValid() || c.alarms.silence.raisedSince(c.heard) || !sockets.Quiet(c.line.socket) {
		return driver.ErrBadConn
	}
	if time.Since(c.heard) < trustFor && !c.alarms.readOnly.raisedSince(c.inspected) {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, c.answerWithin)
	defer cancel()
	err := c.line.during(limited, c.inspect)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		c.alarms.silence.raise()
	}
	if err != nil || !c.IsValid() {
		return driver.ErrBadConn
	}
	return nil
}

// vetOnce is for a connection that database/sql opened for a caller who gave
// up. It may lie idle for long, and gets no ResetSession before its first use.
func (c *connection) vetOnce(ctx context.Context) error {
	if c.vetted || time.Since(c.opened) < brandNewFor {
		c.vetted = true
		return nil
	}
	return c.ResetSession(ctx)
}

// IsValid is called by database/sql before it keeps a connection.
func (c *connection) IsValid() bool {
	expired := c.readOnly && time.Since(c.opened) > readOnlyLifetime
	return !expired && c.driverConn.IsValid()
}

// inspect asks the server about the session. The caller bounds the wait.
func (c *connection) inspect() error {
	query := "SELECT pg_catalog.current_setting('transaction_read_only')"
	if c.own {
		query += ownSettingColumns()
	}
	c.inspected = time.Now()
	rows, err := c.driverConn.QueryContext(context.Background(), query, nil)
	if err != nil {
		return err
	}
	row := make([]driver.Value, len(rows.Columns()))
	if err := errors.Join(rows.Next(row), rows.Close()); err != nil {
		return err
	}
	c.heard = time.Now()
	c.readOnly = row[0] == "on"
	c.noteOwnSettings(row[1:])
	return nil
}

// Close leaves a read-only connection in mid-transaction. A pooler then closes
// its own connection to the server, which would else stay read-only for good.
func (c *connection) Close() error {
	if c.readOnly {
		defer time.AfterFunc(cancelGrace, c.line.hangUp).Stop()
		_, _ = c.driverConn.ExecContext(context.Background(), "BEGIN", nil)
	}
	return c.driverConn.Close()
}
