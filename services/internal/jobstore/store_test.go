package jobstore

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/services/internal/executor"
	"github.com/lastcall/lastcall/services/internal/migrate"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Servers is apptest's, which this package's own tests cannot import.
var Servers func(testing.TB) config.Config

func open(t *testing.T) *Store {
	t.Helper()
	t.Parallel()
	log := slog.New(slog.DiscardHandler)
	pool, err := postgres.Open(Servers(t), log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	migrator, err := migrate.New(pool, nil, log)
	if err = errors.Join(err, migrator.Up(t.Context())); err != nil {
		t.Fatal(err)
	}
	handlers := &executor.Handlers{}
	handlers.Add(executor.Handler{Name: "t"})
	return New(pool, handlers)
}

func prepare(t *testing.T, s *Store, payloads ...string) (subs []*Submission) {
	t.Helper()
	for _, payload := range payloads {
		sub, err := Prepare(t.Context(), s, "t", payload, []func(*Submission){})
		if err != nil {
			t.Fatal(err)
		}
		subs = append(subs, sub)
	}
	return subs
}

func claim(t *testing.T, s *Store, offer Offer) Deal {
	t.Helper()
	offer.Wants = []Want{{Lane: Lane{Queue: "default", Type: "t"}, Jobs: 10}}
	deal, err := s.NewWorker("w", nil).Trade(t.Context(), offer)
	if err != nil {
		t.Fatal(err)
	}
	return deal
}

func TestEachCallerOfARefusedBatchGetsItsOwnResult(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec(`
		CREATE FUNCTION misbehave() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF NEW.payload::text = '"refused"' THEN RAISE check_violation; END IF;
			IF NEW.payload::text = '"outage"' THEN RAISE disk_full; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER misbehave BEFORE INSERT ON lastcall_jobs FOR EACH ROW EXECUTE FUNCTION misbehave()`)
	subs := prepare(t, s, "fine", "refused", "outage")
	if err := s.flush(subs); err != nil {
		t.Fatal("every caller would get:", err)
	}
	if subs[0].err != nil || !errors.Is(subs[1].err, ErrInvalid) || !postgres.IsOutage(subs[2].err) {
		t.Error(subs[0].err, subs[1].err, subs[2].err)
	}
}

func TestABatchThatIsSentTwiceIsStoredOnce(t *testing.T) {
	s := open(t)
	subs := prepare(t, s, "é", `"b"`)
	if err := errors.Join(s.flush(subs), s.flush(subs), subs[0].err, subs[1].err); err != nil {
		t.Fatal(err)
	}
	page, err := s.List(t.Context(), Filter{})
	if err != nil || len(page) != 2 || string(page[0].Payload)+string(page[1].Payload) != `"\"b\"""é"` {
		t.Error(page, err)
	}
}

func TestAClaimIsBoundedInBytes(t *testing.T) {
	s := open(t)
	large := strings.Repeat("x", 100_000)
	if err := s.flush(prepare(t, s, large, large, large, large, large)); err != nil {
		t.Fatal(err)
	}
	if deal := claim(t, s, Offer{Room: 1}); len(deal.Claims) != 1 || !deal.Lanes[0].More {
		t.Errorf("with room for none: %d, %v", len(deal.Claims), deal.Lanes)
	}
	s.pool.DB.MustExec("UPDATE lastcall_jobs SET payload_bytes = NULL") // as under schema 1
	if deal := claim(t, s, Offer{Room: 150_000}); len(deal.Claims) != 2 {
		t.Error("with room for one and a half:", len(deal.Claims))
	}
}

func TestAClaimTakesAtMostOneSuspect(t *testing.T) {
	s := open(t)
	for _, allowed := range []bool{false, true} {
		if err := s.flush(prepare(t, s, "suspect", "suspect", "innocent")); err != nil {
			t.Fatal(err)
		}
		s.pool.DB.MustExec(`UPDATE lastcall_jobs SET crashes = 2 WHERE payload::text = '"suspect"'`)
		suspects := 0
		claims := claim(t, s, Offer{Room: 1000, TakeSuspect: allowed}).Claims
		for _, c := range claims {
			if c.Suspect {
				suspects++
			}
		}
		if (suspects == 1) != allowed || len(claims) != suspects+1 {
			t.Errorf("allowed %v: %d suspects of %d", allowed, suspects, len(claims))
		}
	}
}

func TestLargeCountsAreEstimated(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT gen_random_uuid(), least(n, 100), CASE WHEN n < 100 THEN 'small' ELSE 'large' END, '1', 1, 1, now()
		FROM generate_series(1, 5099) n`)
	counts, err := s.Count(t.Context())
	small, large := counts["small"], counts["large"]
	if err != nil || small.Waiting != 99 || small.Estimated || large.Waiting != 5000 || !large.Estimated {
		t.Error(counts, err)
	}
}

func TestPlansMadeForASmallTableSuitALargeOne(t *testing.T) {
	s := open(t)
	const add = `INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		SELECT gen_random_uuid(), 't', 'default', '1', 1, 1, now() FROM generate_series(1, $1)`
	// A claim, its outcomes, and the same outcomes again, which asks for the jobs' states.
	const trade = `DO $$ DECLARE ids uuid[]; claims bigint[]; places tid[]; BEGIN
		SELECT array_agg(id), array_agg(claim), array_agg(row_place) INTO ids, claims, places
		FROM lastcall_trade('w', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
			'{default}', '{t}', '{-infinity}', '{00000000-0000-0000-0000-000000000000}', '{2}', 1000, false, NULL, NULL)
		WHERE kind = 'job';
		FOR again IN 1 .. 2 LOOP
			PERFORM lastcall_trade('w', ids, claims, places, NULL, NULL, NULL, NULL, NULL, NULL,
				NULL, NULL, NULL, NULL, 0, false, NULL, NULL);
		END LOOP;
		PERFORM lastcall_newest(queue, type, stage, '', '80000000-0000-0000-0000-000000000000', 5) FROM lastcall_groups();
	END $$`
	const rowsRead = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'lastcall_jobs%'`
	for _, size := range []int{2, 30, 300} {
		s.pool.DB.MustExec("TRUNCATE lastcall_jobs")
		s.pool.DB.MustExec(add, size)
		s.pool.DB.MustExec("VACUUM ANALYZE lastcall_jobs")
		tx := s.pool.DB.MustBegin()
		tx.MustExec(trade)
		tx.MustExec(add, 5000)
		var before, after int
		err := tx.Get(&before, rowsRead)
		tx.MustExec(trade)
		if err = errors.Join(err, tx.Get(&after, rowsRead), tx.Rollback()); err != nil || after-before > 200 {
			t.Errorf("planned on %d rows, it read %d: %v", size, after-before, err)
		}
	}
}

func TestASuspectThatWasPutOffCountsAsWaiting(t *testing.T) {
	s := open(t)
	if err := s.flush(prepare(t, s, "suspect")); err != nil {
		t.Fatal(err)
	}
	s.pool.DB.MustExec("UPDATE lastcall_jobs SET crashes = 2, started_at = now() - interval '1 hour'")
	claim(t, s, Offer{Room: 1000})
	counts, err := s.Count(t.Context())
	if got := counts["default"]; err != nil || got.Waiting != 1 || got.Scheduled != 0 || got.OldestSeconds < 3600 {
		t.Error(counts, err)
	}
}

func TestCancellingWhileTheTableIsSmallLeavesNoPlanThatScansIt(t *testing.T) {
	s := open(t)
	tx := s.pool.DB.MustBegin()
	defer tx.Rollback() //nolint:errcheck // nothing in it is kept
	cancelMany := func(add int) (rowsRead int) {
		tx.MustExec(`INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
			SELECT gen_random_uuid(), 't', 'default', '1', 1, 1, now() FROM generate_series(1, $1)`, add)
		if add < 100 {
			tx.MustExec("ANALYZE lastcall_jobs")
		}
		tx.MustExec(`UPDATE lastcall_jobs SET status = 'cancelled', finished_at = now()
			WHERE ctid = ANY (ARRAY(SELECT ctid FROM lastcall_jobs WHERE status = 'pending' LIMIT 10))`)
		if err := tx.Get(&rowsRead, "SELECT pg_stat_get_xact_tuples_returned('lastcall_jobs'::regclass)"); err != nil {
			t.Fatal(err)
		}
		return rowsRead
	}
	before := cancelMany(10)
	if read := cancelMany(2000) - before; read > 5000 { // the statement itself may scan once
		t.Error("it read", read)
	}
}
