package jobstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// seed adds pending jobs whose payloads count from 1, and then changes them by SQL in which n is that number.
func seed(s *Store, jobs int, set string) {
	s.pool.DB.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at, line)
		SELECT lastcall_new_id(), 'new', 'default', to_json(n), 1, 1000, now(), gen_random_uuid()
		FROM generate_series(1, $1) n`, jobs)
	s.pool.DB.MustExec(`UPDATE lastcall_jobs j SET ` + set + `
		FROM (SELECT id, payload::text::int AS n FROM lastcall_jobs WHERE type = 'new') numbered WHERE j.id = numbered.id`)
}

const (
	asFailed    = `status = 'failed', finished_at = now() - n * interval '1 second', started_at = now(), delivery = 1`
	asCompleted = `status = 'completed', finished_at = now()`
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func idsOf(t *testing.T, s *Store, where string) (ids []string) {
	t.Helper()
	if err := s.pool.DB.Select(&ids, "SELECT id FROM lastcall_jobs WHERE "+where); err != nil {
		t.Fatal(err)
	}
	return ids
}

// findAll follows Next to the end, and counts the pages that were partial.
func findAll(t *testing.T, s *Store, m Match, limit int) (ids []string, partial int) {
	t.Helper()
	for after := ""; ; {
		page := must(s.Find(t.Context(), m, after, limit))(t)
		for _, job := range page.Jobs {
			ids = append(ids, job.ID)
		}
		if page.Partial != (page.Next != "" && len(page.Jobs) < limit) {
			t.Errorf("%v: a page of %d has partial %v and next %q", m, len(page.Jobs), page.Partial, page.Next)
		}
		if page.Partial {
			partial++
		}
		if page.Next == "" {
			return ids, partial
		}
		after = page.Next
	}
}

func TestEachStateIsListedInItsOrderAndCounted(t *testing.T) {
	s := open(t)
	const mixed = `type = 't' || n % 3, queue = 'q' || n % 2, tenant = CASE WHEN n % 5 = 0 THEN 'acme' END, `
	const soon = `run_at = now() + interval '1 hour' + n / 2 * interval '1 second', keyed = n % 4 = 0`
	seed(s, 21, mixed+`run_at = now() - n / 2 * interval '1 second', keyed = n % 4 = 0`)
	seed(s, 2, mixed+`run_at = lastcall_never()`)
	seed(s, 22, mixed+soon)
	seed(s, 24, mixed+soon+`, attempts = 1`)
	seed(s, 25, mixed+`status = 'running', started_at = now() - n * interval '1 second', keyed = n % 4 = 0`)
	s.pool.DB.MustExec(`INSERT INTO lastcall_holds
		SELECT id, delivery, now(), 'w', '{}' FROM lastcall_jobs WHERE status = 'running' AND keyed`)
	seed(s, 26, mixed+asFailed)
	seed(s, 27, mixed+asCompleted)
	seed(s, 28, mixed+`status = 'cancelled', finished_at = now()`)

	const due, later = `status = 'pending' AND (run_at <= now() OR run_at > '9998-01-01')`,
		`status = 'pending' AND run_at BETWEEN now() AND '9998-01-01'`
	for filter, m := range map[string]Match{
		"true": {}, "type = 't1' AND queue = 'q0'": {Type: "t1", Queue: "q0"}, "tenant = 'acme'": {Tenant: "acme"},
	} {
		totals := must(s.CountStates(t.Context(), m))(t)
		for state, where := range map[JobState]string{
			StateWaiting:   due + " ORDER BY run_at, id",
			StateScheduled: later + " AND attempts = 0 ORDER BY run_at, id",
			StateRetrying:  later + " AND attempts > 0 ORDER BY run_at, id",
			StatePending:   "status = 'pending' ORDER BY run_at, id",
			StateRunning:   "status = 'running' ORDER BY started_at, id",
			StateFailed:    "status = 'failed' ORDER BY finished_at DESC, id DESC",
			StateCancelled: "status = 'cancelled' ORDER BY finished_at DESC, id DESC",
			StateCompleted: "status = 'completed' ORDER BY id DESC",
			"":             "true ORDER BY id DESC",
		} {
			m.State = state
			want := idsOf(t, s, filter+" AND "+where)
			if got, _ := findAll(t, s, m, 11); !slices.Equal(got, want) || len(want) == 0 {
				t.Errorf("%v:\n got %v\nwant %v", m, got, want)
			}
			if slices.Contains(States, state) && totals[state] != (Total{len(want), Exact}) {
				t.Errorf("%v: counted %v, want %d", m, totals[state], len(want))
			}
		}
	}
}

func TestASearchThatRunsOutOfTimeSaysSoAndMissesNothing(t *testing.T) {
	s := open(t)
	s.patience = 0
	seed(s, 3*sureRows, `type = CASE WHEN n % 10 = 0 THEN 'sparse' ELSE 'dense' END, last_error = 'no', `+
		`tenant = CASE WHEN n % 4001 = 0 OR n % 4000 = 0 THEN 'rare' END, `+asFailed)
	m := Match{State: StateFailed, Tenant: "rare"}
	got, partial := findAll(t, s, m, 50)
	if want := idsOf(t, s, "tenant = 'rare' ORDER BY finished_at DESC"); !slices.Equal(got, want) || partial == 0 {
		t.Errorf("got %v in %d partial pages, want %v", got, partial, want)
	}

	failures := must(s.Failures(t.Context(), Match{}))(t)
	if !failures.Partial || failures.Groups[0].Total.Precision != AtLeast {
		t.Errorf("%+v", failures)
	}
	if total := must(s.CountStates(t.Context(), m))(t)[StateFailed]; total.Precision == Exact && total.Jobs != len(got) {
		t.Errorf("counted %+v", total)
	}
	if action := must(s.SelectJobs(t.Context(), VerbRetry, m))(t); action.Total != len(got) {
		t.Errorf("selected %d", action.Total)
	}
}

func TestACountThatIsNotExactSaysSo(t *testing.T) {
	s := open(t)
	s.patience = 0
	s.pool.DB.MustExec("ALTER TABLE lastcall_jobs SET (fillfactor = 10)") // so that few jobs outgrow the sample
	s.pool.DB.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT lastcall_new_id(), 't', 'default', '1', 1, 1, now() FROM generate_series(1, 12000)`)
	totals := must(s.CountStates(t.Context(), Match{}))(t)
	if waiting := totals[StateWaiting]; waiting.Precision != About || waiting.Jobs < 9000 || waiting.Jobs > 15000 {
		t.Errorf("%+v", totals)
	}
	totals = must(s.CountStates(t.Context(), Match{Tenant: "nobody"}))(t)
	if totals[StateWaiting].String() != "unknown" || totals[StateFailed].String() != "0" {
		t.Errorf("%+v", totals)
	}
}

