package singleton_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	. "github.com/lastcall/lastcall/services/internal/singleton"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T) *sqlx.DB {
	t.Parallel()
	return apptest.Start(t, func(*app.App) error { return nil }).DB
}

func expect(t *testing.T, what string, call func(context.Context) (bool, error), want bool) {
	t.Helper()
	if got, err := call(t.Context()); err != nil || got != want {
		t.Errorf("%s: %v, %v", what, got, err)
	}
}

func TestOneOfManyGetsALease(t *testing.T) {
	db := open(t)
	for round := range 20 {
		var winners atomic.Int32
		var all sync.WaitGroup
		for holder := range 8 {
			all.Go(func() {
				held, err := NewLease(db, fmt.Sprint(round, "-", holder), 1).Take(t.Context())
				if err != nil {
					t.Error(err)
				} else if held {
					winners.Add(1)
				}
			})
		}
		all.Wait()
		if winners.Load() != 1 {
			t.Fatal(winners.Load(), "hold it")
		}
		db.MustExec([]string{"DELETE FROM lastcall_singletons", "UPDATE lastcall_singletons SET expires_at = now()"}[round%2])
	}
}

func TestCallsThatComeTwiceOrLateDoNoHarm(t *testing.T) {
	db := open(t)
	old, current, other := NewLease(db, "me", 1), NewLease(db, "me", 2), NewLease(db, "other", 9)
	expect(t, "a take", old.Take, true)
	expect(t, "the same again", old.Take, true)
	expect(t, "a take after a release that failed", current.Take, true)
	expect(t, "a late take", old.Take, false)
	expect(t, "a late renewal", old.Renew, false)
	expect(t, "another's renewal", NewLease(db, "other", 2).Renew, false)
	if err := errors.Join(old.Release(t.Context()), other.Release(t.Context()), ReleaseAll(t.Context(), db, "other")); err != nil {
		t.Fatal(err)
	}
	expect(t, "another's take", other.Take, false)
	expect(t, "a renewal", current.Renew, true)

	if err := current.Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	expect(t, "a renewal after the release", current.Renew, false)
	expect(t, "another's take after it", other.Take, true)
}

func TestAStandbyWritesNothing(t *testing.T) {
	db := open(t)
	expect(t, "a take", NewLease(db, "active", 1).Take, true)
	expect(t, "the standby's", NewLease(db, "standby", 1).Take, false)
	var locker string
	if err := db.Get(&locker, "SELECT xmax::text FROM lastcall_singletons"); err != nil || locker != "0" {
		t.Error("the row was locked by transaction", locker, err)
	}
}
