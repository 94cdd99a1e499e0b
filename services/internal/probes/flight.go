package probes

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/lastcall/lastcall/supervisor/defend"
)

var errNoAnswer = errors.New("no answer within HEALTH_CHECK_TIMEOUT")

// A flight lets callers share one call at a time. If that call hangs, it costs
// one goroutine however often it is asked for; package singleflight would keep
// a channel for each caller.
type flight[T any] struct {
	mu      sync.Mutex
	current *call[T]
}

type call[T any] struct {
	deadline time.Time
	done     chan struct{}
	value    T
	err      error
}

// do gives up just short of the timeout, so that the answer is within it.
func (f *flight[T]) do(timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	f.mu.Lock()
	if f.current == nil {
		f.current = &call[T]{deadline: time.Now().Add(timeout - timeout/20), done: make(chan struct{})}
		go f.run(f.current, fn)
	}
	c := f.current
	f.mu.Unlock()

	select {
	case <-c.done:
		return c.value, c.err
	case <-time.After(time.Until(c.deadline)):
		var none T
		return none, errNoAnswer
	}
}

func (f *flight[T]) run(c *call[T], fn func(context.Context) (T, error)) {
	ctx, cancel := context.WithDeadline(context.Background(), c.deadline)
	defer cancel()
	defer func() {
		if v := recover(); v != nil {
			c.err = fmt.Errorf("panic: %s\n%s", defend.Text(v), debug.Stack())
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.current = nil
		close(c.done)
	}()
	c.err = errors.New("runtime.Goexit was called") // unless fn returns
	value, err := fn(ctx)
	c.value, c.err = value, defend.Error(err)
}
