package model

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/test/model/wire"
)

// A client submits, cancels and retries jobs, and writes that in the ledger.
type client struct {
	*play
	dice dice
}

func (c client) move() {
	switch roll := c.dice.IntN(100); {
	case roll < 35:
		c.submit(nil, c.world.terms(c.dice))
	case roll < 50:
		c.submit(nil, pick(c.dice, c.world.unique...))
	case roll < 65:
		end := c.transact(c.dice.percent(30))
		time.Sleep(pick(c.dice, 0, 0, c.dice.upTo(250*time.Millisecond)))
		end()
	default:
		c.meddle()
	}
}

// transact submits a few jobs in a transaction, and returns what commits it or rolls it back.
// At most one is unique, as two transactions may deadlock over two unique keys.
func (c client) transact(withUnique bool) (end func()) {
	tx, err := c.app.DB.Beginx()
	if err != nil {
		c.locked(func() { c.doubt(err) })
		return func() {}
	}
	var all []terms
	for range 1 + c.dice.IntN(4) {
		all = append(all, c.world.terms(c.dice))
	}
	if withUnique {
		all[c.dice.IntN(len(all))] = pick(c.dice, c.world.unique...)
	}
	var made []*submission
	commits := c.dice.percent(75)
	for _, t := range all {
		s, ok := c.submit(tx, t)
		made = append(made, s)
		commits = commits && ok
	}
	return func() { c.endTransaction(tx, made, commits) }
}

func (c client) endTransaction(tx *sqlx.Tx, made []*submission, commits bool) {
	c.locked(func() { c.noteLocks(made, false) })
	commit := call{began: time.Now()}
	outcome := rolledBack
	var err error
	if commits {
		outcome = committed
		err = tx.Commit()
	} else {
		_ = tx.Rollback() // it fails only if the connection has ended, which does the same
	}
	commit.returned = time.Now()
	c.locked(func() {
		if c.doubt(err) {
			outcome = doubtful
		}
		for _, s := range made {
			s.transaction = made[0].serial
			c.decide(s, outcome, commit)
		}
	})
}

func (l *ledger) noteLocks(made []*submission, locked bool) {
	for _, s := range made {
		if j := l.jobs[s.job]; j != nil {
			j.locked = locked
		}
	}
}

func (c client) submit(tx *sqlx.Tx, t terms) (s *submission, ok bool) {
	s, payload, options := c.prepare(t)
	var stored jobs.Job
	var err error
	if tx == nil {
		stored, err = c.app.Jobs.Submit(context.Background(), t.jobType, payload, options...)
	} else {
		stored, err = c.app.Jobs.SubmitTx(context.Background(), tx, t.jobType, payload, options...)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s.returned = time.Now()
	if c.doubt(err) {
		c.decide(s, doubtful, s.call)
		return s, false
	}
	c.jobOf(s, stored.ID)
	if tx == nil {
		c.decide(s, committed, s.call)
	} else {
		c.noteLocks([]*submission{s}, true)
	}
	return s, true
}

// prepare enters a submission that is about to be made.
func (c client) prepare(t terms) (*submission, wire.Payload, []jobs.Option) {
	s := &submission{terms: t, fate: undecided}
	s.began = time.Now()
	options := append(t.options(), jobs.MaxAttempts(pick(c.dice, 1, 2, 25, 25)))
	if c.dice.percent(20) {
		s.runAt = s.began.Add(pick(c.dice, -c.dice.upTo(time.Minute), c.dice.upTo(time.Second), c.dice.upTo(time.Second)))
		if c.dice.percent(12) {
			s.runAt = s.began.Add(never)
		}
		options = append(options, jobs.RunAt(s.runAt))
	}
	if c.dice.percent(5) {
		s.padding = pick(c.dice, 20_000, 40_000, 900_000)
	}
	c.locked(func() {
		s.serial = len(c.submissions)
		s.transaction = s.serial
		c.submissions = append(c.submissions, s)
	})
	return s, wire.Payload{Serial: s.serial, Padding: strings.Repeat("p", s.padding)}, options
}

func (l *ledger) decide(s *submission, f fate, commit call) {
	s.fate = f
	s.commit = commit
	if f == committed {
		l.ids = append(l.ids, s.job)
	}
}

// doubt reports whether a call has failed, which it may only in an outage or by a timeout.
func (l *ledger) doubt(err error) bool {
	if err != nil && !l.inOutage.Load() && !errors.Is(err, context.DeadlineExceeded) {
		l.fault("a client's call failed: %v", err)
	}
	return err != nil
}

// meddle cancels or retries a job. It prefers those that run, have failed, or stand cancelled.
func (c client) meddle() {
	wanted := pick(c.dice,
		func(j *job) bool { return len(j.runs) == 0 },
		func(j *job) bool { return len(j.runs) > 0 && j.runs[len(j.runs)-1].ended.IsZero() },
		func(j *job) bool { return len(j.runs) > 0 && j.runs[len(j.runs)-1].failsForGood() },
		func(j *job) bool { return len(j.runs) > 0 && !j.runs[len(j.runs)-1].completes() },
		func(j *job) bool { return j.mayBeCancelled(time.Now(), time.Now()) },
	)
	var ids []string
	c.locked(func() {
		ids = slices.DeleteFunc(slices.Clone(c.ids), func(id string) bool { return !wanted(c.jobs[id]) })
	})
	if len(ids) == 0 {
		return
	}
	id := pick(c.dice, ids...)
	cancels := c.dice.percent(60)
	c.change(id, cancels)
	if cancels && c.dice.percent(25) {
		c.change(id, false)
	}
}

func (c client) change(id string, cancels bool) {
	c.mu.Lock()
	j := c.jobs[id]
	if j.changing {
		c.mu.Unlock()
		return
	}
	j.changing = true
	c.mu.Unlock()

	verb := c.app.Jobs.Retry
	if cancels {
		verb = c.app.Jobs.Cancel
	}
	began := time.Now()
	_, err := verb(context.Background(), id)

	c.mu.Lock()
	defer c.mu.Unlock()
	j.changing = false
	if !errors.Is(err, jobs.ErrConflict) {
		j.changes = append(j.changes, change{call: call{began, time.Now()}, cancels: cancels, doubtful: c.doubt(err)})
	}
}

// clearTheWay retries or cancels what would wait for ever, and names the jobs that have yet to finish.
func (c client) clearTheWay(rows []row) (unfinished []string) {
	for _, r := range rows {
		switch {
		case r.Status == jobs.Completed || r.Status == jobs.Cancelled:
			continue
		case r.Status == jobs.Failed || r.Status == jobs.Pending && r.isPutOff():
			c.change(r.ID, c.dice.percent(30))
		}
		c.locked(func() { unfinished = append(unfinished, string(r.Status)+c.story(c.jobs[r.ID])) })
	}
	return unfinished
}
