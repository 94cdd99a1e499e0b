package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/worker"
)

const (
	retryEvery   = 200 * time.Millisecond
	overrun      = 5 * time.Second
	maxErrorText = 4 << 10
)

// A run is one delivery in the hands of this worker.
type run struct {
	delivery
	worker  string
	job     *claimed
	cancel  context.CancelCauseFunc // the handler's context
	abandon context.CancelFunc      // the tries at recording it

	claimed            atomic.Bool
	result, checkpoint atomic.Pointer[json.RawMessage]
	outcome            atomic.Pointer[step]
}

// Open is the [worker.Envelope] for deliveries. It claims the job, runs its
// handler, and returns once Postgres has the outcome.
func (s *Service) Open(ctx context.Context, task *asynq.Task, handle asynq.HandlerFunc) error {
	taskID, _ := asynq.GetTaskID(ctx)
	d, ok := parseDelivery(taskID)
	if !ok {
		return fmt.Errorf("%q is not the ID of a job's delivery: %w", taskID, asynq.SkipRetry)
	}
	jobType := string(task.Payload())
	if errors.Is(s.tasks.Check(jobType, nil), worker.ErrUnknownType) {
		return handle(ctx, asynq.NewTask(jobType, nil)) // it waits for a newer build, unclaimed
	}

	r := &run{delivery: d, worker: s.name}
	recording, abandon := context.WithCancel(context.Background())
	defer abandon()
	handling, cancel := context.WithCancelCause(context.WithValue(ctx, runKey{}, r))
	defer cancel(nil)
	r.cancel, r.abandon = cancel, abandon
	if !s.enter(r) {
		return nil // delivered twice, and running here already
	}

	claim := &step{delivery: d, status: Running}
	if s.write(ctx, claim, worker.Draining(ctx)) != nil {
		s.leave(r)
		return worker.ErrYield
	}
	if r.job = claim.claimed; r.job != nil {
		r.claimed.Store(true)
		err := r.handle(handling, jobType, handle)
		if err != nil && ctx.Err() != nil { // as when Redis is away for a whole lease: not the job's fault
			err = worker.ErrYield
		}
		r.outcome.Store(r.judge(err))
		if s.write(recording, r.outcome.Load(), nil) != nil {
			return worker.ErrYield // releaseAll has taken over
		}
	}
	s.leave(r)
	return nil
}

func (s *Service) enter(r *run) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[r.delivery] != nil {
		return false
	}
	s.runs[r.delivery] = r
	return true
}

func (s *Service) leave(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.delivery)
}

// write tries until Postgres has the step, ctx ends, or giveUp closes. Further
// tries go alone, in case this step is what held up its batch.
func (s *Service) write(ctx context.Context, t *step, giveUp <-chan struct{}) error {
	err := s.steps.Add(t).Wait(ctx)
	for ctx.Err() == nil && !s.outage.Note(err) {
		select {
		case <-time.After(retryEvery):
		case <-ctx.Done():
			return err
		case <-giveUp:
			return err
		}
		err = s.alone(ctx, func(ctx context.Context) error { return s.apply(ctx, []*step{t}) })
		if postgres.IsRefusal(err) && t.status != Running {
			t = &step{delivery: t.delivery, status: Failed, lastError: "Postgres cannot store its outcome"}
		}
	}
	return err
}

// handle stops waiting for a handler that ignores its timeout.
func (r *run) handle(ctx context.Context, jobType string, handle asynq.HandlerFunc) error {
	timeout := time.Duration(r.job.timeoutMS) * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var headers map[string]string
	if r.job.headers != nil {
		_ = json.Unmarshal(r.job.headers, &headers) // they only label the log
	}
	returned := make(chan error, 1)
	go func() {
		err := errors.New("its handler called runtime.Goexit")
		defer func() { returned <- err }()
		err = handle(ctx, asynq.NewTaskWithHeaders(jobType, r.job.payload, headers))
	}()
	select {
	case err := <-returned:
		return err
	case <-time.After(timeout + overrun):
		return fmt.Errorf("its handler had not returned %v after its timeout", overrun)
	}
}

// judge turns what a handler returned into its job's next state.
func (r *run) judge(err error) *step {
	t := &step{delivery: r.delivery, status: Completed}
	if result := r.result.Load(); result != nil {
		t.result = *result
	}
	if checkpoint := r.checkpoint.Load(); checkpoint != nil {
		t.checkpoint = *checkpoint
	}
	switch {
	case err == nil:
		return t
	case errors.Is(err, worker.ErrYield):
		t.status, t.refund = Pending, true
		return t
	case errors.Is(err, asynq.RevokeTask):
		t.status = Cancelled
	case errors.Is(err, asynq.SkipRetry) || r.job.attempts >= r.job.maxAttempts:
		t.status = Failed
	default:
		t.status, t.delay = Pending, worker.Backoff(r.job.attempts-1)
	}
	text := err.Error()
	t.lastError = strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "\uFFFD"), "\x00", "\uFFFD")
	return t
}
