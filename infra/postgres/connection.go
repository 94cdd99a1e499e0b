package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"
)

// ErrInterrupted is the error of a statement, outside a transaction, whose
// connection ended before the answer. It is an outage.
var ErrInterrupted = fmt.Errorf("the connection to Postgres ended, and the statement may have taken effect: %w",
	io.ErrUnexpectedEOF)

// driverConn is all that database/sql asks of lib/pq's connection.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// driverStmt is the same for a prepared statement other than COPY.
type driverStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// A connection is lib/pq's, with an eye on how each call ends. database/sql
// never uses it from two goroutines at once. When a call outside a transaction
// returns [driver.ErrBadConn], database/sql repeats it on another connection.
type connection struct {
	driverConn
	line   *line
	alarms *alarms
	own    bool

	opened       time.Time
	inspected    time.Time
	heard        time.Time     // when the last call ended
	answerWithin time.Duration // a live server answers an inspection sooner
	vetted       bool          // whether ResetSession has ever run

	readOnly  bool
	overrides map[string]string // of ownSettings, what each transaction must set
	inTx      bool
}

func (c *connection) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(ctx, func() (driver.Result, error) { return c.driverConn.ExecContext(ctx, query, args) })
}

func (c *connection) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, func() (driver.Rows, error) { return c.driverConn.QueryContext(ctx, query, args) })
}

func (c *connection) exec(ctx context.Context, send func() (driver.Result, error)) (result driver.Result, err error) {
	err = c.run(ctx, func() (err error) {
		result, err = send()
		return err
	})
	return result, err
}

func (c *connection) query(ctx context.Context, send func() (driver.Rows, error)) (rows driver.Rows, err error) {
	err = c.run(ctx, func() (err error) {
		rows, err = send()
		if err == nil && c.needsOwnTx() {
			rows, err = readAll(rows) // the commit comes before the caller sees any
		}
		return err
	})
	return rows, err
}

// run runs one statement.
func (c *connection) run(ctx context.Context, statement func() error) error {
	if err := c.vetOnce(ctx); err != nil {
		return err
	}
	var err error
	switch {
	case c.inTx:
		err = statement()
	case c.own:
		err = repeatIfReset(c.runOwn(ctx, statement))
	default:
		err = c.runOnce(statement)
	}
	c.heard = time.Now()
	if code(err) != readOnlyTransaction {
		return err
	}
	if c.inTx { // lib/pq begins READ WRITE unless it is told otherwise
		return misuse{err}
	}
	c.alarms.readOnly.raise()
	return err
}

// runOnce keeps database/sql from repeating a statement that may have committed.
// lib/pq asks it to whenever a connection ends, even with the statement sent.
func (c *connection) runOnce(statement func() error) error {
	wasValid := c.driverConn.IsValid() // if not, lib/pq sends nothing
	err := statement()
	if wasValid && errors.Is(err, driver.ErrBadConn) {
		return ErrInterrupted
	}
	return err
}

// repeatIfReset treats a reset as lib/pq treats a close. It is for calls that
// may run twice.
func repeatIfReset(err error) error {
	if errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("%w: %w", driver.ErrBadConn, err)
	}
	return err
}

func (c *connection) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.vetOnce(ctx); err != nil {
		return nil, err
	}
	stmt, err := c.driverConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, repeatIfReset(err)
	}
	if full, ok := stmt.(driverStmt); ok {
		return statement{full, c}, nil
	}
	return stmt, nil
}

type statement struct {
	driverStmt
	conn *connection
}

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(ctx, func() (driver.Result, error) { return s.driverStmt.ExecContext(ctx, args) })
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, func() (driver.Rows, error) { return s.driverStmt.QueryContext(ctx, args) })
}

// BeginTx watches ctx during the BEGIN, as lib/pq does only after it.
func (c *connection) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if err := c.vetOnce(ctx); err != nil {
		return nil, err
	}
	if c.own && sql.IsolationLevel(opts.Isolation) == sql.LevelDefault {
		opts.Isolation = driver.IsolationLevel(sql.LevelReadCommitted)
	}
	defer context.AfterFunc(ctx, c.line.hangUp)()
	tx, err := c.driverConn.BeginTx(ctx, opts)
	if code(err) == featureNotSupported && !opts.ReadOnly { // a standby's answer to BEGIN READ WRITE
		c.alarms.readOnly.raise()
		return nil, fmt.Errorf("%w: %w", errReadOnly, err)
	}
	if err != nil {
		return nil, repeatIfReset(err)
	}
	if limits := c.setLocal(); limits != "" {
		if _, err := c.driverConn.ExecContext(ctx, limits, nil); err != nil {
			_ = tx.Rollback()
			return nil, err
		}
	}
	c.inTx = true
	return transaction{tx, c}, nil
}

type transaction struct {
	tx   driver.Tx
	conn *connection
}

func (t transaction) Commit() error {
	defer t.end()
	return t.tx.Commit()
}

func (t transaction) Rollback() error {
	defer t.end()
	return t.tx.Rollback()
}

func (t transaction) end() {
	t.conn.inTx = false
	t.conn.heard = time.Now()
}
