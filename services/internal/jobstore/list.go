package jobstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// A Filter selects a page of jobs. It converts to package jobs' type.
type Filter struct {
	Status      Status
	Type, Queue string
	Before      string
	Limit       int
}

// The size of a page.
const (
	DefaultLimit = 50
	maxLimit     = 200
)

var listSQL, listRunningSQL = statement("list"), statement("list_running")

// List returns jobs, the newest first.
func (s *Store) List(ctx context.Context, f Filter) ([]Job, error) {
	before, badID := uuid.Parse(f.Before)
	switch {
	case !slices.Contains([]Status{"", Pending, Running, Completed, Failed, Cancelled}, f.Status):
		return nil, fmt.Errorf("%w filter: status must be pending, running, completed, failed or cancelled", ErrInvalid)
	case f.Limit < 0 || f.Limit > maxLimit:
		return nil, fmt.Errorf("%w filter: limit must be from 1 to %d", ErrInvalid, maxLimit)
	case f.Before != "" && badID != nil:
		return nil, fmt.Errorf("%w filter: before must be a job's ID", ErrInvalid)
	case !Storable(f.Type + " " + f.Queue):
		return nil, fmt.Errorf("%w filter: %s", ErrInvalid, Unstorable)
	case f.Before == "":
		before = uuid.Max
	}

	query := listSQL
	if f.Status == Running {
		query = listRunningSQL
	}
	var page []Job
	err := ask(ctx, s.scans, func(ctx context.Context) error {
		limit := cmp.Or(f.Limit, DefaultLimit)
		return s.pool.Own.SelectContext(ctx, &page, query, f.Queue, f.Type, string(f.Status), before.String(), limit)
	})
	return page, err
}
