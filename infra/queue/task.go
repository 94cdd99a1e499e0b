package queue

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"
)

var getTaskScript = redis.NewScript(source("get_task"))

// ErrNoTask means that the queue has no task with that ID. One that completes is gone, unless it has a retention.
var ErrNoTask = errors.New("no such task")

// A TaskState is where a task stands, in the words that are used for jobs.
type TaskState string

// The states of a task.
const (
	TaskWaiting   TaskState = "waiting"
	TaskScheduled TaskState = "scheduled"
	TaskRetrying  TaskState = "retrying"
	TaskRunning   TaskState = "running"
	TaskFailed    TaskState = "failed"
	TaskCompleted TaskState = "completed"
)

// TaskStates are all of them.
var TaskStates = []TaskState{TaskWaiting, TaskScheduled, TaskRetrying, TaskRunning, TaskFailed, TaskCompleted}

var asynqStates = map[TaskState]string{
	TaskWaiting: "pending", TaskScheduled: "scheduled", TaskRetrying: "retry",
	TaskRunning: "active", TaskFailed: "archived", TaskCompleted: "completed",
}

func stateOf(asynqState string) TaskState {
	for state, name := range asynqStates {
		if name == asynqState {
			return state
		}
	}
	return TaskState(asynqState)
}

// CanRetry reports whether a task in this state can be made to run now.
func (s TaskState) CanRetry() bool { return s == TaskScheduled || s == TaskRetrying || s == TaskFailed }

// CanDelete reports whether a task in this state can be deleted.
func (s TaskState) CanDelete() bool { return s.CanRetry() || s == TaskWaiting || s == TaskCompleted }

// A Task is what Redis has of one.
type Task struct {
	ID, Queue, Type string
	State           TaskState
	Seen            string // for [Client.RetryTask] and [Client.DeleteTask]

	Payload           []byte
	Result            []byte // only from [Client.GetTask]
	Retried, MaxRetry int
	LastError         string

	At           time.Time // when it is due, has failed or has completed; zero while it waits or runs
	LastFailedAt time.Time // may be zero
}

// GetTask returns a task.
func (c *Client) GetTask(ctx context.Context, queue, id string) (Task, error) {
	reply, err := getTaskScript.Run(ctx, c.redis, nil, prefixOf(queue), id).StringSlice()
	switch {
	case err != nil:
		return Task{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	case len(reply) == 0:
		return Task{}, ErrNoTask
	}
	task := newTask(queue, id, stateOf(reply[0]), reply[1], reply[2])
	task.Result = []byte(reply[3])
	return task, nil
}

// newTask decodes a task. Its score is that in the sorted set of its state, if it is in one.
func newTask(queue, id string, state TaskState, score, msg string) Task {
	task := Task{ID: id, Queue: queue, State: state, Seen: strings.TrimSuffix(string(state)+"."+score, ".")}
	if seconds, err := strconv.ParseInt(score, 10, 64); err == nil {
		task.At = time.Unix(seconds, 0)
	}
	for rest := []byte(msg); len(rest) > 0; {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		task.set(field, rest[protowire.SizeTag(field):size])
		rest = rest[size:]
	}
	return task
}

// set takes one field of asynq's message.
func (t *Task) set(field protowire.Number, value []byte) {
	const (
		fieldType, fieldPayload, fieldRetry, fieldRetried = 1, 2, 5, 6
		fieldError, fieldLastFailedAt, fieldCompletedAt   = 7, 11, 13
	)
	text, _ := protowire.ConsumeBytes(value)
	bits, _ := protowire.ConsumeVarint(value)
	number := int64(bits) //nolint:gosec // as protobuf encodes it
	switch field {
	case fieldType:
		t.Type = string(text)
	case fieldPayload:
		t.Payload = text
	case fieldRetry:
		t.MaxRetry = int(number)
	case fieldRetried:
		t.Retried = int(number)
	case fieldError:
		t.LastError = string(text)
	case fieldLastFailedAt:
		t.LastFailedAt = time.Unix(number, 0)
	case fieldCompletedAt: // its score is the end of its retention
		t.At = time.Unix(number, 0)
	}
}
