package postgres

import (
	"context"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/wait"
)

// relistenEvery spaces the listener's connections, and its looks at the alarms.
const relistenEvery = time.Second

// Listen calls hear with the payload of each notification on channel until ctx
// ends, and with "" when some may have been missed. None passes through
// PgBouncer, so callers also poll.
func (p *Pool) Listen(ctx context.Context, channel string, hear func(payload string)) {
	for ctx.Err() == nil {
		next := time.After(relistenEvery)
		if conn, err := p.connector.connect(ctx); err == nil { // callers' polls report an outage
			_ = conn.line.during(ctx, func() error { return conn.listen(channel, hear) })
			_ = conn.Close()
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

// listen returns when the connection fails, or may be on a former primary.
//
// lib/pq's listener takes only a connection string, and so would connect by
// other rules than the pools. A plain connection reads notifications only during
// a call, so this one makes a call that never reaches the server, and never ends.
func (c *connection) listen(channel string, hear func(payload string)) error {
	pq.SetNotificationHandler(c.driverConn, func(n *pq.Notification) { hear(n.Extra) })
	command := "LISTEN " + pq.QuoteIdentifier(channel)
	if _, err := c.driverConn.ExecContext(context.Background(), command, nil); err != nil {
		return err
	}
	hear("")
	if c.readOnly {
		return errReadOnly
	}

	listening, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for wait.For(listening, relistenEvery) {
			if c.mayBeOnFormerPrimary() {
				c.line.hangUp()
			}
		}
	}()
	c.line.muted.Store(true)
	_, err := c.driverConn.ExecContext(context.Background(), ";", nil)
	return err
}

func (c *connection) mayBeOnFormerPrimary() bool {
	return c.alarms.readOnly.raisedSince(c.opened) || c.alarms.silence.raisedSince(c.opened)
}
