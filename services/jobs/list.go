package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// A Filter selects a page of jobs. Its zero value is the newest 50.
type Filter struct {
	Status      Status
	Type, Queue string
	Before      string // the last ID of the previous page
	Limit       int    // at most 200
}

const defaultLimit, maxLimit = 50, 200

// List returns jobs, the newest first.
func (c *Client) List(ctx context.Context, f Filter) ([]Job, error) {
	before, badID := uuid.Parse(f.Before)
	switch {
	case !slices.Contains([]Status{"", Pending, Running, Completed, Failed, Cancelled}, f.Status):
		return nil, fmt.Errorf("%w filter: status must be pending, running, completed, failed or cancelled", ErrInvalid)
	case f.Limit < 0 || f.Limit > maxLimit:
		return nil, fmt.Errorf("%w filter: limit must be from 1 to %d", ErrInvalid, maxLimit)
	case f.Before != "" && badID != nil:
		return nil, fmt.Errorf("%w filter: before must be a job's ID", ErrInvalid)
	case !storable(f.Type + " " + f.Queue):
		return nil, fmt.Errorf("%w filter: %s", ErrInvalid, unstorable)
	case f.Before == "":
		before = uuid.Max
	}

	// Left to choose, Postgres reads the newest rows and hopes to meet a page of
	// matches soon. An order that only the rarest filter's index has prevents that.
	terms := [][2]string{{"type", f.Type}, {"queue", f.Queue}, {"status", string(f.Status)}}
	if f.Status != Completed {
		terms = append(terms[2:], terms[:2]...)
	}
	where, order, args := "id < $2", "id DESC", []any{cmp.Or(f.Limit, defaultLimit), before.String()}
	for i, term := range slices.DeleteFunc(terms, func(term [2]string) bool { return term[1] == "" }) {
		if args = append(args, term[1]); i == 0 {
			where, order = fmt.Sprintf("%[1]s >= $3 AND %[1]s <= $3 AND (%[1]s, id) < ($3, $2)", term[0]), term[0]+" DESC, id DESC"
		} else {
			where += fmt.Sprintf(" AND %s = $%d", term[0], len(args))
		}
	}
	page := []Job{}
	err := c.alone(ctx, func(ctx context.Context) error {
		return c.pool.Own.SelectContext(ctx, &page, "SELECT "+columns+" FROM lastcall_jobs WHERE "+where+" ORDER BY "+order+" LIMIT $1", args...)
	})
	return page, err
}
