package postgres

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"time"
)

// This file keeps the defaults of a role or a database from changing what
// lastcall's own statements do. It never uses a session's SET, which behind a
// pooler would reach other clients.

const (
	isolationSetting = "default_transaction_isolation"
	readCommitted    = "read committed"

	// shortestLimit is the shortest of the server's time limits that is left
	// in force. lastcall's statements have deadlines of their own.
	shortestLimit = 5 * time.Second
)

// ownSettings are what replaces a default that is in the way. DateStyle and
// client_encoding are not here, as every connection sets them at start-up.
var ownSettings = []struct {
	name, value string
	inTheWay    func(current string) bool
}{
	{isolationSetting, readCommitted, func(level string) bool { return level != readCommitted }},
	{"statement_timeout", "0", isTooShort},
	{"lock_timeout", "0", isTooShort},
	{"transaction_timeout", "0", isTooShort},
	{"idle_in_transaction_session_timeout", "20s", isTooShort}, // still frees the locks of a frozen process
}

func isTooShort(limit string) bool {
	d, err := time.ParseDuration(limit) // the units that it does not know are min and d
	return err == nil && d > 0 && d < shortestLimit
}

// ownSettingColumns select the current values, and NULL for what a server lacks.
func ownSettingColumns() string {
	var columns strings.Builder
	for _, setting := range ownSettings {
		columns.WriteString(", pg_catalog.current_setting('" + setting.name + "', true)")
	}
	return columns.String()
}

// noteOwnSettings takes the values of ownSettingColumns. It only adds overrides,
// since a pooler's connections to the server need not be all alike.
func (c *connection) noteOwnSettings(values []driver.Value) {
	for i, value := range values {
		setting := ownSettings[i]
		if current, ok := value.(string); ok && setting.inTheWay(current) {
			c.override(setting.name, setting.value)
		}
	}
}

func (c *connection) override(name, value string) {
	if c.overrides == nil {
		c.overrides = map[string]string{}
	}
	c.overrides[name] = value
}

// setLocal returns the statements that apply the overrides to a transaction,
// but for its isolation, which belongs in the BEGIN.
func (c *connection) setLocal() string {
	statements := ""
	for name, value := range c.overrides {
		if name != isolationSetting {
			statements += "SET LOCAL " + name + " = '" + value + "';"
		}
	}
	return statements
}

func (c *connection) needsOwnTx() bool { return len(c.overrides) > 0 && !c.inTx }

// runOwn runs one of lastcall's statements that is in no transaction.
func (c *connection) runOwn(ctx context.Context, statement func() error) error {
	if !c.needsOwnTx() {
		err := statement()
		if code(err) != serializationFailure {
			return err
		}
		c.override(isolationSetting, readCommitted) // the default changed since the last inspection
	}
	err := c.runInTx(ctx, statement)
	if code(err) == activeTransaction { // CREATE INDEX CONCURRENTLY and the like
		return statement()
	}
	return err
}

func (c *connection) runInTx(ctx context.Context, statement func() error) error {
	_, err := c.driverConn.ExecContext(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;"+c.setLocal(), nil)
	if err == nil {
		err = statement()
	}
	if err == nil {
		_, err = c.driverConn.ExecContext(ctx, "COMMIT", nil)
		return err
	}
	if _, rollbackErr := c.driverConn.ExecContext(ctx, "ROLLBACK", nil); rollbackErr != nil {
		c.line.hangUp()
	}
	return err
}

// storedRows are a result that has been read to its end.
type storedRows struct {
	columns []string
	rows    [][]driver.Value
}

func readAll(source driver.Rows) (driver.Rows, error) {
	stored := &storedRows{columns: source.Columns()}
	for {
		row := make([]driver.Value, len(stored.columns))
		err := source.Next(row)
		if errors.Is(err, io.EOF) {
			return stored, source.Close()
		}
		if err != nil {
			_ = source.Close()
			return nil, err
		}
		for i, value := range row {
			if borrowed, ok := value.([]byte); ok {
				row[i] = bytes.Clone(borrowed)
			}
		}
		stored.rows = append(stored.rows, row)
	}
}

func (s *storedRows) Columns() []string { return s.columns }

func (s *storedRows) Close() error { return nil }

func (s *storedRows) Next(row []driver.Value) error {
	if len(s.rows) == 0 {
		return io.EOF
	}
	copy(row, s.rows[0])
	s.rows = s.rows[1:]
	return nil
}
