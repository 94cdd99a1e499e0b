package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/lib/pq"
)

// IsOutage reports whether err says that the server is away, full or too slow,
// so that the same call may succeed later.
func IsOutage(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || inClass(err, "08", "53", "57", "25", "40") || slices.ContainsFunc(
		[]error{driver.ErrBadConn, context.DeadlineExceeded, io.EOF, io.ErrUnexpectedEOF},
		func(target error) bool { return errors.Is(err, target) })
}

// IsRefusal reports whether the server refused a statement for the data in it.
func IsRefusal(err error) bool { return inClass(err, "22", "23", "54") }

func inClass(err error, classes ...string) bool {
	e, ok := errors.AsType[*pq.Error](err)
	return ok && slices.Contains(classes, string(e.Code.Class()))
}
