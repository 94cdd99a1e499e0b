package model

import (
	"context"
	"database/sql"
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
	dice     dice
	punctual bool // its jobs are due at once
}

func (c client) move() {
	switch roll := c.dice.IntN(100); {
	case roll < 4:
		c.submit(nil, c.world.crowd(c.dice)...)
	case roll < 30:
		c.submit(nil, c.world.terms(c.dice))
	case roll < 36:
		c.submit(nil, c.several(c.dice.IntN(4))...)
	case roll < 50:
		c.submit(nil, pick(c.dice, c.world.unique...))
	case roll < 65:
		end := c.transact(c.dice.percent(30))
		time.Sleep(pick(c.dice, 0, 0, c.dice.upTo(250*time.Millisecond)))
		end()
	case roll < 67:
		c.renew()
	default:
		c.meddle()
	}
}

// renew holds a snapshot, and tidies as a worker would after many more jobs than a play has.
// So the rows of the keys move to a new generation.
func (c client) renew() {
	snapshot, err := c.app.DB.BeginTxx(context.Background(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err == nil {
		defer snapshot.Rollback() //nolint:errcheck // it has written nothing
		_, err = snapshot.Exec("SELECT FROM lastcall_jobs LIMIT 1")
	}
	for range 2 {
		time.Sleep(260 * time.Millisecond) // it looks no more often
		if err == nil {
			_, err = c.app.DB.Exec("SELECT lastcall_renew(10000)")
		}
	}
	c.locked(func() { c.doubt(err) })
}

// several returns the terms of a few jobs, of which so many are unique.
func (c client) several(uniques int) (all []terms) {
	for range 1 + c.dice.IntN(3) {
		all = append(all, c.world.terms(c.dice))
	}
	if c.dice.percent(20) {
		all = append(all, slices.Repeat(all[:1], 4)...)
	}
	for range uniques {
		all = append(all, pick(c.dice, c.world.unique...))
	}
	c.dice.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// transact submits a few jobs in a transaction, and returns what commits it or rolls it back.
// At most one is unique, as two transactions may deadlock over two unique keys.
func (c client) transact(withUnique bool) (end func()) {
	tx, err := c.app.DB.Beginx()
	if err != nil {
		c.locked(func() { c.doubt(err) })
		return func() {}
	}
	uniques := 0
	if withUnique {
		uniques = 1
	}
	all := c.several(uniques)
	var made []*submission
	commits := c.dice.percent(75)
	for batch := range slices.Chunk(all, pick(c.dice, 1, 1, len(all))) {
		more, ok := c.submit(tx, batch...)
		made = append(made, more...)
		if !ok {
			commits = false
			break
		}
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

// submit makes one call, in the transaction if there is one.
func (c client) submit(tx *sqlx.Tx, all ...terms) (made []*submission, ok bool) {
	var drafts []jobs.Draft
	for _, t := range all {
		s, draft := c.prepare(t)
		made = append(made, s)
		drafts = append(drafts, draft)
	}
	stored, err := c.store(tx, drafts)

	c.mu.Lock()
	defer c.mu.Unlock()
	failed := c.doubt(err)
	for i, s := range made {
		s.returned = time.Now()
		s.transaction = made[0].serial
		if failed {
			c.decide(s, doubtful, s.call)
			continue
		}
		c.jobOf(s, stored[i].ID)
		if tx == nil {
			c.decide(s, committed, s.call)
		}
	}
	if tx != nil {
		c.noteLocks(made, true)
	}
	return made, !failed
}

func (c client) store(tx *sqlx.Tx, drafts []jobs.Draft) ([]jobs.Job, error) {
	ctx, first := context.Background(), drafts[0]
	switch {
	case len(drafts) > 1 && tx != nil:
		return c.app.Jobs.SubmitManyTx(ctx, tx, drafts)
	case len(drafts) > 1:
		return c.app.Jobs.SubmitMany(ctx, drafts)
	case tx != nil:
		job, err := c.app.Jobs.SubmitTx(ctx, tx, first.Type, first.Payload, first.Options...)
		return []jobs.Job{job}, err
	}
	job, err := c.app.Jobs.Submit(ctx, first.Type, first.Payload, first.Options...)
	return []jobs.Job{job}, err
}

// prepare enters a submission that is about to be made.
func (c client) prepare(t terms) (*submission, jobs.Draft) {
	s := &submission{terms: t, fate: undecided}
	s.began = time.Now()
	options := append(t.options(), jobs.MaxAttempts(pick(c.dice, 1, 2, 25, 25)))
	if !c.punctual && c.dice.percent(20) {
		s.runAt = s.began.Add(pick(c.dice, -c.dice.upTo(time.Minute), c.dice.upTo(time.Second), c.dice.upTo(time.Second)))
		if c.dice.percent(12) {
			s.runAt = s.began.Add(never)
		}
		options = append(options, jobs.RunAt(s.runAt))
	}
	if c.dice.percent(5) {
		s.padding = pick(c.dice, 20_000, 40_000, 200_000)
	}
	c.locked(func() {
		s.serial = len(c.submissions)
		s.transaction = s.serial
		c.submissions = append(c.submissions, s)
	})
	payload := wire.Payload{Serial: s.serial, Padding: strings.Repeat("p", s.padding)}
	return s, jobs.Draft{Type: t.jobType, Payload: payload, Options: options}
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
