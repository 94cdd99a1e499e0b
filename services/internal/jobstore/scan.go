package jobstore

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
)

// This file is how an operator's query reads jobs. No index may cost a job that completes anything, so
// only the queue, the type and the state narrow a search. It reads the rest in rounds of bounded size,
// and can stop after any, knowing what it has not seen. 00018_operators.sql has the terms.

const (
	// scanPatience is the time after which a scan begins no further round.
	scanPatience = 25 * time.Millisecond

	// roundRows are shared among the streams of a round, though each gets minShare.
	roundRows = 3000
	minShare  = 10

	// sureRows are read however long that takes, so that a slow machine still gives a small table's whole answer.
	sureRows = 3000

	// frontRows is how many pending jobs are passed over in the search for running ones, in all lanes together.
	frontRows    = 5000
	minFrontRows = 50
)

var scanGroupsSQL = statement("scan_groups")

// A position is a job's place in a stream.
type position struct {
	At time.Time `db:"at"`
	ID string    `db:"id"`
}

func (p position) compare(other position) int {
	return cmp.Or(p.At.Compare(other.At), strings.Compare(p.ID, other.ID))
}

var (
	never    = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC) // as lastcall_never
	earliest = position{time.Date(-1, 1, 1, 0, 0, 0, 0, time.UTC), uuid.Nil.String()}
	latest   = position{never, uuid.Max.String()}
)

// A group is the jobs of one queue, type and stage.
type group struct {
	Queue  string    `db:"queue" json:"queue"`
	Type   string    `db:"type" json:"type"`
	Stage  string    `db:"stage" json:"stage"`
	Moment time.Time `db:"moment" json:"-"`
}

// A stream is a lastcall_stream.
type stream struct {
	group
	Number  int    `json:"number"`
	Source  string `json:"source"`
	Keyed   bool   `json:"keyed"`
	Depth   int    `json:"depth"`
	InOrder bool   `json:"in_order"`

	after  position
	until  time.Time
	states []JobState // that its jobs may be in
}

func (s *stream) MarshalJSON() ([]byte, error) {
	type plain stream
	return json.Marshal(struct {
		*plain
		At    string `json:"at"`
		ID    string `json:"id"`
		Until string `json:"until"`
	}{(*plain)(s), string(pq.FormatTimestamp(s.after.At)), s.after.ID, string(pq.FormatTimestamp(s.until))})
}

// A finding is what a round says of one stream: some jobs that match, or where it has stopped.
type finding struct {
	position
	Stream    int       `db:"stream"`
	IsEnd     bool      `db:"is_end"`
	Jobs      int       `db:"jobs"`
	FirstAt   time.Time `db:"first_at"`
	State     JobState  `db:"state"`
	ErrorKind int64     `db:"error_kind"`
}

// A scan is one search under way.
type scan struct {
	store    *Store
	began    time.Time
	match    Match
	groups   []group
	moment   time.Time // by Postgres's clock, which tells waiting from scheduled
	streams  []*stream // by number
	open     []*stream // those that may have more
	searched int       // jobs read, at least
}

// newScan returns a scan that has no streams yet.
func (s *Store) newScan(ctx context.Context, m Match) (*scan, error) {
	if err := m.Check(); err != nil {
		return nil, err
	}
	sc := &scan{store: s, began: time.Now(), match: m}
	err := ask(ctx, s.scans, func(ctx context.Context) error {
		return s.pool.Own.SelectContext(ctx, &sc.groups, scanGroupsSQL, m.Queue, m.Type)
	})
	if len(sc.groups) > 0 {
		sc.moment = sc.groups[0].Moment
	}
	return sc, err
}

// add adds the streams that hold the jobs in a state, or in any. They all have one order.
func (sc *scan) add(state JobState) {
	now := position{sc.moment, uuid.Max.String()}
	switch state {
	case StatePending:
		sc.addLanes(earliest, never, StateWaiting, StateScheduled, StateRetrying)
	case StateWaiting:
		sc.addLanes(earliest, now.At, StateWaiting)
		sc.addLanes(position{never, uuid.Nil.String()}, never, StateWaiting)
	case StateScheduled, StateRetrying:
		sc.addLanes(now, never.Add(-time.Microsecond), StateScheduled, StateRetrying)
	case StateRunning:
		depth := max(frontRows/max(len(sc.groupsOf("unfinished")), 1), minFrontRows)
		sc.addEach("unfinished", stream{Source: "running", after: earliest, Depth: depth}, state)
	case StateFailed, StateCancelled:
		sc.addEach(string(state), stream{Source: "setbacks", InOrder: true, after: latest}, state)
		if sc.match.Blocks == "" { // so no flood of other failures hides a blocked order
			sc.addEach(string(state), stream{Source: "setbacks", after: latest}, state)
		}
	default:
		sc.addEach(string(state), stream{Source: "group", after: latest}, state)
	}
}

func (sc *scan) addLanes(after position, until time.Time, states ...JobState) {
	for _, keyed := range []bool{false, true} {
		sc.addEach("unfinished", stream{Source: "lane", Keyed: keyed, after: after, until: until}, states...)
	}
}

func (sc *scan) addEach(stage string, template stream, states ...JobState) {
	for _, g := range sc.groupsOf(stage) {
		added := template
		added.group = g
		added.Number = len(sc.streams)
		added.states = states
		sc.streams = append(sc.streams, &added)
		sc.open = append(sc.open, &added)
	}
}

// groupsOf returns the groups of a stage, or all if that is empty.
func (sc *scan) groupsOf(stage string) []group {
	return slices.DeleteFunc(slices.Clone(sc.groups), func(g group) bool { return stage != "" && g.Stage != stage })
}

// share is each open stream's part of so many rows.
func (sc *scan) share(rows int) int { return max(rows/len(sc.open), minShare) }

func (sc *scan) hasMore() bool { return len(sc.open) > 0 }

// mayGoOn reports whether there is more to read, and time for it.
func (sc *scan) mayGoOn() bool {
	return sc.hasMore() && (sc.searched < sureRows || time.Since(sc.began) < sc.store.patience)
}

// round reads up to most jobs of each open stream by one of the files named scan_*, and returns what matches.
func (sc *scan) round(ctx context.Context, query string, most int, args ...any) ([]finding, error) {
	streams, err := json.Marshal(sc.open)
	if err != nil {
		return nil, err
	}
	args = append([]any{string(streams), sc.match.encode(sc.moment), most}, args...)
	var findings []finding
	err = ask(ctx, sc.store.scans, func(ctx context.Context) error {
		return sc.store.pool.Own.SelectContext(ctx, &findings, query, args...)
	})
	if err != nil {
		return nil, err
	}

	sc.open = nil
	matching := 0
	for _, f := range findings {
		matching += f.Jobs
		if f.IsEnd {
			sc.streams[f.Stream].after = f.position
			sc.open = append(sc.open, sc.streams[f.Stream])
		}
	}
	sc.searched += max(matching, most*len(sc.open))
	return slices.DeleteFunc(findings, func(f finding) bool { return f.IsEnd }), nil
}
