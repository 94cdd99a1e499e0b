package jobstore

import (
	"context"
	"time"
)

// This file is what workers do for parents. 00016_children.sql has the terms.

var (
	tallySQL          = statement("tally")
	needsTallySQL     = statement("needs_tally")
	tidyChangesSQL    = statement("tidy_changes")
	cancelChildrenSQL = statement("cancel_children")
)

// A Tally is what one call of [Store.Tally] has done.
type Tally struct {
	Busy    bool `db:"busy"` // another was under way, which may not have seen the latest changes
	Changes int  `db:"changes"`
	Woken   int  `db:"woken"`
}

// Tally counts the children that have ended, and wakes the parents that have
// nothing more to wait for.
func (s *Store) Tally(ctx context.Context) (tally Tally, err error) {
	err = s.pool.Own.GetContext(ctx, &tally, tallySQL)
	return tally, err
}

// CancelChildren cancels a batch of the children of cancelled jobs. It reports
// whether another call may find more.
func (s *Store) CancelChildren(ctx context.Context) (more bool, err error) {
	err = s.pool.Own.GetContext(ctx, &more, cancelChildrenSQL)
	return more, err
}

// NeedsTally reports whether either of those has something to do.
func (s *Store) NeedsTally(ctx context.Context) (needs bool, err error) {
	err = s.pool.Own.GetContext(ctx, &needs, needsTallySQL)
	return needs, err
}

// TidyChanges frees the space of the changes that have been tallied.
func (s *Store) TidyChanges(ctx context.Context) error {
	_, err := s.pool.Own.ExecContext(ctx, tidyChangesSQL)
	return err
}

// cancelDescendants does the workers' part for a second, so that a family of ordinary size
// is cancelled when its caller looks. Whatever is left, even by an error, is still theirs to do.
func (s *Store) cancelDescendants(ctx context.Context) {
	more := true
	for began := time.Now(); more && time.Since(began) < time.Second; {
		err := ask(ctx, s.scans, func(ctx context.Context) (err error) {
			more, err = s.CancelChildren(ctx)
			return err
		})
		if err != nil {
			return
		}
	}
}