func TestFiltersByKeyErrorParentAndOrder(t *testing.T) {
	s := open(t)
	const line = "'00000000-0000-0000-0000-000000000001'"
	seed(s, 1, `type = 'a', keys = '{limit:host:7,rate:60s:partner}', last_error = '100% Broken', `+asFailed)
	seed(s, 1, `type = 'b', idempotency_key = 'once', parent = `+line+`, `+asFailed)
	seed(s, 1, `type = 'c', keyed = true, ordinal = 1, line = `+line+`, `+asFailed)
	seed(s, 1, `type = 'd', keyed = true, ordinal = 2, line = `+line)
	seed(s, 1, `type = 'e', keyed = true, ordinal = 3, `+asFailed)
	for m, want := range map[Match]string{
		{Key: "host:7"}: "a", {Key: "limit:host:7"}: "a", {Key: "partner"}: "a", {Key: "7"}: "", {Key: "once"}: "b",
		{Error: "0% bro"}: "a", {Error: "1%n"}: "", {Parent: strings.Trim(line, "'")}: "b", {Blocks: "order"}: "c",
	} {
		got := ""
		for _, job := range must(s.Find(t.Context(), m, "", 0))(t).Jobs {
			got += job.Type
		}
		if got != want {
			t.Errorf("%v: %q, want %q", m, got, want)
		}
	}
	for _, m := range []Match{{State: "dead"}, {Tenant: "\x00"}, {Kind: "x"}, {Parent: "x"}, {Blocks: "x"}} {
		if _, err := s.Find(t.Context(), m, "", 0); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: %v", m, err)
		}
	}
}

func TestABlockedOrderIsFoundBehindAFloodOfFailures(t *testing.T) {
	s := open(t)
	s.patience = 0
	const inOrder = "type = 't', keyed = true, line = '00000000-0000-0000-0000-000000000001', "
	seed(s, 1, inOrder+"ordinal = 1, status = 'failed', finished_at = now() - interval '1 day'")
	seed(s, 1, inOrder+"ordinal = 2")
	seed(s, 2*sureRows, "type = 't', "+asFailed)
	if page := must(s.Find(t.Context(), Match{State: StateFailed, Blocks: "order"}, "", 0))(t); len(page.Jobs) != 1 {
		t.Errorf("%+v", page)
	}
}

func TestAllFailuresAreCountedHoweverMany(t *testing.T) {
	s := open(t)
	s.patience = 0
	seed(s, 2*sureRows, "type = 't', "+asFailed)
	failures := must(s.AllFailures(t.Context(), Match{}))(t)
	if failures.Partial || len(failures.Groups) != 1 || failures.Groups[0].Total != (Total{2 * sureRows, Exact}) {
		t.Errorf("%+v", failures)
	}
}

