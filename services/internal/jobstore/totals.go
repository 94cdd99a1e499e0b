package jobstore

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lib/pq"
)

const (
	// totalsSample is how many of the table's pages an estimate reads.
	totalsSample = 1000

	// minSampled jobs make an estimate. Jobs of a kind lie together, so fewer may be just a page or two.
	minSampled = 200

	keepTotalsFor = 2 * time.Second
)

var scanCountSQL, sampleStatesSQL = statement("scan_count"), statement("sample_states")

// A Precision says how far a count can be trusted.
type Precision string

// The precisions.
const (
	Exact   Precision = "exact"
	About   Precision = "about"    // from a sample of the table
	AtLeast Precision = "at_least" // counting stopped there
)

// A Total is a number of jobs.
type Total struct {
	Jobs      int       `json:"jobs"`
	Precision Precision `json:"precision"`
}

func (t Total) String() string {
	switch {
	case t.Precision == Exact:
		return Thousands(t.Jobs)
	case t.Precision == About:
		return "about " + Thousands(t.Jobs)
	case t.Jobs > 0:
		return "at least " + Thousands(t.Jobs)
	}
	return "unknown"
}

// CountStates counts the jobs in each state that match the rest of m.
func (s *Store) CountStates(ctx context.Context, m Match) (map[JobState]Total, error) {
	m.State = ""
	if totals := s.totals.get(m); totals != nil {
		return totals, nil
	}
	sc, err := s.newScan(ctx, m)
	if err != nil {
		return nil, err
	}
	for _, state := range States {
		if state != StateRetrying { // they are among the scheduled
			sc.add(state)
		}
	}

	counted := map[JobState]int{}
	var unread []*stream
	for sc.mayGoOn() {
		findings, err := sc.round(ctx, scanCountSQL, sc.share(roundRows))
		if err != nil {
			return nil, err
		}
		for _, f := range findings {
			counted[f.State] += f.Jobs
		}
		if sc.searched >= sureRows { // the completed would take the time of those that matter
			isCompleted := func(st *stream) bool { return st.Stage == string(StateCompleted) }
			if i := slices.IndexFunc(sc.open, isCompleted); i >= 0 {
				unread = append(unread, sc.open[i])
			}
			sc.open = slices.DeleteFunc(sc.open, isCompleted)
		}
	}
	unread = append(unread, sc.open...)

	totals := map[JobState]Total{}
	for _, state := range States {
		totals[state] = Total{counted[state], Exact}
	}
	if len(unread) == 0 {
		return totals, nil
	}
	for _, st := range unread {
		for _, state := range st.states {
			totals[state] = Total{counted[state], AtLeast}
		}
	}
	if err := sc.estimate(ctx, totals); err != nil {
		return nil, err
	}
	s.totals.put(m, totals)
	return totals, nil
}

// estimate betters the totals that were cut short, by a sample of the table.
func (sc *scan) estimate(ctx context.Context, totals map[JobState]Total) error {
	var samples []struct {
		State   JobState `db:"state"`
		Seen    int      `db:"seen"`
		Percent float64  `db:"percent"`
	}
	var inexact pq.StringArray
	for state, total := range totals {
		if total.Precision != Exact {
			inexact = append(inexact, string(state))
		}
	}
	args := []any{totalsSample, sc.match.encode(sc.moment), sc.match.Queue, sc.match.Type, inexact}
	err := ask(ctx, sc.store.scans, func(ctx context.Context) error {
		return sc.store.pool.Own.SelectContext(ctx, &samples, sampleStatesSQL, args...)
	})
	for _, sample := range samples {
		total := totals[sample.State]
		estimate := twoDigits(float64(sample.Seen) * 100 / sample.Percent)
		switch {
		case sample.Percent >= 100:
			totals[sample.State] = Total{sample.Seen, Exact}
		case sample.Seen >= minSampled && estimate > total.Jobs:
			totals[sample.State] = Total{estimate, About}
		default:
			totals[sample.State] = Total{max(total.Jobs, sample.Seen), AtLeast}
		}
	}
	return err
}

// twoDigits rounds a number to what a sample can tell.
func twoDigits(n float64) int {
	unit := math.Pow10(max(int(math.Log10(max(n, 1)))-1, 0))
	return int(math.Round(n/unit) * unit)
}

// keptTotals are the answers that took long, so that many dashboards cost Postgres no more than one.
type keptTotals struct {
	mu      sync.Mutex
	answers map[Match]keptAnswer
}

type keptAnswer struct {
	totals map[JobState]Total
	at     time.Time
}

func (k *keptTotals) get(m Match) map[JobState]Total {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.answers, func(_ Match, answer keptAnswer) bool { return time.Since(answer.at) > keepTotalsFor })
	return maps.Clone(k.answers[m].totals)
}

func (k *keptTotals) put(m Match, totals map[JobState]Total) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.answers == nil {
		k.answers = map[Match]keptAnswer{}
	}
	k.answers[m] = keptAnswer{maps.Clone(totals), time.Now()}
}

func (k *keptTotals) forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.answers)
}
