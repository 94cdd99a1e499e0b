package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Load reads the environment, then .env in the working directory, whose
// variables it adds to the environment. Its error lists every mistake.
func Load() (Config, error) {
	dotenvErr := loadDotenv()
	// Kubernetes sets APP_PORT=tcp://... in the namespace of a service "app".
	if strings.HasPrefix(os.Getenv("APP_PORT"), "tcp://") {
		_ = os.Unsetenv("APP_PORT")
	}
	c := Defaults()
	readErr := Read(&c)
	if !isSet("APP_PORT") {
		fallback := struct {
			Port uint16 `envconfig:"PORT"`
		}{uint16(c.Port)} //nolint:gosec // the default
		readErr = errors.Join(readErr, Read(&fallback))
		c.Port = int(fallback.Port)
	}
	launcher := findLauncher()
	c.infer(launcher)
	if err := errors.Join(dotenvErr, readErr, c.validate()); err != nil {
		return c, err
	}
	c.fitDrain(launcher)
	return c, nil
}

func isSet(name string) bool { return strings.TrimSpace(os.Getenv(name)) != "" }

// infer fills in the defaults that depend on where the program runs.
func (c *Config) infer(launcher launcher) {
	c.Services = tidy(strings.Split(strings.ToLower(strings.Join(c.Services, ",")), ","))
	if slices.Equal(c.Services, []string{"all"}) {
		c.Services = nil
	}
	c.CORSOrigins = tidy(c.CORSOrigins)
	c.Env, c.LogFormat = strings.ToLower(c.Env), strings.ToLower(c.LogFormat)
	c.Host = strings.Trim(c.Host, "[]")

	deployed := launcher.deploys || isSet("NOTIFY_SOCKET") || c.Host != "" && !IsLoopback(c.Host)
	if c.Env == "" {
		c.Env = Production
		if !deployed && c.DatabaseURL == "" && !c.HasRedis() {
			c.Env = Development
		}
	}
	if c.Env == Development {
		c.Host, c.LogFormat = cmp.Or(c.Host, "127.0.0.1"), cmp.Or(c.LogFormat, "text")
		if c.AdminAddr == "" && c.Runs("api") && c.Port >= 0 && c.Port < 65535 {
			c.AdminAddr = net.JoinHostPort("127.0.0.1", strconv.Itoa(c.Port+min(c.Port, 1))) // 0, any port, stays 0
		}
	}
	c.LogFormat = cmp.Or(c.LogFormat, "json")
	if strings.EqualFold(c.AdminAddr, "off") {
		c.AdminAddr = ""
	}
	if !isSet("SHUTDOWN_DELAY") {
		c.ShutdownDelay = launcher.delay
	}
}

func (c Config) validate() error {
	var mistakes []error
	need := func(ok bool, name, rule string) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf("%s: %s", name, rule))
		}
	}
	need(c.Env == Development || c.Env == Production, "APP_ENV", "must be development or production")
	if c.Env == Production {
		const rule = "is required in production; APP_ENV=development starts a private server instead"
		need(c.DatabaseURL != "", "DATABASE_URL", rule)
		need(c.HasRedis(), "REDIS_URL or REDIS_ADDR", rule)
	}
	need(net.ParseIP(c.Host) != nil || !strings.ContainsAny(c.Host, ":/ "),
		"APP_HOST", "must be a host name or an IP address, with no port")
	need(c.Port >= 0 && c.Port <= 65535, "APP_PORT", "must be from 0 to 65535")
	need(c.AdminAddr == "" || isHostPort(c.AdminAddr), "ADMIN_ADDR", `must be host:port, :port or "off"`)
	need(c.RedisAddr == "" || isHostPort(c.RedisAddr), "REDIS_ADDR", "must be host:port; a URL goes in REDIS_URL")
	need(c.RedisURL == "" || c.RedisAddr == "", "REDIS_URL and REDIS_ADDR", "set only one")
	need(c.RedisDB >= 0, "REDIS_DB", "must not be negative")
	need(c.RedisPoolSize > 0, "REDIS_POOL_SIZE", "must be at least 1")
	need(c.DatabaseMaxOpen > 0, "DATABASE_MAX_OPEN_CONNS", "must be at least 1")
	need(c.DatabaseLifetime >= 0, "DATABASE_CONN_MAX_LIFETIME", "must not be negative")
	need(c.DatabaseIdleTime >= 0, "DATABASE_CONN_MAX_IDLE_TIME", "must not be negative")
	need(c.APIShutdownTimeout > 0, "API_SHUTDOWN_TIMEOUT", "must be more than 0")
	need(c.WorkerShutdownTimeout > 0, "WORKER_SHUTDOWN_TIMEOUT", "must be more than 0")
	need(c.HealthCheckTimeout > 0, "HEALTH_CHECK_TIMEOUT", "must be more than 0")
	need(c.ShutdownDelay >= 0, "SHUTDOWN_DELAY", "must not be negative")
	need(c.ShutdownGracePeriod == 0 || c.ShutdownGracePeriod > closingTime,
		"SHUTDOWN_GRACE_PERIOD", "must be 0 or more than the 2s that closing up may take")
	need(c.ReloadTimeout > 0, "RELOAD_TIMEOUT", "must be more than 0")
	need(c.WorkerConcurrency > 0 && c.WorkerConcurrency <= 100_000, "WORKER_CONCURRENCY", "must be from 1 to 100000")
	need(len(c.WorkerQueues) > 0, "WORKER_QUEUES", "must name a queue")
	need(c.JobRetention > 0, "JOB_RETENTION", "must be more than 0")
	need(c.MaxBodyBytes > 0, "API_MAX_BODY_BYTES", "must be at least 1")
	need(c.LogFormat == "text" || c.LogFormat == "json", "LOG_FORMAT", "must be text or json")
	for _, origin := range c.CORSOrigins {
		u, err := url.Parse(origin)
		need(origin == "*" || err == nil && u.Host != "" && u.Path == "",
			"CORS_ORIGINS", "must list origins such as https://example.com, with no path")
	}
	return errors.Join(mistakes...)
}

func isHostPort(addr string) bool {
	host, port, _ := net.SplitHostPort(addr)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil && !strings.ContainsAny(host, "/@ ")
}
