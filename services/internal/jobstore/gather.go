package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/executor"
)

// This file is what a parent does in its handler. 00016_children.sql has the terms.

var (
	findGatherSQL    = statement("find_gather")
	addGatherSQL     = statement("add_gather")
	awaitGatherSQL   = statement("await_gather")
	childrenSQL      = statement("children")
	orderHolderSQL   = statement("order_holder")
	retryChildrenSQL = statementOn("retry", "which_children")
)

// lockedChildRest is the wait for a child that another transaction holds, such as its hook's.
const lockedChildRest = 100 * time.Millisecond

// A gather is the children that a job has under one name.
type gather struct {
	store  *Store
	parent *Claim
	name   string

	Total     int          `db:"total"`
	InOrder   bool         `db:"in_order"`
	RetriedAt sql.NullTime `db:"retried_at"` // the parent's
}

// Gather submits the bulk as children of the claim's job, unless an earlier run has done
// so under this name. It returns the children if there is nothing more to wait for.
// Else the run must end, with the error returned. All of the bulk has the same options.
func (c *Claim) Gather(ctx context.Context, name string, b *Bulk) (children []Job, err error) {
	g := &gather{store: c.store, parent: c, name: name}
	err = c.withName(ctx, name, func() error {
		children, err = g.run(ctx, b)
		return err
	})
	return children, err
}

func (g *gather) run(ctx context.Context, b *Bulk) ([]Job, error) {
	err := g.inTx(ctx, func(tx *sqlx.Tx) error { return tx.GetContext(ctx, g, findGatherSQL, g.parent.ID, g.name) })
	if errors.Is(err, sql.ErrNoRows) {
		return nil, g.begin(ctx, b)
	}
	if err != nil {
		return nil, err
	}

	children, err := g.children(ctx)
	if err != nil {
		return nil, err
	}
	if g.isOver(children) {
		return children, nil
	}
	if err := g.inTx(ctx, func(tx *sqlx.Tx) error { return g.await(ctx, tx, false) }); err != nil {
		return nil, err
	}
	return nil, g.parent.LeaveFrom(ctx, executor.ErrParked)
}

// inTx uses a connection of the application's, as a large gather must not hold up the worker.
// Behind PgBouncer, such a connection can send parameters only within a transaction.
func (g *gather) inTx(ctx context.Context, statements func(*sqlx.Tx) error) error {
	return postgres.InReadCommittedTx(ctx, g.store.pool.DB, statements)
}

// begin commits the children together with the gather, if the job is still the claim's.
func (g *gather) begin(ctx context.Context, b *Bulk) error {
	b.origin = origin{
		parent: sql.NullString{String: g.parent.ID, Valid: true},
		gather: sql.NullString{String: g.name, Valid: true},
	}
	if err := b.prepareMore(); err != nil {
		return err
	}
	if b.total > 0 {
		if err := g.checkOptions(ctx, b.Submissions[0]); err != nil {
			return err
		}
	}
	err := g.store.commit(ctx, b, func(tx *sqlx.Tx) error {
		ids := make(pq.StringArray, b.total)
		for i, sub := range b.Submissions {
			ids[i] = sub.ID
		}
		if _, err := tx.ExecContext(ctx, addGatherSQL, g.parent.ID, g.name, ids, g.InOrder); err != nil {
			return err
		}
		return g.await(ctx, tx, true) // last, so that a cancellation does not wait for the inserts
	})
	if err != nil || b.total == 0 {
		return err
	}
	return g.parent.LeaveFrom(ctx, executor.ErrParked)
}

// checkOptions refuses what cannot work for children, and notes whether they are in an order.
func (g *gather) checkOptions(ctx context.Context, child *Submission) error {
	if child.IdempotencyKey != "" {
		return fmt.Errorf("%w: children cannot have an IdempotencyKey; they are submitted once without", ErrInvalid)
	}
	if child.Unique != "" {
		return fmt.Errorf("%w: children cannot be Unique, as each would replace the one before", ErrInvalid)
	}
	order := slices.IndexFunc(child.keys, func(key Key) bool { return key.Kind == OrderKey })
	if order < 0 {
		return nil
	}
	g.InOrder = true
	key := child.keys[order]
	var holder string
	err := g.inTx(ctx, func(tx *sqlx.Tx) error {
		return tx.GetContext(ctx, &holder, orderHolderSQL, g.parent.ID, key.String())
	})
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: the children cannot be InOrder(%q), as job %s holds that order while it waits for them",
		ErrInvalid, key.Name, holder)
}

// await notes which gather the job is to wait for, and locks its row.
func (g *gather) await(ctx context.Context, db sqlx.ExecerContext, isNew bool) error {
	c := g.parent
	result, err := db.ExecContext(ctx, awaitGatherSQL, c.ID, c.Number, c.worker, g.name, isNew)
	if err != nil {
		return err
	}
	if rows, _ := result.RowsAffected(); rows == 0 {
		return ErrLost
	}
	return nil
}

// children reads the children, once those that a retry of their parent covers have been retried.
func (g *gather) children(ctx context.Context) ([]Job, error) {
	for {
		children := make([]Job, 0, g.Total)
		err := g.inTx(ctx, func(tx *sqlx.Tx) error {
			return tx.SelectContext(ctx, &children, childrenSQL, g.parent.ID, g.name)
		})
		if err != nil {
			return nil, err
		}
		if missing := g.Total - len(children); missing > 0 {
			return nil, executor.GiveUp(fmt.Errorf("%d of its %d children have been deleted", missing, g.Total))
		}
		var due []string
		for _, child := range children {
			if g.isCoveredByRetry(child) {
				due = append(due, child.ID)
			}
		}
		if len(due) == 0 {
			return children, nil
		}
		for ids := range slices.Chunk(due, statementJobs) {
			if err := g.retry(ctx, ids); err != nil {
				return nil, err
			}
		}
	}
}

func (g *gather) isCoveredByRetry(child Job) bool {
	hadSetback := child.Status == Failed || child.Status == Cancelled
	return hadSetback && g.RetriedAt.Valid && child.FinishedAt.Before(g.RetriedAt.Time)
}

// retry locks the parent, so that a cancellation of that comes after it or prevents it. It must
// then wait for no child: a hook that holds one may be about to change the parent.
func (g *gather) retry(ctx context.Context, ids pq.StringArray) error {
	var retried int64
	err := g.inTx(ctx, func(tx *sqlx.Tx) error {
		if err := g.await(ctx, tx, false); err != nil {
			return err
		}
		result, err := tx.ExecContext(ctx, retryChildrenSQL, ids)
		if err != nil {
			return err
		}
		retried, err = result.RowsAffected()
		return err
	})
	if err == nil && int(retried) < len(ids) {
		wait.For(ctx, lockedChildRest)
	}
	return err
}

// isOver is what lastcall_tally tells from its counts.
func (g *gather) isOver(children []Job) bool {
	if g.InOrder && slices.ContainsFunc(children, func(child Job) bool { return child.Status == Failed }) {
		return true
	}
	return !slices.ContainsFunc(children, func(child Job) bool { return child.FinishedAt == nil })
}
