package model

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/test/model/wire"
)

// The ledger is what the clients have asked for and the handlers have done.
type ledger struct {
	opened   time.Time
	inOutage atomic.Bool

	mu          sync.Mutex
	submissions []*submission // by serial
	jobs        map[string]*job
	ids         []string // of the jobs that have been committed
	runs        []*run
	killed      map[int]bool // by PID
	mood        mood
	mishaps     []string
	faults      []string
}

// A call took effect at some time within it.
type call struct{ began, returned time.Time }

// A fate is what became of a submission.
type fate string

const (
	undecided  fate = "undecided"
	committed  fate = "committed"
	rolledBack fate = "rolled back"
	doubtful   fate = "in doubt" // its call or its commit failed
)

type submission struct {
	terms
	call
	serial      int
	transaction int // the serial of the first that was committed with it
	padding     int
	runAt       time.Time
	fate        fate
	commit      call
	job         string
}

type job struct {
	terms
	id          string
	submissions []*submission // several, if it is unique
	runs        []*run
	changes     []change
	changing    bool // a client is at it
	locked      bool // by an open transaction
}

// A change is a cancellation or a manual retry that was not refused.
type change struct {
	call
	cancels  bool
	doubtful bool
}

// A run lasted at least from began to ended.
type run struct {
	wire.Start
	job     *job
	began   time.Time
	ended   time.Time // zero while it goes on
	verdict wire.Verdict
	killed  bool
	end     chan struct{} // tells its director to end it
}

func newLedger() *ledger {
	return &ledger{opened: time.Now(), jobs: map[string]*job{}, killed: map[int]bool{}}
}

// locked runs fn under the mutex, which all other methods of the ledger expect to be held.
func (l *ledger) locked(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
}

func (l *ledger) fault(format string, args ...any) {
	l.faults = append(l.faults, fmt.Sprintf(format, args...))
}

// jobOf notes that a submission has made or replaced the job with this ID.
func (l *ledger) jobOf(s *submission, id string) *job {
	j := l.jobs[id]
	if j == nil {
		j = &job{terms: s.terms, id: id}
		l.jobs[id] = j
	}
	if !slices.Contains(j.submissions, s) {
		j.submissions = append(j.submissions, s)
	}
	if s.job != "" && s.job != id {
		l.fault("submission %d went to job %s, and its payload to %s", s.serial, s.job, id)
	}
	s.job = id
	return j
}

func (l *ledger) running() (runs []*run) {
	for _, r := range l.runs {
		if r.ended.IsZero() {
			runs = append(runs, r)
		}
	}
	return runs
}

// precedes reports whether a was surely submitted before b.
func (a *submission) precedes(b *submission) bool {
	if a.transaction == b.transaction {
		return a.serial < b.serial
	}
	return a.fate == committed && a.returned.Before(b.began)
}

// precedes reports whether the job a was surely made before b.
func (l *ledger) precedes(a, b *job) bool {
	makers := l.makersOf(b)
	return len(makers) > 0 && slices.ContainsFunc(a.submissions, func(s *submission) bool {
		return s.fate == committed && !slices.ContainsFunc(makers, func(maker *submission) bool { return !s.precedes(maker) })
	})
}

// makersOf returns the submissions that may have made a job. One in doubt may have made a
// unique job, and been replaced before anyone saw it.
func (l *ledger) makersOf(j *job) []*submission {
	makers := slices.DeleteFunc(slices.Clone(j.submissions), func(s *submission) bool { return s.fate == rolledBack })
	if j.unique == "" {
		return makers
	}
	for _, s := range l.submissions {
		if s.unique == j.unique && s.fate == doubtful {
			makers = append(makers, s)
		}
	}
	return makers
}

// mayBeCancelled reports whether the job may have stood cancelled at any moment between two times.
func (j *job) mayBeCancelled(from, to time.Time) bool {
	cancelled := false
	for _, c := range j.changes {
		switch {
		case c.cancels && c.began.Before(to):
			cancelled = true
		case !c.cancels && !c.doubtful && c.returned.Before(from):
			cancelled = false
		}
	}
	return cancelled
}

// retriedSince reports whether a manual retry has surely come after a time.
func (j *job) retriedSince(t time.Time) bool {
	return slices.ContainsFunc(j.changes, func(c change) bool { return !c.cancels && !c.doubtful && c.began.After(t) })
}

func (r *run) completes() bool {
	return r.verdict.Ending == wire.Complete || r.verdict.Ending == wire.CompleteInTx
}

func (r *run) failsForGood() bool {
	return r.verdict.Ending == wire.Fail || r.verdict.Ending == wire.Retry && r.Last
}

// story tells all that is known of a job.
func (l *ledger) story(j *job) string {
	lines := []string{fmt.Sprintf("\n  job %s %+v", j.id, j.terms)}
	for _, s := range j.submissions {
		lines = append(lines, fmt.Sprintf("%s submission %d, to run at %s; %s %s",
			l.span(s.call), s.serial, l.clock(s.runAt), s.fate, l.span(s.commit)))
	}
	for _, r := range j.runs {
		lines = append(lines, fmt.Sprintf("%s run of submission %d on %s: %v, killed %v",
			l.span(call{r.began, r.ended}), r.Serial, r.Worker, r.verdict, r.killed))
	}
	for _, c := range j.changes {
		verb := "retried"
		if c.cancels {
			verb = "cancelled"
		}
		lines = append(lines, fmt.Sprintf("%s %s, in doubt %v", l.span(c.call), verb, c.doubtful))
	}
	slices.Sort(lines[1:])
	return strings.Join(lines, "\n    ")
}

func (l *ledger) span(c call) string { return l.clock(c.began) + ".." + l.clock(c.returned) }

func (l *ledger) clock(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return fmt.Sprintf("%07.3f", t.Sub(l.opened).Seconds())
}

func (l *ledger) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprintf("%d submissions made %d jobs, which had %d runs", len(l.submissions), len(l.jobs), len(l.runs))
}
