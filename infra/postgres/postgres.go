// Package postgres owns the process's connections to Postgres.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// ownConnections is the size of [Pool.Own].
const ownConnections = 6

// A Pool is the database as a service: ready once it takes writes, closed when
// it is stopped. Its connections honour contexts even if the server is frozen,
// and are replaced if they die while idle or turn read-only.
type Pool struct {
	// DB is for the application, and has the defaults of its role.
	DB *sqlx.DB

	// Own is for lastcall: health checks and the state of jobs never wait
	// behind the application's queries. It sends each query in one round trip,
	// as PgBouncer's transaction mode needs, and runs it as READ COMMITTED
	// whatever the role's default. A statement outside a transaction is sent
	// again if its connection breaks, so it must be safe to run twice.
	Own *sqlx.DB

	// Migrations is for the application's migrations, so that what they do to
	// a connection reaches neither of the other pools.
	Migrations *sqlx.DB

	connector connector
	timeout   time.Duration
	log       *slog.Logger
}

// Open checks the settings, and connects to nothing yet.
func Open(cfg config.Config, log *slog.Logger) (*Pool, error) {
	settings, err := readSettings(cfg.DatabaseURL)
	if err != nil {
		return nil, err
	}
	open := func(c connector, size int) *sqlx.DB {
		db := sqlx.NewDb(sql.OpenDB(c), "postgres")
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		db.SetConnMaxLifetime(cfg.DatabaseLifetime)
		db.SetConnMaxIdleTime(cfg.DatabaseIdleTime)
		return db
	}
	plain := connector{settings: settings, sockets: sockets.NewSet(), cancels: sockets.NewSet(), alarms: &alarms{}}
	oneTrip := plain
	oneTrip.binaryParameters = true
	own := oneTrip
	own.own = true
	return &Pool{
		DB:         open(plain, cfg.DatabaseMaxOpen),
		Own:        open(own, ownConnections),
		Migrations: open(oneTrip, ownConnections),
		connector:  plain,
		timeout:    cfg.HealthCheckTimeout,
		log:        log,
	}, nil
}

// Ping returns an error unless the server answers before ctx ends, and would
// take lastcall's writes. It writes nothing.
func (p *Pool) Ping(ctx context.Context) error {
	var standby, readOnly, permitted bool
	err := p.Own.QueryRowContext(ctx, `
		SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on',
			coalesce(has_table_privilege(jobs, 'INSERT') AND has_table_privilege(jobs, 'UPDATE'), true)
		FROM to_regclass('lastcall_jobs') AS jobs`).Scan(&standby, &readOnly, &permitted)
	if readOnly {
		p.connector.alarms.readOnly.raise()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return err
	case standby:
		return fmt.Errorf("%w: it is a standby; point DATABASE_URL at the primary", errNoWrites)
	case readOnly:
		return fmt.Errorf("%w: default_transaction_read_only is on for the role, database or server", errNoWrites)
	case !permitted:
		return fmt.Errorf("%w: the role lacks INSERT or UPDATE on lastcall_jobs; grant them", errNoWrites)
	}
	return nil
}

// Check is Ping within HEALTH_CHECK_TIMEOUT, with an error that names the server.
func (p *Pool) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	err := p.Ping(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errNoWrites):
		return fmt.Errorf("the Postgres at %s %w", p.addresses(), err)
	case code(err) != "":
		return fmt.Errorf("the Postgres at %s refuses the connection: %w", p.addresses(), err)
	}
	return fmt.Errorf("cannot reach Postgres at %s: %w", p.addresses(), err)
}

func (p *Pool) addresses() string {
	var all []string
	for _, host := range p.connector.hosts {
		all = append(all, address(host))
	}
	return strings.Join(all, " or ")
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
	cut := p.connector.sockets.Cut
	defer time.AfterFunc(100*time.Millisecond, cut).Stop()
	for _, db := range []*sqlx.DB{p.DB, p.Own, p.Migrations} {
		_ = db.Close() // only the goodbye can fail
	}
	cut()
	p.connector.cancels.CutAfter(cancelPatienceAtClose)
}
