package jobstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// maxStepName is in bytes.
const maxStepName = 255

// runSteps is what one run knows of its job's steps.
type runSteps struct {
	mu   sync.Mutex
	used map[string]bool

	reading sync.Mutex
	earlier map[string]storedStep // of earlier runs; nil until they are read
}

// UseName refuses a name that this run has used for a step, a sleep or a gather.
func (c *Claim) UseName(name string) error {
	switch {
	case name == "" || len(name) > maxStepName:
		return fmt.Errorf("the name %.40q has %d bytes; it must have 1 to %d", name, len(name), maxStepName)
	case !Storable(name):
		return fmt.Errorf("the name %q %s", name, Unstorable)
	}
	c.steps.mu.Lock()
	defer c.steps.mu.Unlock()
	if c.steps.used[name] {
		return fmt.Errorf("the name %q is used twice in one run; in a loop, put the index or the item's ID in it", name)
	}
	if c.steps.used == nil {
		c.steps.used = map[string]bool{}
	}
	c.steps.used[name] = true
	return nil
}

// freeName lets the run try again what has failed.
func (c *Claim) freeName(name string) {
	c.steps.mu.Lock()
	defer c.steps.mu.Unlock()
	delete(c.steps.used, name)
}

// A scope is one call of a step's function. Steps may nest.
type scope struct {
	outer *scope
	left  atomic.Bool // the run was told to end from within it
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// IsInStep reports whether ctx is that of a step's function.
func IsInStep(ctx context.Context) bool { return scopeOf(ctx) != nil }

// LeaveFrom is [Claim.Leave], and also keeps the steps that ctx is within from being
// stored: their functions were cut short. Steps that run beside them are still stored.
func (c *Claim) LeaveFrom(ctx context.Context, reason error) error {
	_ = c.Leave(reason)
	for s := scopeOf(ctx); s != nil; s = s.outer {
		s.left.Store(true)
	}
	return reason
}

// A Step is a named piece of a job, whose result is stored.
type Step struct {
	Name string
	InTx bool

	// Run does the work. tx is nil unless InTx is set.
	Run func(ctx context.Context, tx *sqlx.Tx) (result any, err error)

	// Decode takes the result as JSON. If it is called twice, the second stands.
	Decode func(result []byte) error
}

// Step gives step.Decode the stored result, and first runs the step if there is none.
func (c *Claim) Step(ctx context.Context, step Step) error {
	return c.withName(ctx, step.Name, func() error {
		stored, found, err := c.earlierStep(ctx, step.Name)
		if err != nil {
			return err
		}
		if found {
			return c.replay(ctx, step, stored)
		}
		err = c.runStep(ctx, step)
		if !errors.Is(err, errNotStored) {
			return err
		}
		stored, err = c.readStep(ctx, step.Name)
		if err != nil {
			return err
		}
		return c.replay(ctx, step, stored)
	})
}

// withName calls do if the run may go on, and has not used the name.
func (c *Claim) withName(ctx context.Context, name string, do func() error) error {
	if reason := c.Left(); reason != nil {
		return c.LeaveFrom(ctx, reason)
	}
	if err := c.UseName(name); err != nil {
		return err
	}
	err := do()
	if err == nil {
		return nil
	}
	c.freeName(name)
	if executor.IsInterrupted(ctx) { // so the error is not one for the handler to deal with
		return c.LeaveFrom(ctx, fmt.Errorf("%w in %q: %w", executor.ErrYield, name, err))
	}
	return err
}

func (c *Claim) replay(ctx context.Context, step Step, stored storedStep) (err error) {
	if stored.isSleep() {
		return fmt.Errorf("step %q: an earlier run stored a sleep under this name", step.Name)
	}
	if stored.result == nil {
		stored, err = c.readStep(ctx, step.Name)
		if err != nil {
			return err
		}
	}
	if err := step.Decode(stored.result); err != nil {
		return fmt.Errorf("step %q: its stored result %w; change the type back, or rename the step to run it again",
			step.Name, err)
	}
	return nil
}

func (c *Claim) runStep(ctx context.Context, step Step) error {
	if wait.IsClosed(executor.Draining(ctx)) {
		return c.LeaveFrom(ctx, fmt.Errorf("%w before step %q", executor.ErrYield, step.Name))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if step.InTx {
		return postgres.InTx(ctx, c.store.pool.DB, func(tx *sqlx.Tx) error {
			result, err := c.callStep(ctx, tx, step)
			if err != nil {
				return err
			}
			return c.storeStepIn(ctx, tx, step.Name, result)
		})
	}
	result, err := c.callStep(ctx, nil, step)
	if err != nil {
		return err
	}
	return c.storeStep(ctx, stepWrite{name: step.Name, result: result})
}

// callStep returns the step's result as JSON. It decodes that too, so that this run goes
// on with the very value that a later one would. A result that cannot be kept fails the
// job, as each retry would only repeat the step's effects.
func (c *Claim) callStep(ctx context.Context, tx *sqlx.Tx, step Step) (json.RawMessage, error) {
	within := &scope{outer: scopeOf(ctx)}
	value, err := step.Run(context.WithValue(ctx, scopeKey{}, within), tx)
	if within.left.Load() {
		return nil, c.Left()
	}
	if err != nil {
		return nil, err
	}
	result, err := encode(value)
	if err == nil {
		err = step.Decode(result)
	}
	if err != nil {
		return nil, executor.GiveUp(fmt.Errorf("step %q: its result %w", step.Name, err))
	}
	return result, nil
}
