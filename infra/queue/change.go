package queue

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var changeTasksScript = redis.NewScript(source("change_tasks"))

// A SeenTask is a task as an operator saw it.
type SeenTask struct {
	Queue, ID string
	Seen      string // a [Task]'s, or a state, or empty for no check
}

// A StaleError refuses an action because the task is not as the operator saw it, or is in a state that forbids it.
type StaleError struct{ Seen, Now TaskState }

func (e *StaleError) Error() string {
	switch {
	case e.Seen == "" || e.Seen == e.Now && !e.Now.CanRetry():
		return fmt.Sprintf("that cannot be done to a task that is %s", e.Now)
	case e.Seen == e.Now:
		return fmt.Sprintf("it has run again since, and is %s once more", e.Now)
	}
	return fmt.Sprintf("it is no longer %s: it is %s", e.Seen, e.Now)
}

// RetryTask has a task that is failed, scheduled or retrying run now, if it is still as it was seen.
// A failed one gets one more attempt.
func (c *Client) RetryTask(ctx context.Context, queue, id, seen string) error {
	return c.changeOne(ctx, "retry", SeenTask{queue, id, seen})
}

// DeleteTask deletes a task that does not run, if it is still as it was seen.
func (c *Client) DeleteTask(ctx context.Context, queue, id, seen string) error {
	return c.changeOne(ctx, "delete", SeenTask{queue, id, seen})
}

// RetryTasks is RetryTask for many. It returns the IDs of those that had changed or were gone.
func (c *Client) RetryTasks(ctx context.Context, tasks []SeenTask) (skipped []string, err error) {
	return c.changeMany(ctx, "retry", tasks)
}

// DeleteTasks is DeleteTask for many. It returns the IDs of those that had changed or were gone.
func (c *Client) DeleteTasks(ctx context.Context, tasks []SeenTask) (skipped []string, err error) {
	return c.changeMany(ctx, "delete", tasks)
}

func (c *Client) changeOne(ctx context.Context, verb string, task SeenTask) error {
	results, err := c.change(ctx, verb, []SeenTask{task})
	switch {
	case err != nil:
		return err
	case results[0] == "done":
		return nil
	case results[0] == "gone":
		return ErrNoTask
	}
	state, _, _ := strings.Cut(task.Seen, ".")
	return &StaleError{Seen: TaskState(state), Now: stateOf(results[0])}
}

func (c *Client) changeMany(ctx context.Context, verb string, tasks []SeenTask) (skipped []string, err error) {
	const batchSize = 250
	for len(tasks) > 0 {
		results, err := c.change(ctx, verb, tasks[:min(len(tasks), batchSize)])
		if err != nil {
			return skipped, err
		}
		for i, result := range results {
			if result != "done" {
				skipped = append(skipped, tasks[i].ID)
			}
		}
		tasks = tasks[len(results):]
	}
	return skipped, nil
}

// change returns what became of the first of the tasks, and perhaps of more.
func (c *Client) change(ctx context.Context, verb string, tasks []SeenTask) ([]string, error) {
	args := []any{verb, time.Now().UnixNano()}
	for _, task := range tasks {
		state, score, _ := strings.Cut(task.Seen, ".")
		asynqState, known := asynqStates[TaskState(state)]
		if !known && task.Seen != "" {
			return nil, fmt.Errorf("%w: seen must be a state such as failed, or the seen of a listed task", ErrBadMatch)
		}
		args = append(args, prefixOf(task.Queue), task.ID, asynqState, score)
	}
	results, err := changeTasksScript.Run(ctx, c.redis, nil, args...).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return results, nil
}