func TestErrorsOfOneKindDifferOnlyInParticulars(t *testing.T) {
	s := open(t)
	for pair, same := range map[[2]string]bool{
		{"unexpected status code: 500", "unexpected status code: 401"}: false,
		{"status_code=500", "status_code=401"}:                         false,
		{"SQLSTATE P0001", "SQLSTATE 23505"}:                           false,
		{"\nno disk", "\nno network"}:                                  false,
		{"order 7: status 500", "order 8: status 500"}:                 true,
	} {
		var got bool
		err := s.pool.Own.Get(&got, "SELECT lastcall_error_kind($1) = lastcall_error_kind($2)", pair[0], pair[1])
		if err != nil || got != same {
			t.Errorf("%q: %v, %v", pair, got, err)
		}
	}
}

func TestFailuresAreGroupedByTypeAndKindOfError(t *testing.T) {
	s := open(t)
	seed(s, 300, `type = 'mail', last_error = format('order %s of u%s@x.org (%s) is gone', n, n, j.id), `+asFailed)
	seed(s, 7, `type = 'hook', last_error = format('POST 10.0.0.%s: status %s', n, 500 + n % 2), `+asFailed)
	seed(s, 2, `type = 'mail', last_error = 'POST 10.0.0.1: status 500', `+asFailed)
	failures := must(s.Failures(t.Context(), Match{}))(t)
	var got []string
	for _, g := range failures.Groups {
		got = append(got, fmt.Sprintf("%v %s %.25s", g.Total, g.Type, g.Error))
		ids, _ := findAll(t, s, Match{State: StateFailed, Type: g.Type, Kind: g.Kind}, 200)
		if len(ids) != g.Total.Jobs || ids[0] != g.Job || !g.FirstAt.Before(g.LastAt) {
			t.Errorf("%+v has %d jobs", g, len(ids))
		}
	}
	want := []string{
		"300 mail order 1 of u1@x.org (" + failures.Groups[0].Job[:4], "4 hook POST 10.0.0.1: status 501",
		"3 hook POST 10.0.0.2: status 500", "2 mail POST 10.0.0.1: status 500",
	}
	if !slices.Equal(got, want) || failures.Partial {
		t.Errorf("%q", got)
	}
}

func TestAStreamThatWasPlannedOnASmallTableReadsLittleOfALargeOne(t *testing.T) {
	s := open(t)
	const add = `INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at, status, setback, finished_at)
		SELECT gen_random_uuid(), 't', 'q', '1', 1, 1, now(), status, nullif(nullif(status, 'pending'), 'completed'),
			CASE WHEN status <> 'pending' THEN now() END
		FROM generate_series(1, $1), unnest('{pending,failed,completed}'::text[]) status`
	const read = `SELECT FROM (VALUES ('lane', '', '-infinity'), ('running', '', '-infinity'),
			('setbacks', 'failed', 'infinity'), ('group', 'completed', 'infinity')) AS s(source, stage, at),
		lastcall_read(ROW(0, source, 'q', 't', stage, false, at::timestamptz, 'ffffffff-ffff-ffff-ffff-ffffffffffff', now(), 5, false),
			json_populate_record(NULL::lastcall_match, '{"tenant": "rare"}'), 5)`
	const rowsRead = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'lastcall_jobs%'`
	for _, size := range []int{1, 100} {
		s.pool.DB.MustExec(add, size)
		s.pool.DB.MustExec("VACUUM ANALYZE lastcall_jobs")
		tx := s.pool.DB.MustBegin()
		tx.MustExec(read)
		tx.MustExec(add, 1000)
		var before, after int
		err := tx.Get(&before, rowsRead)
		tx.MustExec(read)
		if err = errors.Join(err, tx.Get(&after, rowsRead), tx.Rollback()); err != nil || after-before > 100 {
			t.Errorf("planned on %d rows, it read %d: %v", 3*size, after-before, err)
		}
	}
}

func TestReadableShowsCharactersAndStaysTheSameJSON(t *testing.T) {
	deep := strings.Repeat("[", 100) + strings.Repeat("]", 100)
	for raw, want := range map[string]string{
		`{"a":"\u0026\u003c\ud83d\ude00","n":12345678901234567890}`: "{\n  \"a\": \"&<😀\",\n  \"n\": 12345678901234567890\n}",

		`"\\u0026 \u0022 \u001b \u202e"`: `"\\u0026 \u0022 \u001b \u202e"`,
		"not\xffJSON":                    "not\uFFFDJSON",
		deep:                             deep,
	} {
		if got := Readable([]byte(raw)); got != want {
			t.Errorf("%s became %s", raw, got)
		}
	}
}

func TestARunningJobIsFoundBehindManyEarlierOnes(t *testing.T) {
	s := open(t)
	if err := s.flush(prepare(t, s, "running")); err != nil {
		t.Fatal(err)
	}
	running := claim(t, s, Offer{Room: 1}).Claims[0].Ref
	seed(s, frontRows+1, `type = 't', run_at = now() - interval '1 day'`)
	must(s.NewWorker("w", []string{"default"}).Beat(t.Context(), []Ref{running}))(t)
	if found, _ := findAll(t, s, Match{State: StateRunning}, 10); !slices.Equal(found, []string{running.ID}) {
		t.Errorf("found %v, want %s", found, running.ID)
	}
}
