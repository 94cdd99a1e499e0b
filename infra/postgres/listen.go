package postgres

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/internal/sockets"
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
// a call, so this one waits for the socket to have bytes, and then makes an empty
// call. One that comes on the heels of its reply waits for the next.
func (c *connection) listen(channel string, hear func(payload string)) error {
	pq.SetNotificationHandler(c.driverConn, func(n *pq.Notification) { hear(n.Extra) })
	command := "LISTEN " + pq.QuoteIdentifier(channel)
	if _, err := c.driverConn.ExecContext(context.Background(), command, nil); err != nil {
		return err
	}
	hear("")
	for !c.readOnly && !c.alarms.readOnly.raisedSince(c.opened) && !c.alarms.silence.raisedSince(c.opened) {
		err := sockets.AwaitBytes(c.line.socket, relistenEvery)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err != nil {
			return err
		}
		if _, err := c.driverConn.ExecContext(context.Background(), ";", nil); err != nil {
			return err
		}
	}
	return nil
}
