package jobstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"
)

func bulkOf(subs []*Submission) *Bulk {
	return NewBulk(len(subs), func(i int) (*Submission, error) { return subs[i], nil })
}

func TestAStatementIsBoundedInJobsAndBytes(t *testing.T) {
	for size, want := range map[int]int{10: statementJobs, statementBytes / 4: 4, 4 * statementBytes: 1} {
		sub := &Submission{Job: Job{Payload: make([]byte, size)}}
		entries := make([]entry, 2*statementJobs)
		for i := range entries {
			entries[i].Submission = sub
		}
		total := 0
		for part := range statements(entries) {
			total += len(part)
			if len(part) != want {
				t.Fatalf("%d jobs of %d bytes", len(part), size)
			}
		}
		if total != len(entries) {
			t.Error("in all:", total)
		}
	}
}

func TestEveryLaneOfManyIsAnnouncedFromItsEarliestJob(t *testing.T) {
	s := open(t)
	heard := make(chan Announcement, 100)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer stop()
	listener.Go(func() { s.Listen(ctx, func(a Announcement) { heard <- a }) })
	for listening := false; !listening && ctx.Err() == nil; {
		s.pool.DB.MustExec("NOTIFY lastcall_jobs")
		select {
		case <-heard:
			listening = true
		case <-time.After(50 * time.Millisecond):
		}
	}

	earliest := time.Now().Add(-time.Hour).Truncate(time.Second)
	unheard := map[Lane]bool{}
	var subs []*Submission
	for _, queue := range []string{"plain", "plain tenant", "idempotent", "unique", "unique tenant"} {
		for _, runAt := range []time.Time{{}, earliest, earliest.Add(time.Minute)} {
			sub, err := Prepare(ctx, s, "t", 1, []func(*Submission){func(sub *Submission) {
				sub.Queue = queue
				sub.RunAt = runAt
				kind, tenant, _ := strings.Cut(queue, " ")
				sub.Tenant = tenant
				switch kind {
				case "idempotent":
					sub.IdempotencyKey = runAt.String()
				case "unique":
					sub.SetUnique(queue + runAt.String())
				}
			}})
			if err != nil {
				t.Fatal(err)
			}
			subs = append(subs, sub)
			unheard[sub.lane()] = true
		}
	}
	if err := s.SubmitMany(ctx, bulkOf(subs)); err != nil {
		t.Fatal(err)
	}
	for len(unheard) > 0 {
		select {
		case a := <-heard:
			if a.RunAt.Equal(earliest) {
				delete(unheard, a.Lane)
			}
		case <-ctx.Done():
			t.Fatal("not announced:", unheard)
		}
	}
}

func TestManyAreNotStoredIfPostgresRefusesALaterStatement(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec(`ALTER TABLE lastcall_jobs ADD CHECK (payload::text <> '"refused"')`)
	subs := prepare(t, s, strings.Repeat("x", statementBytes), "refused")
	tx := s.pool.DB.MustBegin()
	inTx, alone := s.SubmitManyTx(t.Context(), tx, bulkOf(subs)), s.SubmitMany(t.Context(), bulkOf(subs))
	if err := tx.Commit(); err != nil || !errors.Is(inTx, ErrInvalid) || !errors.Is(alone, ErrInvalid) {
		t.Error(err, inTx, alone)
	}
	if page, err := s.List(t.Context(), Filter{}); err != nil || len(page) > 0 {
		t.Error(len(page), err)
	}
}
