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
	text, err := statsScript.Run(ctx, c.redis, nil, args...).Text()
	if err != nil {
		return stats, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	err = json.Unmarshal([]byte(strings.Replace(text, `"queues":{}`, `"queues":[]`, 1)), &stats) // Lua has one empty table
	slices.SortFunc(stats.Queues, func(a, b Counts) int { return strings.Compare(a.Name, b.Name) })
	return stats, err
}

// A Ref names a task.
type Ref struct{ Queue, ID string }

// WillRun reports for each task whether Redis has it, and not in the archive.
func (c *Client) WillRun(ctx context.Context, tasks []Ref) ([]bool, error) {
	pipe, states := c.redis.Pipeline(), make([]*redis.SliceCmd, len(tasks))
	for i, t := range tasks {
		states[i] = pipe.HMGet(ctx, taskKey(t.Queue, t.ID), "state")
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	alive := make([]bool, len(tasks))
	for i, state := range states {
		alive[i] = state.Val()[0] != nil && state.Val()[0] != "archived"
	}
	return alive, nil
}

// LastArchived returns up to n archived tasks of all queues, the latest first.
func (c *Client) LastArchived(ctx context.Context, stats Stats, n int) (tasks []*asynq.TaskInfo, err error) {
	for _, q := range stats.Queues {
		if q.Archived == 0 {
			continue
		}
		ids, err := c.redis.ZRangeArgs(ctx, redis.ZRangeArgs{Key: prefixOf(q.Name) + "archived", Start: 0, Stop: n - 1, Rev: true}).Result()
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if task, err := c.Inspector().GetTaskInfo(q.Name, id); err == nil { // or it has just been retried
				tasks = append(tasks, task)
			} else if ctx.Err() != nil {
				return nil, err
			}
		}
	}
	slices.SortStableFunc(tasks, func(a, b *asynq.TaskInfo) int { return b.LastFailedAt.Compare(a.LastFailedAt) })
	return tasks[:min(n, len(tasks))], nil
}

// Inspector returns asynq's inspector on this client's connections.
func (c *Client) Inspector() *asynq.Inspector { return asynq.NewInspectorFromRedisClient(c.redis) }
