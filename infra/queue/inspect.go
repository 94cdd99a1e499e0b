package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

var statsScript = redis.NewScript(source("stats"))

// Stats is the state of all queues at one moment.
type Stats struct {
	Queues  []Counts `json:"queues"`  // by name
	Workers int      `json:"workers"` // live asynq servers
	Served  []string `json:"-"`       // the queues of those
}

// Counts is the state of one queue.
type Counts struct {
	Name          string  `json:"name"`
	Paused        bool    `json:"paused"`
	Pending       int     `json:"pending"`
	Active        int     `json:"active"`
	Scheduled     int     `json:"scheduled"`
	Retry         int     `json:"retry"`
	Archived      int     `json:"archived"`
	OldestSeconds float64 `json:"oldest_seconds"` // how long the next pending task has waited
}

// Stats takes one round trip, however many tasks there are.
func (c *Client) Stats(ctx context.Context) (stats Stats, err error) {
	args := []any{float64(time.Now().UnixMilli()) / 1000}
	for _, name := range c.queues {
		args = append(args, name)
	}
	reply, err := statsScript.Run(ctx, c.redis, nil, args...).StringSlice()
	if err != nil {
		return stats, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	text, servers := reply[0], reply[1:]
	for _, server := range servers {
		stats.Served = append(stats.Served, queuesOfServer([]byte(server))...)
	}
	err = json.Unmarshal([]byte(strings.Replace(text, `"queues":{}`, `"queues":[]`, 1)), &stats) // Lua has one empty table
	slices.SortFunc(stats.Queues, func(a, b Counts) int { return strings.Compare(a.Name, b.Name) })
	return stats, err
}

// A Ref names a task.
type Ref struct{ Queue, ID string }

// Paused returns those of the queues that are.
func (c *Client) Paused(ctx context.Context, queues []string) (map[string]bool, error) {
	keys := make([]string, len(queues))
	for i, name := range queues {
		keys[i] = prefixOf(name) + "paused"
	}
	marks, err := c.redis.MGet(ctx, keys...).Result()
	paused := map[string]bool{}
	for i, mark := range marks {
		if mark != nil {
			paused[queues[i]] = true
		}
	}
	return paused, err
}

// Inspector returns asynq's inspector on this client's connections.
func (c *Client) Inspector() *asynq.Inspector { return asynq.NewInspectorFromRedisClient(c.redis) }
