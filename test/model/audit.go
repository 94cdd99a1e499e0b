package model

import (
	"slices"
	"strings"
	"time"
)

// lateStart is how long a busy machine may keep a handler from its first line. A rate
// counts from the handler's call, so two starts may seem this much nearer than they were.
const lateStart = 200 * time.Millisecond

// audit searches the ledger for broken promises.
func (p *play) audit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.runs {
		p.auditLimits(r)
		p.auditRates(r)
		p.auditOrder(r)
		p.auditPayload(r)
	}
	if len(p.faults) > 0 || p.t.Failed() {
		p.t.Log("the fleet:\n" + strings.Join(p.mishaps, "\n"))
	}
}

func (l *ledger) auditLimits(r *run) {
	for _, limit := range r.job.allLimits() {
		l.auditKey(limit, (*job).allLimits, func(other *run) bool {
			return !other.began.After(r.began) && (other.ended.IsZero() || other.ended.After(r.began))
		})
	}
}

func (l *ledger) auditRates(r *run) {
	for _, rate := range r.job.rates {
		l.auditKey(rate, func(j *job) []key { return j.rates }, func(other *run) bool {
			return !other.At.After(r.At) && r.At.Sub(other.At) < rate.span-lateStart
		})
	}
}

// auditKey checks the runs that used a key at one moment. Their maximums may differ, and the
// order of their claims is not known. So it tries the kindest: the least maximum first.
func (l *ledger) auditKey(k key, keysOf func(*job) []key, counts func(*run) bool) {
	var users []*job
	var maximums []int
	for _, r := range l.runs {
		if !counts(r) {
			continue
		}
		for _, its := range keysOf(r.job) {
			if its.name == k.name {
				users = append(users, r.job)
				maximums = append(maximums, its.maximum)
			}
		}
	}
	slices.Sort(maximums)
	for before, maximum := range maximums {
		if before >= maximum {
			l.fault("%s was passed, by runs with the maximums %v: %s", k.name, maximums, l.stories(users))
			return
		}
	}
}

// auditOrder checks that each job ahead of a run's had completed for good, or stood cancelled.
func (l *ledger) auditOrder(r *run) {
	if r.job.order == "" {
		return
	}
	earliest := l.earliestClaim(r)
	for _, ahead := range l.jobs {
		if ahead.order != r.job.order || ahead == r.job || !l.precedes(ahead, r.job) {
			continue
		}
		if ahead.wasVisible(r.job, earliest) && !ahead.completedBefore(r) && !ahead.mayBeCancelled(earliest, r.began) {
			l.fault("at %s the second passed the first: %s", l.clock(r.began), l.stories([]*job{ahead, r.job}))
		}
	}
}

// earliestClaim is a time before which a run in an order cannot have been claimed.
func (l *ledger) earliestClaim(r *run) time.Time {
	earliest := r.began
	for _, s := range l.makersOf(r.job) {
		if s.commit.began.Before(earliest) {
			earliest = s.commit.began
		}
	}
	for _, other := range l.runs {
		if other.job.order == r.job.order && other.ended.After(earliest) && other.ended.Before(r.At) {
			earliest = other.ended
		}
	}
	return earliest
}

// wasVisible reports whether the job had been committed by a time, or was so together with another.
func (j *job) wasVisible(other *job, by time.Time) bool {
	return slices.ContainsFunc(j.submissions, func(s *submission) bool {
		together := other.unique == "" && s.transaction == other.submissions[0].transaction
		return s.fate == committed && (together || s.commit.returned.Before(by))
	})
}

func (j *job) completedBefore(r *run) bool {
	if len(j.runs) == 0 {
		return false
	}
	last := j.runs[len(j.runs)-1]
	return last.completes() && last.ended.Before(r.began)
}

// auditPayload checks that a run had the job's last payload, so that no change to a unique
// job was missed, and that it came no sooner than that submission asked.
func (l *ledger) auditPayload(r *run) {
	ran := l.submissions[r.Serial]
	if ran.fate == rolledBack {
		l.fault("submission %d ran, though it was rolled back: %s", ran.serial, l.story(r.job))
	}
	for _, s := range r.job.submissions {
		if s.fate == committed && ran.precedes(s) {
			l.fault("submission %d was missed: %s", s.serial, l.story(r.job))
		}
	}
	if r.At.Before(ran.runAt) && len(r.job.changes) == 0 {
		l.fault("submission %d ran before its time: %s", ran.serial, l.story(r.job))
	}
}

func (l *ledger) stories(jobs []*job) string {
	var all strings.Builder
	for _, j := range jobs {
		all.WriteString(l.story(j))
	}
	return all.String()
}
