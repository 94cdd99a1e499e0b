package jobstore

import (
	"testing"
	"time"
)

func TestASilenceCountsOnlyWhileItIsWatched(t *testing.T) {
	s := open(t)
	ctx := t.Context()
	if err := s.flush(prepare(t, s, "job")); err != nil {
		t.Fatal(err)
	}
	claim(t, s, Offer{Room: 1})
	var lapsed []Ref
	if err := s.pool.Own.Select(&lapsed, "SELECT id, delivery AS claim FROM lastcall_jobs"); err != nil {
		t.Fatal(err)
	}
	looksUntilDead := func() (looks int) {
		for looks < 10 {
			looks++
			dead, err := s.NewWorker("new", nil).Doubt(ctx, lapsed, 3*time.Second)
			if err != nil {
				t.Fatal(err)
			}
			if len(dead) > 0 {
				break
			}
			s.pool.Own.MustExec( // an outage of a minute
				"UPDATE lastcall_workers SET seen_at = seen_at - interval '1 minute', doubted_at = doubted_at - interval '1 minute'")
		}
		return looks
	}
	if looks := looksUntilDead(); looks != 4 {
		t.Errorf("it was dead after %d looks", looks)
	}
	if _, err := s.NewWorker("w", []string{"default"}).Beat(ctx, nil); err != nil {
		t.Fatal(err)
	}
	if looks := looksUntilDead(); looks != 4 {
		t.Errorf("after a beat it was dead after %d looks", looks)
	}
}
