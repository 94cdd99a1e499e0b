package jobstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"
)

func submitKeyed(t *testing.T, s *Store, n int, terms func(i int, sub *Submission)) {
	t.Helper()
	var subs []*Submission
	for i := range n {
		sub, err := Prepare(t.Context(), s, "t", i, []func(*Submission){func(sub *Submission) { terms(i, sub) }})
		if err != nil {
			t.Fatal(err)
		}
		subs = append(subs, sub)
	}
	if err := s.insertAll(t.Context(), subs); err != nil { // flush has a time limit that suits fewer
		t.Fatal(err)
	}
}

// tradeKeyed completes the jobs of an earlier deal, and asks for so many more.
func tradeKeyed(t *testing.T, w *Worker, earlier Deal, jobs int) Deal {
	t.Helper()
	offer := Offer{Room: 1 << 20, Wants: []Want{{Lane: Lane{"default", "t", true}, Jobs: jobs}}}
	for _, c := range earlier.Claims {
		offer.Started = append(offer.Started, c.Ref)
		offer.Outcomes = append(offer.Outcomes, c.Outcome(Complete, nil))
	}
	deal, err := w.TradeKeyed(t.Context(), offer)
	if err != nil {
		t.Fatal(err)
	}
	return deal
}

func TestAKeyedTradeReadsLittleHoweverManyLinesWait(t *testing.T) {
	s := open(t)
	s.pool.Own.SetMaxOpenConns(1) // which keeps the plans, and the counts of what it has read
	w := s.NewWorker("w", nil)
	mixed := func(i int, sub *Submission) {
		sub.Tenant = fmt.Sprint(i % 50)
		sub.AddKey(Key{Kind: OrderKey, Name: fmt.Sprint(i), Maximum: 1})
		sub.AddKey(Key{Kind: LimitKey, Name: "shared", Maximum: 2})
		sub.AddKey(Key{Kind: RateKey, Name: fmt.Sprint(i), Maximum: 1, Span: time.Hour})
	}
	// rowsRead counts rows of tables, and not the dead entries of indexes.
	rowsRead := func() (rows int) {
		s.pool.Own.MustExec("SELECT pg_stat_force_next_flush()")
		err := s.pool.Own.Get(&rows, "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables")
		if err != nil {
			t.Fatal(err)
		}
		return rows
	}

	submitKeyed(t, s, 6, mixed)
	s.pool.Own.MustExec("ANALYZE")
	deal := Deal{}
	for range 3 {
		deal = tradeKeyed(t, w, deal, 10)
	}
	submitKeyed(t, s, 3000, func(i int, sub *Submission) { mixed(i+6, sub) })
	for range 3 { // sets most of them aside
		tradeKeyed(t, w, Deal{}, 700)
	}
	before := rowsRead()
	deal = tradeKeyed(t, w, deal, 10)
	if _, err := w.Survey(t.Context()); err != nil {
		t.Fatal(err)
	}
	if read := rowsRead() - before; len(deal.Claims) != 2 || read > 300 {
		t.Errorf("it read %d rows for %d jobs", read, len(deal.Claims))
	}
}

func TestTheManyTurnsOfAWaitingLineAreClearedInBulk(t *testing.T) {
	s := open(t)
	limited := func(key string) func(int, *Submission) {
		return func(_ int, sub *Submission) { sub.AddKey(Key{Kind: LimitKey, Name: key, Maximum: 1}) }
	}
	submitKeyed(t, s, 2, limited("blocked"))
	s.pool.DB.MustExec("INSERT INTO lastcall_turns SELECT t.* FROM lastcall_turns t, generate_series(1, 5000)")
	submitKeyed(t, s, 1, limited("other"))
	w := s.NewWorker("w", nil)
	claimed := 0
	for range 6 {
		claimed += len(tradeKeyed(t, w, Deal{}, 2).Claims)
	}
	if claimed != 2 {
		t.Error("claimed", claimed)
	}
}

func TestAnOrderThatMovesOnToAnotherQueueIsAnnouncedThere(t *testing.T) {
	s := open(t)
	submitKeyed(t, s, 2, func(i int, sub *Submission) {
		sub.Queue = []string{"default", "low"}[i]
		sub.AddKey(Key{Kind: OrderKey, Name: "k", Maximum: 1})
	})
	heard := make(chan Announcement, 100)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer stop()
	listener.Go(func() { s.Listen(ctx, func(a Announcement) { heard <- a }) })
	for len(heard) == 0 && ctx.Err() == nil {
		s.pool.DB.MustExec("SELECT pg_notify('lastcall_jobs', ''), pg_sleep(0.05)")
	}

	w := s.NewWorker("w", nil)
	first := tradeKeyed(t, w, Deal{}, 1) // with no slot to spare, the second job gets a turn and not a wait
	tradeKeyed(t, w, first, 1)
	for {
		select {
		case a := <-heard:
			if a.Lane == (Lane{"low", "t", true}) {
				return
			}
		case <-ctx.Done():
			t.Fatal("the second job was left for a survey to find")
		}
	}
}

// renew tidies under an old snapshot until there is a new generation.
func renew(t *testing.T, s *Store) {
	t.Helper()
	snapshot := s.pool.DB.MustBeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	snapshot.MustExec("SELECT FROM lastcall_jobs")
	for range 2 {
		s.pool.DB.MustExec("UPDATE lastcall_generation SET checked_at = '-infinity'")
		if err := s.Tidy(t.Context(), 1000); err != nil {
			t.Fatal(err)
		}
	}
	var generation int
	if err := s.pool.DB.Get(&generation, "SELECT lastcall_generation()"); err != nil || generation == 0 {
		t.Fatal("there is no new generation:", err)
	}
}

func TestARenewalKeepsCountsAndWaitsAndLosesNoLateTurn(t *testing.T) {
	s := open(t)
	w := s.NewWorker("w", nil)
	submitKeyed(t, s, 4, func(i int, sub *Submission) {
		sub.AddKey(Key{Kind: LimitKey, Name: fmt.Sprint(i % 2), Maximum: 1})
	})
	running := tradeKeyed(t, w, Deal{}, 10)
	submitKeyed(t, s, 1, func(_ int, sub *Submission) { sub.AddKey(Key{Kind: LimitKey, Name: "0", Maximum: 1}) })
	late, err := Prepare(t.Context(), s, "t", "", []func(*Submission){func(sub *Submission) { sub.Tenant = "late" }})
	tx := s.pool.DB.MustBegin()
	if _, submitErr := s.SubmitTx(t.Context(), tx, late); errors.Join(err, submitErr) != nil {
		t.Fatal(err, submitErr)
	}
	renew(t, s)
	if n := len(tradeKeyed(t, w, Deal{}, 10).Claims); n > 0 {
		t.Error("passed a limit with", n)
	}

	commitErr := tx.Commit()
	if _, err := w.Survey(t.Context()); errors.Join(commitErr, err) != nil {
		t.Fatal(commitErr, err)
	}
	if n := len(tradeKeyed(t, w, running, 10).Claims); n != 3 {
		t.Error("want one job of each key, and the late one; claimed", n)
	}
}
