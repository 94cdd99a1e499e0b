package jobstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const maxFailureGroups = 100

var scanFailuresSQL = statement("scan_failures")

// Failures are the failed jobs by type and kind of error, the largest group first.
type Failures struct {
	Groups []FailureGroup `json:"groups"`

	// Partial is set if groups may be missing: only the latest failures were read, or there are too many groups.
	Partial  bool `json:"partial,omitempty"`
	Searched int  `json:"searched,omitempty"`
}

// A FailureGroup is the failed jobs of a type whose errors differ only in numbers, IDs and mail addresses.
type FailureGroup struct {
	Type    string    `json:"type"`
	Kind    string    `json:"kind"`
	Total   Total     `json:"total"`
	Error   string    `json:"error"` // of the latest
	Job     string    `json:"job"`   // the latest
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
}

// Failures groups the failed jobs that match the rest of m, as far as it comes in a page's time.
func (s *Store) Failures(ctx context.Context, m Match) (Failures, error) {
	return s.groupFailures(ctx, m, (*scan).mayGoOn)
}

// AllFailures is Failures that reads them all, however long that takes.
func (s *Store) AllFailures(ctx context.Context, m Match) (Failures, error) {
	return s.groupFailures(ctx, m, (*scan).hasMore)
}

func (s *Store) groupFailures(ctx context.Context, m Match, goOn func(*scan) bool) (Failures, error) {
	m.State = StateFailed
	sc, err := s.newScan(ctx, m)
	if err != nil {
		return Failures{}, err
	}
	sc.add(StateFailed)
	byName := map[[2]string]FailureGroup{}
	for goOn(sc) {
		findings, err := sc.round(ctx, scanFailuresSQL, sc.share(roundRows))
		if err != nil {
			return Failures{}, err
		}
		for _, f := range findings {
			name := [2]string{sc.streams[f.Stream].Type, kindText(f.ErrorKind)}
			g, known := byName[name]
			if !known {
				g = FailureGroup{Type: name[0], Kind: name[1], Total: Total{Precision: Exact}, FirstAt: f.FirstAt}
			}
			g.add(f)
			byName[name] = g
		}
	}

	groups := slices.AppendSeq([]FailureGroup{}, maps.Values(byName))
	slices.SortFunc(groups, func(a, b FailureGroup) int {
		return cmp.Or(b.Total.Jobs-a.Total.Jobs, b.LastAt.Compare(a.LastAt), cmp.Compare(b.Job, a.Job))
	})
	failures := Failures{Groups: groups[:min(len(groups), maxFailureGroups)]}
	if len(sc.open) > 0 || len(groups) > maxFailureGroups {
		failures.Partial = true
		failures.Searched = sc.searched
	}
	for i, g := range failures.Groups {
		if slices.ContainsFunc(sc.open, func(st *stream) bool { return st.Type == g.Type }) {
			failures.Groups[i].Total.Precision = AtLeast
		}
	}
	return failures, s.addErrors(ctx, failures.Groups)
}

func (g *FailureGroup) add(f finding) {
	g.Total.Jobs += f.Jobs
	if f.FirstAt.Before(g.FirstAt) {
		g.FirstAt = f.FirstAt
	}
	if f.At.After(g.LastAt) {
		g.LastAt = f.At
		g.Job = f.ID
	}
}

// addErrors gives each group the error of its latest job.
func (s *Store) addErrors(ctx context.Context, groups []FailureGroup) error {
	var ids []string
	for _, g := range groups {
		ids = append(ids, g.Job)
	}
	jobs, err := s.summaries(ctx, ids)
	for _, job := range jobs {
		groups[slices.Index(ids, job.ID)].Error = job.LastError
	}
	return err
}
