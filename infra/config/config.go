// Package config reads lastcall's settings from the environment and .env.
package config

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The values of [Config.Env].
const (
	Development = "development"
	Production  = "production"
)

// Config holds every setting; docs/configuration.md explains each.
type Config struct {
	Services []string `envconfig:"SERVICES"` // empty is all
	Env      string   `envconfig:"APP_ENV"`
	Host     string   `envconfig:"APP_HOST"`
	Port     int      `envconfig:"APP_PORT"`
	DataDir  string   `envconfig:"DATA_DIR"`

	DatabaseURL      string        `envconfig:"DATABASE_URL" mask:"url"`
	DatabaseMaxOpen  int           `envconfig:"DATABASE_MAX_OPEN_CONNS"`
	DatabaseLifetime time.Duration `envconfig:"DATABASE_CONN_MAX_LIFETIME"`
	DatabaseIdleTime time.Duration `envconfig:"DATABASE_CONN_MAX_IDLE_TIME"`
	MigrateOnStart   bool          `envconfig:"MIGRATE_ON_START"`

	RedisURL        string `envconfig:"REDIS_URL" mask:"url"`
	RedisAddr       string `envconfig:"REDIS_ADDR"`
	RedisPassword   string `envconfig:"REDIS_PASSWORD" mask:"all"`
	RedisDB         int    `envconfig:"REDIS_DB"`
	RedisPoolSize   int    `envconfig:"REDIS_POOL_SIZE"`
	RedisCAFile     string `envconfig:"REDIS_CA_FILE"`
	RedisSkipVerify bool   `envconfig:"REDIS_SKIP_VERIFY"`

	APIShutdownTimeout    time.Duration `envconfig:"API_SHUTDOWN_TIMEOUT"`
	WorkerShutdownTimeout time.Duration `envconfig:"WORKER_SHUTDOWN_TIMEOUT"`
	HealthCheckTimeout    time.Duration `envconfig:"HEALTH_CHECK_TIMEOUT"`
	ShutdownDelay         time.Duration `envconfig:"SHUTDOWN_DELAY"`
	ShutdownGracePeriod   time.Duration `envconfig:"SHUTDOWN_GRACE_PERIOD"`
	ReloadTimeout         time.Duration `envconfig:"RELOAD_TIMEOUT"`

	WorkerConcurrency int           `envconfig:"WORKER_CONCURRENCY"`
	WorkerQueues      Queues        `envconfig:"WORKER_QUEUES"`
	WorkerQueueLimits QueueLimits   `envconfig:"WORKER_QUEUE_LIMITS"`
	JobRetention      time.Duration `envconfig:"JOB_RETENTION"`
	PingSchedule      string        `envconfig:"PING_SCHEDULE"`

	APIToken     string   `envconfig:"API_TOKEN" mask:"all"`
	MaxBodyBytes int64    `envconfig:"API_MAX_BODY_BYTES"`
	CORSOrigins  []string `envconfig:"CORS_ORIGINS"`
	AdminAddr    string   `envconfig:"ADMIN_ADDR"`

	LogFormat string     `envconfig:"LOG_FORMAT"`
	LogLevel  slog.Level `envconfig:"LOG_LEVEL"`
}

// Defaults returns the settings that do not depend on where the program runs.
func Defaults() Config {
	return Config{
		Port:                  8080,
		DataDir:               ".lastcall",
		DatabaseMaxOpen:       15,
		DatabaseLifetime:      30 * time.Minute,
		DatabaseIdleTime:      5 * time.Minute,
		MigrateOnStart:        true,
		RedisPoolSize:         4,
		APIShutdownTimeout:    10 * time.Second,
		WorkerShutdownTimeout: 30 * time.Second,
		HealthCheckTimeout:    2 * time.Second,
		ReloadTimeout:         time.Minute,
		WorkerConcurrency:     10,
		WorkerQueues:          Queues{"critical": 6, "default": 3, "low": 1},
		JobRetention:          7 * 24 * time.Hour,
		MaxBodyBytes:          1 << 20,
	}
}

// Runs reports whether SERVICES selects the named service.
func (c Config) Runs(service string) bool {
	return len(c.Services) == 0 || slices.Contains(c.Services, strings.ToLower(service))
}

// Addr is where the API listens.
func (c Config) Addr() string { return net.JoinHostPort(c.Host, strconv.Itoa(c.Port)) }

// HasRedis reports whether a Redis server is configured.
func (c Config) HasRedis() bool { return c.RedisURL != "" || c.RedisAddr != "" }

// IsLoopback reports whether host names this machine and no other.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// Queues maps each queue's name to its weight.
type Queues map[string]int

// Names returns the queues, the heaviest first.
func (q Queues) Names() []string {
	return slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(q))), func(a, b string) int { return q[b] - q[a] })
}

func (q Queues) String() string {
	names := q.Names()
	for i, name := range names {
		names[i] = name + ":" + strconv.Itoa(q[name])
	}
	return strings.Join(names, ",")
}

// Decode reads "critical:6,default:3,low". A weight left out is 1.
func (q *Queues) Decode(list string) (err error) {
	*q, err = decodeQueues(list, 1, 1000)
	return err
}

// QueueLimits maps a queue's name to the most slots that it may take in one worker.
type QueueLimits map[string]int

func (q QueueLimits) String() string { return Queues(q).String() }

// Decode reads "video:2,mail:5". No limit may be left out.
func (q *QueueLimits) Decode(list string) (err error) {
	*q, err = decodeQueues(list, 0, math.MaxInt)
	return err
}

// decodeQueues reads distinct names, each with a number from 1 to most.
func decodeQueues(list string, ifLeftOut, most int) (map[string]int, error) {
	numbers := map[string]int{}
	for _, item := range tidy(strings.Split(list, ",")) {
		name, number := item, ifLeftOut
		if i := strings.LastIndex(item, ":"); i >= 0 {
			name = strings.TrimSpace(item[:i])
			number, _ = strconv.Atoi(strings.TrimSpace(item[i+1:]))
		}
		if name == "" || number < 1 || number > most || numbers[name] != 0 {
			return numbers, fmt.Errorf("bad queue %q", item)
		}
		numbers[name] = number
	}
	return numbers, nil
}

// tidy trims the items of a list and drops the empty ones.
func tidy(list []string) (items []string) {
	for _, item := range list {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
