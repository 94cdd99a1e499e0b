package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/internal/sockets"
)

// timeout bounds a dial, a read or a write, unless the URL sets another.
const timeout = 2 * time.Second

// A server says how to reach Redis: directly, or through sentinels.
type server struct {
	direct   *goredis.Options
	sentinel *goredis.FailoverOptions
	tls      *tls.Config
}

func parse(cfg config.Config) (s server, err error) {
	u, err := url.Parse(cfg.RedisURL)
	switch {
	case err != nil:
	case strings.Contains(u.Path+u.Fragment+u.Opaque, "@") && u.Scheme != "unix":
		err = errors.New("part of the password would be taken for the host")
	case cfg.RedisURL == "":
		s.direct = &goredis.Options{Addr: cfg.RedisAddr}
	case u.Query().Has("master_name"):
		if s.sentinel, err = goredis.ParseFailoverURL(cfg.RedisURL); err == nil {
			s.sentinel.Password, s.sentinel.DB = cmp.Or(s.sentinel.Password, cfg.RedisPassword), cmp.Or(s.sentinel.DB, cfg.RedisDB)
			s.tls, s.sentinel.TLSConfig = s.sentinel.TLSConfig, nil
		}
	default:
		s.direct, err = goredis.ParseURL(cfg.RedisURL)
	}
	if err != nil { // it would quote the password
		return s, errors.New("REDIS_URL: must be like redis://user:password@host:6379/0, rediss://... or unix:///path, with special characters percent-encoded and only go-redis's parameters")
	}
	if s.direct != nil {
		s.direct.Password, s.direct.DB = cmp.Or(s.direct.Password, cfg.RedisPassword), cmp.Or(s.direct.DB, cfg.RedisDB)
		s.tls, s.direct.TLSConfig = s.direct.TLSConfig, nil
	}
	return s, s.trust(cfg)
}

func (s server) trust(cfg config.Config) error {
	if s.tls == nil {
		if cfg.RedisCAFile != "" {
			return errors.New("REDIS_CA_FILE: needs a REDIS_URL that begins with rediss://")
		}
		return nil
	}
	s.tls.InsecureSkipVerify = s.tls.InsecureSkipVerify || cfg.RedisSkipVerify
	if cfg.RedisCAFile == "" {
		return nil
	}
	pem, err := os.ReadFile(cfg.RedisCAFile)
	if err != nil {
		return fmt.Errorf("REDIS_CA_FILE: %w", err)
	}
	if s.tls.RootCAs = x509.NewCertPool(); !s.tls.RootCAs.AppendCertsFromPEM(pem) {
		return errors.New("REDIS_CA_FILE: holds no PEM certificate")
	}
	return nil
}

func (s server) addr() string {
	if s.sentinel != nil {
		return "sentinels " + strings.Join(s.sentinel.SentinelAddrs, ",")
	}
	return s.direct.Addr
}

// client turns go-redis's retries off: after a lost reply they would run a
// script twice. The callers in this module retry what is safe to.
func (s server) client(own *sockets.Set, size int) *goredis.Client {
	if s.sentinel != nil {
		o := *s.sentinel
		o.Dialer, o.PoolSize, o.PipelinePoolSize, o.Protocol = s.dialer(own), size, -1, 2
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
		o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, timeout), cmp.Or(o.ReadTimeout, timeout)
		return goredis.NewFailoverClient(&o)
	}
	o := *s.direct
	o.Dialer, o.PoolSize, o.PipelinePoolSize, o.Protocol = s.dialer(own), size, -1, 2
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, timeout), cmp.Or(o.ReadTimeout, timeout)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return goredis.NewClient(&o)
}

func (s server) dialer(own *sockets.Set) func(context.Context, string, string) (net.Conn, error) {
	var lastDeath atomic.Pointer[time.Time]
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		began := time.Now()
		socket, err := own.Dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		roundTrip := time.Since(began)
		c := &conn{Conn: socket, pingTimeout: 100*time.Millisecond + 2*roundTrip, lastDeath: &lastDeath}
		c.socket, _ = socket.(syscall.Conn) // TCP or Unix
		if s.tls == nil {
			return c, nil
		}
		settings := s.tls.Clone()
		settings.ServerName, _, _ = net.SplitHostPort(addr) // with sentinels it varies
		secure := tls.Client(socket, settings)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, err
		}
		c.Conn = secure
		return c, nil
	}
}
