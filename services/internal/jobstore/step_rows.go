package jobstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
)

const (
	// stepTimeout bounds one reading of steps. It allows for the largest result.
	stepTimeout = 15 * time.Second

	// lastWriteWithin is how long a step whose context has ended waits for its result
	// to be stored. It is within the half second that a drain then gives a handler.
	lastWriteWithin = 300 * time.Millisecond
)

var (
	stepSQL       = statement("step")
	stepsSQL      = statement("steps")
	storeStepSQL  = statement("store_step")
	storeStepsSQL = statement("store_steps")
)

// errNotStored means that the name has a row already, or that the job is no longer
// the run's. [Claim.readStep] tells which.
var errNotStored = errors.New("the step was not stored")

// A storedStep is a row of lastcall_steps.
type storedStep struct {
	result []byte    // nil for a sleep, and for a large one that has yet to be read
	wakeAt time.Time // of a sleep, moved from Postgres's clock to ours
}

func (s storedStep) isSleep() bool { return !s.wakeAt.IsZero() }

type stepRow struct {
	Name    string          `db:"name"`
	Result  []byte          `db:"result"`
	WakesIn sql.NullFloat64 `db:"wakes_in"` // seconds
}

func (r stepRow) stored() storedStep {
	if !r.WakesIn.Valid {
		return storedStep{result: r.Result}
	}
	return storedStep{wakeAt: time.Now().Add(time.Duration(r.WakesIn.Float64 * float64(time.Second)))}
}

// earlierStep returns what an earlier run stored under a name. One query finds all
// their steps, and a job's first run needs none.
func (c *Claim) earlierStep(ctx context.Context, name string) (stored storedStep, found bool, err error) {
	if c.Number == 1 {
		return storedStep{}, false, nil
	}
	c.steps.reading.Lock()
	defer c.steps.reading.Unlock()
	if c.steps.earlier == nil {
		rows, err := c.selectSteps(ctx, stepsSQL, c.ID)
		if err != nil {
			return storedStep{}, false, fmt.Errorf("reading the job's steps: %w", err)
		}
		c.steps.earlier = make(map[string]storedStep, len(rows))
		for _, row := range rows {
			c.steps.earlier[row.Name] = row.stored()
		}
	}
	stored, found = c.steps.earlier[name]
	return stored, found, nil
}

// readStep reads a row that exists, unless the job is no longer the run's.
func (c *Claim) readStep(ctx context.Context, name string) (storedStep, error) {
	rows, err := c.selectSteps(ctx, stepSQL, c.ID, c.Number, name)
	if err != nil {
		return storedStep{}, fmt.Errorf("reading step %q: %w", name, err)
	}
	if len(rows) == 0 {
		return storedStep{}, c.LeaveFrom(ctx, ErrLost)
	}
	return rows[0].stored(), nil
}

func (c *Claim) selectSteps(ctx context.Context, query string, args ...any) (rows []stepRow, err error) {
	err = rideOutOutage(ctx, func() error {
		if err := c.store.lookups.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.store.lookups.Release(1)
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		rows = nil
		return c.store.pool.Own.SelectContext(ctx, &rows, query, args...)
	})
	return rows, err
}

// rideOutOutage repeats a call while Postgres is away, for as long as a claim can last
// through that. A short outage then costs no attempt, and repeats no step.
func rideOutOutage(ctx context.Context, call func() error) error {
	const rest = 200 * time.Millisecond
	began := time.Now()
	for {
		err := call()
		if !postgres.IsOutage(err) || time.Since(began) > DeadAfter || !wait.For(ctx, rest) {
			return err
		}
	}
}

func (c *Claim) storeStepIn(ctx context.Context, tx *sqlx.Tx, name string, result json.RawMessage) error {
	var stored bool
	err := tx.GetContext(ctx, &stored, storeStepSQL, c.ID, c.Number, name, string(result))
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil { // each retry would repeat what it has committed
		return executor.GiveUp(fmt.Errorf("step %q: its function must not commit tx or roll it back", name))
	}
	if err != nil {
		return storingError(name, err)
	}
	if !stored {
		return errNotStored
	}
	return nil
}

// A stepWrite is a step or a sleep on its way to Postgres.
type stepWrite struct {
	claim  Ref
	name   string
	result json.RawMessage // nil for a sleep
	sleep  time.Duration
	err    error // its own, in a batch that did not fail
}

func (w *stepWrite) size() int { return len(w.name) + len(w.result) }

// storeStep shares a commit with the steps of other runs. It tries even if ctx
// has ended, as the step's work is done.
func (c *Claim) storeStep(ctx context.Context, write stepWrite) error {
	write.claim = c.Ref
	err := rideOutOutage(ctx, func() error {
		sent := write // a batch that was not waited for may still write to it
		ticket := c.store.stepWrites.Add(&sent)
		err := ticket.Wait(ctx)
		if err != nil && ctx.Err() != nil {
			last, cancel := context.WithTimeout(context.Background(), lastWriteWithin)
			defer cancel()
			err = ticket.Wait(last)
		}
		if err != nil {
			return err
		}
		return sent.err
	})
	if err != nil {
		return storingError(write.name, err)
	}
	return nil
}

func storingError(name string, err error) error {
	err = fmt.Errorf("storing step %q: %w", name, err)
	if postgres.IsRefusal(err) {
		return executor.GiveUp(err)
	}
	return err
}

// flushSteps stores a batch. If Postgres refuses it, each step is sent alone.
func (s *Store) flushSteps(writes []*stepWrite) error {
	err := s.insertSteps(writes)
	if !postgres.IsRefusal(err) {
		return err
	}
	for _, write := range writes {
		if err := s.insertSteps([]*stepWrite{write}); err != nil {
			write.err = err
		}
	}
	return nil
}

func (s *Store) insertSteps(writes []*stepWrite) error {
	var ids, names, results pq.StringArray
	var numbers, sleeps pq.Int64Array
	bytes := 0
	for _, write := range writes {
		ids = append(ids, write.claim.ID)
		numbers = append(numbers, write.claim.Number)
		names = append(names, write.name)
		results = append(results, string(write.result))
		sleeps = append(sleeps, write.sleep.Microseconds())
		bytes += write.size()
	}
	megabytes := time.Duration(bytes >> 20)
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout+megabytes*time.Second)
	defer cancel()
	var leftOut []int // from 1
	if err := s.pool.Own.SelectContext(ctx, &leftOut, storeStepsSQL, ids, numbers, names, results, sleeps); err != nil {
		return err
	}
	for _, place := range leftOut {
		writes[place-1].err = errNotStored
	}
	return nil
}
