package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/worker"
)

// severalStatements is more jobs than one statement carries.
const severalStatements = 2600

func draft(payload string, opts ...jobs.Option) jobs.Draft {
	return jobs.Draft{Type: "t", Payload: payload, Options: opts}
}

func numbered(n int, opts func(i int) []jobs.Option) (drafts []jobs.Draft) {
	for i := range n {
		drafts = append(drafts, draft(fmt.Sprint(i), opts(i)...))
	}
	return drafts
}

func noOptions(int) []jobs.Option { return nil }

func twoTypes(a *app.App) error {
	worker.Handle(a.Tasks, "other", func(context.Context, string) error { return nil })
	return succeeding(a)
}

type submitMany func([]jobs.Draft) ([]jobs.Job, error)

// eachWay runs a test, with no worker, in and out of a transaction. That commits even after an error.
func eachWay(t *testing.T, test func(*testing.T, *apptest.App, submitMany)) {
	t.Parallel()
	for _, way := range []string{"alone", "in a transaction", "with binary parameters"} {
		t.Run(way, func(t *testing.T) {
			cfg := only(servers(t), "api")
			if way == "with binary parameters" {
				cfg.DatabaseURL += "&binary_parameters=yes"
			}
			a := apptest.StartOn(t, cfg, twoTypes)
			test(t, a, func(drafts []jobs.Draft) ([]jobs.Job, error) {
				if way == "alone" {
					return a.Jobs.SubmitMany(t.Context(), drafts)
				}
				tx := a.DB.MustBegin()
				stored, err := a.Jobs.SubmitManyTx(t.Context(), tx, drafts)
				return stored, errors.Join(err, tx.Commit())
			})
		})
	}
}

