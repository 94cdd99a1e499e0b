// Package redis owns the process's connections to Redis.
package redis

import (
	"context"
	"fmt"
	"log/slog"

	goredis "github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// ownConnections is the size of [Pool.Own].
const ownConnections = 4

// A Pool is Redis as a service: ready once it answers, closed when it is
// stopped.
type Pool struct {
	// App is for the application.
	App Client

	// Own is for lastcall: enqueues and health checks never wait behind the
	// application's calls.
	Own Client

	server server
	cfg    config.Config
	log    *slog.Logger
}

// A Client is a go-redis client that sends no command twice, and honours the
// deadlines of contexts.
type Client struct {
	*goredis.Client
	sockets *sockets.Set
}

// Cut fails every call, now and from now on. Unlike Close it never blocks, and
// does not make a running asynq server panic.
func (c Client) Cut() { c.sockets.Cut() }

// Open checks the settings, and connects to nothing yet.
func Open(cfg config.Config, log *slog.Logger) (*Pool, error) {
	server, err := parse(cfg)
	if err != nil {
		return nil, err
	}
	p := &Pool{server: server, cfg: cfg, log: log}
	p.App = p.NewClient(cfg.RedisPoolSize)
	p.Own = p.NewClient(ownConnections)
	return p, nil
}

// NewClient returns a client with connections of its own, which the caller closes.
func (p *Pool) NewClient(size int) Client {
	own := sockets.NewSet()
	return Client{p.server.client(own, size), own}
}

// Run checks the server, and closes both clients when ctx ends.
func (p *Pool) Run(ctx context.Context, ready func()) error {
	defer p.log.Info("redis closed")
	defer p.Close()
	defer context.AfterFunc(ctx, p.Own.Cut)() // go-redis ignores cancellation
	check, cancel := context.WithTimeout(ctx, p.cfg.HealthCheckTimeout)
	defer cancel()
	if err := p.check(check); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	p.warnOfEviction(check)
	ready()
	<-ctx.Done()
	return nil
}

// Close closes both clients.
func (p *Pool) Close() {
	for _, client := range []Client{p.App, p.Own} {
		client.Cut()
		_ = client.Close() // its sockets are closed already
	}
}

// LogTo sends go-redis's log, which is global, to log. It repeats for each
// failed dial what the caller reports once, so its level is debug.
func LogTo(log *slog.Logger) { goredis.SetLogger(logger{log}) }

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "go-redis", "message", fmt.Sprintf(format, args...))
}
