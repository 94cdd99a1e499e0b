package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

	ctx := context.Background()
	err = a.briefly(ctx, func(ctx context.Context) error {
		if addr != "" {
			if err := askReady(ctx, addr); err != nil {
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
	if err != nil {
		return err
	}

	err = errNoHealthPage
	if addr != "" {
		err = a.briefly(ctx, func(ctx context.Context) error { return askChecks(ctx, addr) })
	}
	if errors.Is(err, errNoHealthPage) {
		err = c.runChecks()
	}
	if err == nil {
		_, err = fmt.Println("healthy")
	}
	return err
}

// askProcess gets a page from the live process.
func askProcess(ctx context.Context, addr, path string) (*http.Response, error) {
	host, port, _ := net.SplitHostPort(addr) // config has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request) // past any proxy
	if err != nil {
		return nil, fmt.Errorf("the process does not answer: %w", err)
	}
	return response, nil
}

func askReady(ctx context.Context, addr string) error {
	response, err := askProcess(ctx, addr, "/readyz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the process is not ready: /readyz says %s", response.Status)
	}
	return nil
}

var errNoHealthPage = errors.New("the process does not serve lastcall's /health")

// askChecks has the live process run the checks, where their resources are up.
func askChecks(ctx context.Context, addr string) error {
	response, err := askProcess(ctx, addr, "/health")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer probes.Health
	if json.NewDecoder(response.Body).Decode(&answer) != nil || answer.Checked.IsZero() {
		return errNoHealthPage
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(answer.Status)) {
		if answer.Status[name] == probes.Down {
			failures = append(failures, fmt.Errorf("the check %s is down, says /health", name))
		}
	}
	return errors.Join(failures...)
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
		failures = append(failures, errors.New("with no /health to ask, the checks ran here, without the resources"))
	}
	return errors.Join(failures...)
}
