package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/lastcall/lastcall/infra/devservers"
	"github.com/lastcall/lastcall/services/internal/probes"
)

// Check adds a named check to /health, the health command and the metrics. It
// fails by an error, a panic, or taking longer than HEALTH_CHECK_TIMEOUT. It is
// never called again before it has returned.
func (a *App) Check(name string, check func(ctx context.Context) error) {
	a.mustBeDeclaring("Check")
	a.checks = append(a.checks, probes.NewCheck(name, check, a.Log))
}

// health starts no resource: a sidecar of its own would hide the loss of the
// live process's.
func (c *command) health() error {
	addr := c.cfg.AdminAddr
	if c.cfg.Runs("api") {
		addr = c.cfg.Addr()
	}
	if err := devservers.Find(&c.cfg); err != nil {
		return err
	}
	a, err := c.buildBare()
	if err != nil {
		return err
	}
	defer a.Close()

	checked := false
	err = a.briefly(context.Background(), func(ctx context.Context) (err error) {
		if addr != "" {
			if checked, err = askReady(ctx, addr); err != nil {
				return err
			}
		}
		if err := a.postgres.Ping(ctx); err != nil {
			return fmt.Errorf("the database is down: %w", err)
		}
		if err := a.redis.Ping(ctx); err != nil {
			return fmt.Errorf("redis is down: %w", err)
		}
		return nil
	})
	if err == nil && !checked {
		err = c.runChecks()
	}
	if err == nil {
		_, err = fmt.Println("healthy")
	}
	return err
}

// askReady asks the live process, and reports whether that ran its checks. It has
// not if the program serves a /readyz of its own.
func askReady(ctx context.Context, addr string) (checked bool, err error) {
	host, port, _ := net.SplitHostPort(addr) // config has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := "http://" + net.JoinHostPort(host, port) + "/readyz?checks"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request) // past any proxy
	if err != nil {
		return false, fmt.Errorf("the process does not answer: %w", err)
	}
	defer response.Body.Close()

	var answer probes.Readiness
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer) // any other answer has no checks
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(answer.Checks)) {
		if answer.Checks[name] == probes.Down {
			failures = append(failures, fmt.Errorf("the check %s is down; the process's log says why", name))
		}
	}
	if failures == nil && response.StatusCode != http.StatusOK {
		return false, fmt.Errorf("the process is not ready: /readyz says %s", response.Status)
	}
	return answer.Checks != nil, errors.Join(failures...)
}

// runChecks runs the program's checks in this process.
func (c *command) runChecks() error {
	a, err := c.build()
	if err != nil {
		return err
	}
	defer a.Close()
	var failures []error
	for _, result := range probes.Run(a.checks, a.Config.HealthCheckTimeout) {
		if result.Err != nil {
			failures = append(failures, fmt.Errorf("the check %s is down: %w", result.Name, result.Err))
		}
	}
	if failures != nil && len(a.resources) > 0 {
		failures = append(failures, errors.New("health starts no resource; with an ADMIN_ADDR it asks the live process"))
	}
	return errors.Join(failures...)
}
