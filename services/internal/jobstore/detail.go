package jobstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
)

// maxListed is the most steps, and the most gathers, that a [Detail] has.
const maxListed = 1000

var (
	detailSQL        = statement("detail")
	detailStepsSQL   = statement("detail_steps")
	detailGathersSQL = statement("detail_gathers")
	someChildrenSQL  = statement("some_children")
)

// A Detail is all that is known of a job.
type Detail struct {
	Job
	State    JobState `db:"state"`
	Seen     string   // for [Store.Act]
	Claim    int64    `db:"delivery"`
	Instance string   `db:"instance"` // host:pid, while it runs

	Runs      []Attempt     // the oldest first
	Steps     []StepSummary // by run, and then by name
	StepCount int           // with those that are not listed
	Gathers   []GatherSummary
}

// A StepSummary is a step that a job has done, or a sleep that it has begun.
type StepSummary struct {
	Name     string          `db:"name" json:"name"`
	Run      int64           `db:"run" json:"run"`
	Result   json.RawMessage `db:"result" json:"result,omitempty"`
	TooLarge bool            `db:"too_large" json:"too_large,omitempty"` // its result is left out
	WakeAt   *time.Time      `db:"wake_at" json:"wake_at,omitempty"`
}

// A GatherSummary counts the children that a job has submitted under one name.
type GatherSummary struct {
	Name   string `db:"name" json:"name"`
	Total  int    `db:"total" json:"total"`
	Ended  int    `db:"ended" json:"ended"`
	Failed int    `db:"failed" json:"failed"`
}

// Detail returns a job in full.
func (s *Store) Detail(ctx context.Context, id string) (Detail, error) {
	var d Detail
	if err := s.getByID(ctx, &d, detailSQL, id); err != nil {
		return Detail{}, err
	}
	d.Seen = sighting{d.State, &d.Claim}.String()

	var steps []struct {
		StepSummary
		Total int `db:"total"`
	}
	err := ask(ctx, s.lookups, func(ctx context.Context) error {
		if err := s.pool.Own.SelectContext(ctx, &steps, detailStepsSQL, d.ID, maxListed); err != nil {
			return err
		}
		return s.pool.Own.SelectContext(ctx, &d.Gathers, detailGathersSQL, d.ID, maxListed)
	})
	if err != nil {
		return Detail{}, err
	}
	for _, step := range steps {
		if len(step.Result) == 0 {
			step.Result = nil
		}
		d.Steps = append(d.Steps, step.StepSummary)
		d.StepCount = step.Total
	}
	d.Runs, err = s.Attempts(ctx, d.ID)
	return d, err
}

// Children returns some of the children in a gather, in the order of their payloads.
func (s *Store) Children(ctx context.Context, id, gather string, offset, limit int) ([]Summary, error) {
	limit, err := pageSize(limit)
	switch {
	case err != nil:
		return nil, err
	case offset < 0 || offset > math.MaxInt32-limit:
		return nil, badFilter("offset must be a number from 0")
	case !Storable(gather):
		return nil, badFilter("gather %s", Unstorable)
	}
	var ids pq.StringArray
	err = s.getByID(ctx, &ids, someChildrenSQL, id, gather, offset, limit)
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("%w, or it has no gather of that name", err)
	} else if err != nil {
		return nil, err
	}
	return s.summaries(ctx, ids)
}

// getByID scans the one row of a query whose first parameter is an ID that someone has typed.
func (s *Store) getByID(ctx context.Context, into any, query, id string, args ...any) error {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return ErrNotFound
	}
	err = ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.GetContext(ctx, into, query, append([]any{parsed.String()}, args...)...)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	}
	return err
}

// IDIn returns the job's ID in the task_id of a log line, and any other text as it is.
func IDIn(text string) string {
	rest, isFromLog := strings.CutPrefix(text, "job:") // job:ID:claim
	if !isFromLog {
		return text
	}
	id, _, _ := strings.Cut(rest, ":")
	return id
}
