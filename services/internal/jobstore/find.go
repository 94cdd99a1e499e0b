package jobstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
)

const previewLength = 200

var scanFindSQL, summariesSQL = statement("scan_find"), statement("summaries")

// A Page is a stretch of the jobs that match.
type Page struct {
	Jobs []Summary `json:"jobs"`
	Next string    `json:"next,omitempty"` // where to go on; empty only if no more match

	// Partial is set if time ran out before the page was full. It may even be empty, and more may match.
	Partial  bool `json:"partial,omitempty"`
	Searched int  `json:"searched,omitempty"` // how many jobs were read for a partial page
}

// A Summary is a job in a list.
type Summary struct {
	ID             string      `db:"id" json:"id"`
	Type           string      `db:"type" json:"type"`
	Queue          string      `db:"queue" json:"queue"`
	Status         Status      `db:"status" json:"status"`
	State          JobState    `db:"state" json:"state"`
	Seen           string      `db:"-" json:"seen"` // for [Store.Act]
	Attempts       int         `db:"attempts" json:"attempts"`
	MaxAttempts    int         `db:"max_attempts" json:"max_attempts"`
	LastError      string      `db:"last_error" json:"last_error,omitempty"`
	PayloadPreview string      `db:"-" json:"payload_preview"`
	CreatedAt      time.Time   `db:"created_at" json:"created_at"`
	RunAt          time.Time   `db:"run_at" json:"run_at"`
	StartedAt      *time.Time  `db:"started_at" json:"started_at,omitempty"`
	FinishedAt     *time.Time  `db:"finished_at" json:"finished_at,omitempty"`
	Tenant         string      `db:"tenant" json:"tenant,omitempty"`
	Keys           Keys        `db:"keys" json:"keys,omitempty"`
	WaitingFor     string      `db:"waiting_for" json:"waiting_for,omitempty"`
	Progress       JobProgress `db:"progress" json:"progress,omitzero"`
	Parent         string      `db:"parent" json:"parent,omitempty"`
}

// Find returns the jobs that match, after the Next of an earlier page. Pending jobs come in the order
// in which they are due, and running ones in that in which they started. Of the failed and cancelled the
// last to end is first, and in any other list the newest.
func (s *Store) Find(ctx context.Context, m Match, after string, limit int) (Page, error) {
	limit, err := pageSize(limit)
	if err != nil {
		return Page{}, err
	}
	order := orderOf(m.State)
	start, err := parseCursor(after)
	if err != nil {
		return Page{}, err
	}
	sc, err := s.newScan(ctx, m)
	if err != nil {
		return Page{}, err
	}
	sc.add(m.State)
	for _, st := range sc.streams {
		if after != "" && order(start, st.after) > 0 {
			st.after = start
		}
	}
	found, err := sc.first(ctx, limit+1, order)
	if err != nil {
		return Page{}, err
	}

	// The page ends where some stream has yet to be read, or else where it is full.
	var page Page
	if len(sc.open) > 0 {
		frontier := slices.MinFunc(sc.open, func(a, b *stream) int { return order(a.after, b.after) }).after
		found = slices.DeleteFunc(found, func(p position) bool { return order(p, frontier) > 0 })
		page.Next = frontier.cursor()
	}
	if len(found) > limit {
		found = found[:limit]
		page.Next = found[limit-1].cursor()
	}
	if page.Next != "" && len(found) < limit {
		page.Partial = true
		page.Searched = sc.searched
	}

	var ids []string
	for _, p := range found {
		ids = append(ids, p.ID)
	}
	page.Jobs, err = s.summaries(ctx, ids)
	page.Jobs = slices.DeleteFunc(page.Jobs, func(job Summary) bool { return !m.State.covers(job.State) }) // it has just moved on
	return page, err
}

// first returns the first n jobs that match. If time runs out, the streams that may have earlier ones stay open.
func (sc *scan) first(ctx context.Context, n int, order func(a, b position) int) ([]position, error) {
	var found []position
	for most := n; sc.mayGoOn(); most *= 8 {
		most = min(most, sc.share(roundRows))
		findings, err := sc.round(ctx, scanFindSQL, most)
		if err != nil {
			return nil, err
		}
		for _, f := range findings {
			found = append(found, f.position)
		}
		slices.SortFunc(found, order)
		if len(found) >= n {
			found = found[:n]
			sc.open = slices.DeleteFunc(sc.open, func(st *stream) bool { return order(st.after, found[n-1]) >= 0 })
		}
	}
	return found, nil
}

func orderOf(state JobState) func(a, b position) int {
	if state == StatePending || state == StateRunning || StatePending.covers(state) {
		return position.compare
	}
	return func(a, b position) int { return b.compare(a) }
}

func pageSize(limit int) (int, error) {
	if limit < 0 || limit > maxLimit {
		return 0, badFilter("limit must be from 1 to %d", maxLimit)
	}
	return cmp.Or(limit, DefaultLimit), nil
}

func (p position) cursor() string { return fmt.Sprint(p.At.UnixMicro(), "_", p.ID) }

func parseCursor(cursor string) (position, error) {
	if cursor == "" {
		return position{}, nil
	}
	timeText, idText, _ := strings.Cut(cursor, "_")
	micros, badTime := strconv.ParseInt(timeText, 10, 64)
	id, badID := uuid.Parse(idText)
	if badTime != nil || badID != nil || micros < earliest.At.UnixMicro() || micros > never.UnixMicro() {
		return position{}, badFilter("after must be the next of an earlier page")
	}
	return position{time.UnixMicro(micros).UTC(), id.String()}, nil
}

// summaries returns those of the jobs that exist, in the same order.
func (s *Store) summaries(ctx context.Context, ids []string) ([]Summary, error) {
	var rows []struct {
		Summary
		Claim   int64          `db:"delivery"`
		Preview sql.NullString `db:"preview"`
	}
	jobs := []Summary{}
	if len(ids) == 0 {
		return jobs, nil
	}
	err := ask(ctx, s.lookups, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &rows, summariesSQL, pq.StringArray(ids))
	})
	for _, row := range rows {
		row.Seen = sighting{row.State, &row.Claim}.String()
		row.PayloadPreview = "…"
		if row.Preview.Valid {
			row.PayloadPreview = Preview(row.Preview.String, previewLength)
		}
		jobs = append(jobs, row.Summary)
	}
	return jobs, err
}
