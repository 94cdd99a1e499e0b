// Package postgres owns the process's connections to Postgres.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// ownConnections is the size of [Pool.Own].
const ownConnections = 6

// A Pool is the database as a service: ready once it answers, closed when it
// is stopped.
type Pool struct {
	// DB is for the application.
	DB *sqlx.DB

	// Own is for lastcall: health checks, migrations and the state of jobs
	// never wait behind the application's queries. It sends each query in one
	// round trip, as PgBouncer's transaction mode needs.
	Own *sqlx.DB

	dsn, addr string
	timeout   time.Duration
	log       *slog.Logger
	sockets   *sockets.Set
}

// Open checks the settings, and connects to nothing yet.
func Open(cfg config.Config, log *slog.Logger) (*Pool, error) {
	dsn, settings, err := parse(cfg.DatabaseURL)
	if err != nil {
		return nil, err
	}
	p := &Pool{dsn: dsn, addr: settings.Host, timeout: cfg.HealthCheckTimeout, log: log, sockets: sockets.NewSet()}
	if !strings.HasPrefix(settings.Host, "/") {
		p.addr = net.JoinHostPort(settings.Host, strconv.Itoa(int(settings.Port)))
	}
	open := func(settings pq.Config, size int) *sqlx.DB {
		db := sqlx.NewDb(sql.OpenDB(connector{settings, p.sockets}), "postgres")
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		db.SetConnMaxLifetime(cfg.DatabaseLifetime)
		db.SetConnMaxIdleTime(cfg.DatabaseIdleTime)
		return db
	}
	p.DB = open(settings, cfg.DatabaseMaxOpen)
	settings.BinaryParameters = true
	p.Own = open(settings, ownConnections)
	return p, nil
}

var (
	keywordForm = regexp.MustCompile(`^\w+\s*=`)
	namesPGVar  = regexp.MustCompile(`\$PG[A-Z_]+`)
)

// parse never passes on lib/pq's errors, which quote the password.
func parse(dsn string) (string, pq.Config, error) {
	bad := errors.New("DATABASE_URL: must be like postgres://user:password@host:5432/name?sslmode=require, with special characters percent-encoded")
	separator := " "
	if !keywordForm.MatchString(dsn) {
		u, err := url.Parse(dsn)
		if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Opaque != "" || strings.Contains(u.Path+u.Fragment, "@") {
			return "", pq.Config{}, bad
		}
		if dsn, separator = u.String(), "?"; u.RawQuery != "" {
			separator = "&"
		}
	}
	settings, err := pq.NewConfig(dsn)
	if err == nil && settings.SSLMode == "" { // lib/pq would demand TLS; psql prefers it
		dsn += separator + "sslmode=prefer"
		settings, err = pq.NewConfig(dsn)
	}
	if err != nil {
		if name := namesPGVar.FindString(err.Error()); name != "" && !strings.Contains(dsn, name) {
			bad = fmt.Errorf("%s: lib/pq does not support this value; unset it", name[1:])
		}
		return "", pq.Config{}, bad
	}
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, 5*time.Second)
	return dsn, settings, nil
}

// Ping reports whether the server answers before ctx ends.
func (p *Pool) Ping(ctx context.Context) error {
	err := p.Own.PingContext(ctx)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Check is Ping within HEALTH_CHECK_TIMEOUT, with an error that names the server.
func (p *Pool) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if err := p.Ping(ctx); err != nil {
		return fmt.Errorf("cannot reach Postgres at %s: %w", p.addr, err)
	}
	return nil
}

// Run checks the server, and closes the pool when ctx ends.
func (p *Pool) Run(ctx context.Context, ready func()) error {
	defer p.log.Info("database closed")
	defer p.Close()
	if err := p.Check(ctx); err != nil {
		return err
	}
	ready()
	<-ctx.Done()
	return nil
}

// Close closes every connection, and so ends any query that still runs.
func (p *Pool) Close() {
	defer time.AfterFunc(100*time.Millisecond, p.sockets.Cut).Stop()
	_, _ = p.DB.Close(), p.Own.Close() // only the goodbye can fail
	p.sockets.Cut()
}

// Listen signals wake for each notification on channel until ctx ends. Some are
// lost in a reconnection, and all behind PgBouncer, so callers also poll.
func (p *Pool) Listen(ctx context.Context, channel string, wake chan<- struct{}) {
	own := sockets.NewSet()
	listener := pq.NewDialListener(dialFunc(own.Dial), p.dsn, time.Second, 2*time.Second, nil)
	go func() { _ = listener.Listen(channel) }() // it blocks until connected
	defer context.AfterFunc(ctx, func() {
		own.Cut() // Close would wait for a frozen server
		_ = listener.Close()
	})()
	for range listener.Notify {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}
