package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/lib/pq"
)

// The server's error codes that this package acts on.
const (
	protocolViolation    = "08P01"
	featureNotSupported  = "0A000"
	activeTransaction    = "25001"
	readOnlyTransaction  = "25006"
	idleInTxTimeout      = "25P03"
	transactionTimeout   = "25P04"
	invalidAuthorization = "28000"
	serializationFailure = "40001"
	lockNotAvailable     = "55P03"
)

var (
	errNoWrites = errors.New("cannot take writes")
	errReadOnly = fmt.Errorf("%w: it is read-only", errNoWrites)
)

// A misuse is the caller's own doing, whatever its code suggests.
type misuse struct{ error }

func (m misuse) Unwrap() error { return m.error }

// IsOutage reports whether err says that the server is away, full, read-only or
// too busy, so that the same call may succeed later. A mistake in the program,
// such as the use of an aborted transaction, is no outage.
func IsOutage(err error) bool {
	if _, ok := errors.AsType[misuse](err); ok {
		return false
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	outages := []error{driver.ErrBadConn, errNoWrites, context.DeadlineExceeded, io.EOF, io.ErrUnexpectedEOF}
	if slices.ContainsFunc(outages, func(outage error) bool { return errors.Is(err, outage) }) {
		return true
	}
	e, ok := errors.AsType[*pq.Error](err)
	if !ok {
		return false
	}
	switch e.Code {
	case readOnlyTransaction, idleInTxTimeout, transactionTimeout, lockNotAvailable:
		return true
	case protocolViolation:
		// PgBouncer's code for all its troubles. From Postgres, which names
		// a routine, it means a wrong number of arguments.
		return e.Routine == ""
	}
	return inClass(err, "08", "40", "53", "57")
}

// IsLocked reports whether a statement gave up on a lock, by NOWAIT or lock_timeout.
func IsLocked(err error) bool { return code(err) == lockNotAvailable }

// IsUndefined reports whether a statement names a table, column, function or type that the database lacks.
func IsUndefined(err error) bool {
	return slices.Contains([]string{"42P01", "42703", "42883", "42704"}, code(err))
}

// IsRefusal reports whether the server refused a statement for the data in it.
func IsRefusal(err error) bool { return inClass(err, "22", "23", "54") }

func inClass(err error, classes ...string) bool {
	return slices.ContainsFunc(classes, func(class string) bool { return strings.HasPrefix(code(err), class) })
}

// code returns "" for an error that is not the server's.
func code(err error) string {
	if e, ok := errors.AsType[*pq.Error](err); ok {
		return string(e.Code)
	}
	return ""
}
