package postgres

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/lib/pq"
)

// relistenEvery spaces the listener's connections, and its looks at the alarms.
const relistenEvery = time.Second

// Listen signals wake after each notification on channel until ctx ends. It also
// signals when one may have been missed. None passes through PgBouncer, so
// callers also poll.
func (p *Pool) Listen(ctx context.Context, channel string, wake chan<- struct{}) {
	for ctx.Err() == nil {
		next := time.After(relistenEvery)
		if conn, err := p.connector.connect(ctx); err == nil { // callers' polls report an outage
			_ = conn.line.during(ctx, func() error { return conn.listen(channel, wake) })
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
// other rules than the pools. This one needs no protocol: the server sends an
// idle session nothing but notifications and its farewell, so any bytes will do.
func (c *connection) listen(channel string, wake chan<- struct{}) error {
	command := "LISTEN " + pq.QuoteIdentifier(channel)
	if _, err := c.driverConn.ExecContext(context.Background(), command, nil); err != nil {
		return err
	}
	signal(wake)
	socket := c.line.socket
	buffer := make([]byte, 4096)
	for !c.readOnly && !c.alarms.readOnly.raisedSince(c.opened) && !c.alarms.silence.raisedSince(c.opened) {
		if err := socket.SetReadDeadline(time.Now().Add(relistenEvery)); err != nil {
			return err
		}
		_, err := socket.Read(buffer)
		if err == nil {
			signal(wake)
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return nil
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
