// Package redis owns the process's connections to Redis.
package redis

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// A Pool is Redis as a service: ready once it answers, closed when it is
// stopped.
type Pool struct {
	// Shared is for the application and for enqueueing.
	Shared Client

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
	p.Shared = p.NewClient(cfg.RedisPoolSize)
	return p, nil
}

// NewClient returns a client with connections of its own, which the caller closes.
func (p *Pool) NewClient(size int) Client {
	own := sockets.NewSet()
	return Client{p.server.client(own, size), own}
}

// Ping reports whether the server answers before ctx's deadline.
func (p *Pool) Ping(ctx context.Context) error {
	err := p.Shared.Ping(ctx).Err()
	if err != nil && ctx.Err() == nil { // the connection may have died while idle
		err = p.Shared.Ping(ctx).Err()
	}
	return err
}

// Run checks the server, and closes the shared client when ctx ends.
func (p *Pool) Run(ctx context.Context, ready func()) error {
	defer p.log.Info("redis closed")
	defer p.Close()
	defer context.AfterFunc(ctx, p.Shared.Cut)() // go-redis ignores cancellation
	check, cancel := context.WithTimeout(ctx, p.cfg.HealthCheckTimeout)
	defer cancel()
	if err := p.Ping(check); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("cannot reach Redis at %s: %w", p.server.addr(), err)
	}
	p.warnOfEviction(check)
	ready()
	<-ctx.Done()
	return nil
}

// Close closes the shared client.
func (p *Pool) Close() {
	p.Shared.Cut()
	_ = p.Shared.Close() // its sockets are closed already
}

// warnOfEviction uses INFO, as hosted plans forbid CONFIG. The volatile
// policies drop only keys that expire, which tasks do not.
func (p *Pool) warnOfEviction(ctx context.Context) {
	policy := p.Shared.InfoMap(ctx, "memory").Item("Memory", "maxmemory_policy")
	if strings.HasPrefix(policy, "allkeys") {
		p.log.Warn("redis can evict tasks; set its maxmemory-policy to noeviction", "policy", policy)
	}
}

// LogTo sends go-redis's log, which is global, to log. It repeats for each
// failed dial what the caller reports once, so its level is debug.
func LogTo(log *slog.Logger) { goredis.SetLogger(logger{log}) }

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "go-redis", "message", fmt.Sprintf(format, args...))
}