func TestManyJobsAreStoredAsTheyAreReturned(t *testing.T) {
	eachWay(t, func(t *testing.T, a *apptest.App, submit submitMany) {
		later := time.Now().Add(time.Hour).Truncate(time.Second)
		drafts := append(numbered(severalStatements, noOptions),
			draft(`é "\x41`, jobs.Queue("low"), jobs.MaxAttempts(3)),
			draft("later", jobs.RunAt(later), jobs.IdempotencyKey(`a "b", {c}`), jobs.Tenant("NULL")),
			jobs.Draft{Type: "other", Payload: "keyed", Options: []jobs.Option{jobs.Limit(`k\`, 2), jobs.RunAt(later)}},
			draft(`é "\x41`, jobs.Unique("NULL")))
		stored, err := submit(drafts)
		if err != nil || len(stored) != len(drafts) || count(t, a, "lastcall_jobs") != len(drafts) {
			t.Fatal(len(stored), err)
		}
		for i := severalStatements - 1; i < len(drafts); i++ {
			want, _ := a.Jobs.Preview(drafts[i].Type, drafts[i].Payload, drafts[i].Options...)
			got, err := a.Jobs.Get(t.Context(), stored[i].ID)
			if err != nil || describe(got) != describe(stored[i]) || string(got.Payload) != string(want.Payload) {
				t.Errorf("stored %s, returned %s: %v", describe(got), describe(stored[i]), err)
			}
		}
		if none, err := submit(nil); err != nil || len(none) != 0 {
			t.Error(none, err)
		}
	})
}

func TestEachOfManyKeepsItsOwnOptionsAndPayload(t *testing.T) {
	eachWay(t, func(t *testing.T, a *apptest.App, submit submitMany) {
		first := []jobs.Option{jobs.Queue("low"), jobs.MaxAttempts(3), jobs.Timeout(time.Minute)}
		drafts := []jobs.Draft{
			draft("line\nbreak", first...),
			draft("like the first", first...),
			{Type: "other", Payload: []byte("\n\"indented\"\r\n")},
			draft("like the first again", first...),
		}
		if _, err := submit(drafts); err != nil {
			t.Fatal(err)
		}
		var got []string
		err := a.DB.Select(&got, `SELECT concat_ws(' ', type, queue, max_attempts, timeout_ms, payload_bytes, payload)
			FROM lastcall_jobs ORDER BY id`)
		want := []string{
			`t low 3 60000 13 "line\nbreak"`,
			`t low 3 60000 16 "like the first"`,
			`other default 25 1800000 10 "indented"`,
			`t low 3 60000 22 "like the first again"`,
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q, %v", got, err)
		}
	})
}

func describe(j jobs.Job) string {
	return fmt.Sprintln(j.Type, j.Queue, string(j.Payload), j.Status, j.MaxAttempts, j.IdempotencyKey, j.Unique,
		j.Tenant, j.Keys, j.CreatedAt.UnixMicro(), j.RunAt.UnixMicro())
}

func TestOneBadJobOfManyStoresNoneAndIsNamed(t *testing.T) {
	eachWay(t, func(t *testing.T, a *apptest.App, submitAll submitMany) {
		submit(t, a, "first", jobs.IdempotencyKey("old"))
		waiting := submit(t, a, "first", jobs.Unique("a"))
		submit(t, a, "first", jobs.Unique("old"))
		good := append(numbered(severalStatements, noOptions),
			draft("new", jobs.IdempotencyKey("new")), draft("replaced", jobs.Unique("a")))
		other := func(key string) jobs.Draft {
			return jobs.Draft{Type: "other", Payload: "", Options: []jobs.Option{jobs.Unique(key)}}
		}
		for _, bad := range []struct {
			jobs.Draft
			want error
		}{
			{draft("", jobs.MaxAttempts(0)), jobs.ErrInvalid},
			{jobs.Draft{Type: "t", Payload: 1}, jobs.ErrInvalid},
			{draft("differs", jobs.IdempotencyKey("old")), jobs.ErrConflict},
			{draft("differs", jobs.IdempotencyKey("new")), jobs.ErrConflict},
			{other("old"), jobs.ErrConflict},
			{other("a"), jobs.ErrConflict},
		} {
			_, err := submitAll(append(good, bad.Draft))
			if !errors.Is(err, bad.want) || !strings.Contains(err.Error(), fmt.Sprint("index ", len(good))) {
				t.Errorf("%v: %v", bad.Draft, err)
			}
			job, _ := a.Jobs.Get(t.Context(), waiting)
			if n := count(t, a, "lastcall_jobs"); n != 3 || string(job.Payload) != `"first"` {
				t.Fatalf("%v left %d jobs, and %s", bad.Draft, n, job.Payload)
			}
		}
	})
}

func TestKeysAmongManyActAsOneByOne(t *testing.T) {
	eachWay(t, func(t *testing.T, a *apptest.App, submitAll submitMany) {
		later := time.Now().Add(time.Hour).Truncate(time.Second)
		kept := submit(t, a, "kept", jobs.IdempotencyKey("k"))
		due, _ := a.Jobs.Submit(t.Context(), "t", "old", jobs.Unique("k"))
		putOff := submit(t, a, "old", jobs.Unique("put off"))
		stored, err := submitAll([]jobs.Draft{
			draft("1", jobs.Unique("new"), jobs.MaxAttempts(3)),
			draft("twice", jobs.IdempotencyKey("new")),
			draft("kept", jobs.IdempotencyKey("k")),
			draft("replaced", jobs.Unique("k")),
			draft("twice", jobs.IdempotencyKey("new")),
			draft("2", jobs.Unique("new"), jobs.RunAt(later)),
			draft("later", jobs.Unique("put off"), jobs.RunAt(later)),
		})
		if err != nil || count(t, a, "lastcall_jobs") != 5 {
			t.Fatal(err, count(t, a, "lastcall_jobs"))
		}
		merged, _ := a.Jobs.Get(t.Context(), stored[0].ID)
		for what, holds := range map[string]bool{
			"an old idempotency key":     stored[2].ID == kept,
			"a repeated idempotency key": stored[1].ID == stored[4].ID,
			"an old unique key":          stored[3].ID == due.ID && string(stored[3].Payload) == `"replaced"`,
			"a due job's place":          stored[3].RunAt.Equal(due.RunAt),
			"a debounce":                 stored[6].ID == putOff && stored[6].RunAt.Equal(later),
			"a repeated unique key":      stored[5].ID == merged.ID && string(merged.Payload) == `"2"`,
			"its time and options":       merged.RunAt.Equal(later) && merged.MaxAttempts == 3,
		} {
			if !holds {
				t.Error("wrong:", what)
			}
		}
	})
}

// mixedKeys gives keys whose order is not that of the jobs.
func mixedKeys(i int) []jobs.Option {
	key := fmt.Sprint(i * 7919 % 10007)
	return []jobs.Option{jobs.InOrder("k"), []jobs.Option{nil, jobs.IdempotencyKey(key), jobs.Unique(key)}[i%3]}
}

func TestAnOrderAmongManyIsTheSlicesAcrossStatements(t *testing.T) {
	eachWay(t, func(t *testing.T, a *apptest.App, submit submitMany) {
		var want, got []string
		inOrder := func(int) []jobs.Option { return []jobs.Option{jobs.InOrder("k")} }
		plain := numbered(severalStatements, inOrder)
		for _, drafts := range [][]jobs.Draft{plain, append(plain, numbered(severalStatements, mixedKeys)...)} {
			stored, err := submit(drafts)
			if err != nil {
				t.Fatal(err)
			}
			for _, job := range stored {
				want = append(want, job.ID)
			}
		}
		err := a.DB.Select(&got, "SELECT id FROM lastcall_jobs WHERE ordinal > 0 ORDER BY ordinal")
		if err != nil || !slices.Equal(got, want) {
			t.Error("out of order:", err)
		}
	})
}

func TestManyJobsRunInTheirOrder(t *testing.T) {
	c := newCounter()
	a := apptest.StartOn(t, servers(t), c.setup())
	drafts := slices.DeleteFunc(numbered(45, mixedKeys), func(d jobs.Draft) bool { return d.Options[1] == nil })
	if _, err := a.Jobs.SubmitMany(t.Context(), drafts); err != nil {
		t.Fatal(err)
	}
	for i, payload := range c.await(t, len(drafts)) {
		if payload != drafts[i].Payload {
			t.Fatal(c.started())
		}
	}
	awaitNothingLeft(t, a)
}

func TestCallsWithTheSameKeysInAnotherOrderDoNotDeadlock(t *testing.T) {
	a := apptest.StartOn(t, only(servers(t), "api"), succeeding)
	for _, key := range []func(string) jobs.Option{jobs.IdempotencyKey, jobs.Unique, jobs.Unique} {
		forward := numbered(severalStatements, func(i int) []jobs.Option { return []jobs.Option{key(fmt.Sprint(i))} })
		backward := slices.Clone(forward)
		slices.Reverse(backward)

		// Both calls stop at a key in the middle, with those before it in hand.
		gate := a.DB.MustBegin()
		if _, err := a.Jobs.SubmitManyTx(t.Context(), gate, forward[550:551]); err != nil {
			t.Fatal(err)
		}
		var calls sync.WaitGroup
		for _, drafts := range [][]jobs.Draft{forward, backward} {
			calls.Go(func() {
				err := postgres.InTx(t.Context(), a.DB, func(tx *sqlx.Tx) error {
					_, err := a.Jobs.SubmitManyTx(t.Context(), tx, drafts)
					return err
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		apptest.Eventually(t, "both wait", func() bool {
			return count(t, a, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") == 2
		})
		_ = gate.Rollback()
		calls.Wait()
	}
	if n := count(t, a, "lastcall_jobs"); n != 2*severalStatements {
		t.Error("jobs:", n)
	}
}

func TestDraftsOfSeveralTypesMixAndHaveTheirDefaults(t *testing.T) {
	var text *jobs.Type[string]
	var data *jobs.Type[[]byte]
	a := apptest.StartOn(t, servers(t), func(a *app.App) error {
		text = jobs.Define(a.Jobs, "text", func(context.Context, string) error { return nil }, jobs.Queue("low"))
		data = jobs.Define(a.Jobs, "data", func(context.Context, []byte) error { return nil })
		return nil
	})
	stored, err := a.Jobs.SubmitMany(t.Context(), []jobs.Draft{
		text.Draft("a"), data.Draft([]byte{0xff}), text.Draft("b", jobs.Queue("critical")),
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, queue := range []string{"low", "default", "critical"} {
		if job := await(t, a, stored[i].ID, jobs.Completed); job.Queue != queue {
			t.Errorf("job %d ran in %s", i, job.Queue)
		}
	}
}
