package jobstore

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/infra/postgres"
)

// startRuns submits so many jobs, and claims all that are due.
func startRuns(t *testing.T, s *Store, jobs int) []*Claim {
	t.Helper()
	if jobs > 0 {
		if err := s.flush(prepare(t, s, make([]string, jobs)...)); err != nil {
			t.Fatal(err)
		}
	}
	claims := claim(t, s, Offer{Room: 1 << 20, TakeSuspect: true}).Claims
	for _, c := range claims {
		s.WithClaim(t.Context(), c)
	}
	return claims
}

func crashRun(t *testing.T, s *Store, c *Claim) Status {
	t.Helper()
	recovered, err := s.NewWorker("another", nil).Recover(t.Context(), []Ref{c.Ref})
	if err != nil || len(recovered) != 1 {
		t.Fatal(recovered, err)
	}
	return recovered[0].Status
}

// doStep returns the result that stands. In a transaction, the step adds a row to effects.
func doStep(ctx context.Context, c *Claim, name string, inTx bool, value int) (result string, err error) {
	err = c.Step(ctx, Step{
		Name: name,
		InTx: inTx,
		Run: func(ctx context.Context, tx *sqlx.Tx) (_ any, err error) {
			if inTx {
				_, err = tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", value)
			}
			return value, err
		},
		Decode: func(data []byte) error {
			result = string(data)
			return nil
		},
	})
	return result, err
}

func selectText(t *testing.T, s *Store, query string) (text string) {
	t.Helper()
	if err := s.pool.DB.Get(&text, query); err != nil {
		t.Fatal(err)
	}
	return text
}

func TestARunThatHasLostItsJobStoresNothing(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec("CREATE TABLE effects (n int)")
	runs := startRuns(t, s, 4)
	crashRun(t, s, runs[0])
	crashRun(t, s, runs[1])
	startRuns(t, s, 0)
	for i, c := range runs {
		if i >= 2 {
			if _, err := s.Cancel(t.Context(), c.ID); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := doStep(t.Context(), c, "x", i%2 == 0, 1); !errors.Is(err, ErrLost) {
			t.Error(i, err)
		}
		c.SetProgress(JobProgress{1, 2})
		c.EndProgress(true)
	}
	rows := "SELECT count(*) FROM (SELECT FROM effects UNION ALL SELECT FROM lastcall_steps UNION ALL SELECT FROM lastcall_progress) r"
	if got := selectText(t, s, rows); got != "0" {
		t.Error(got, "rows")
	}
}

func TestAJobCannotChangeHandsBeforeItsStepCommits(t *testing.T) {
	s := open(t)
	c := startRuns(t, s, 1)[0]
	err := postgres.InTx(t.Context(), s.pool.DB, func(tx *sqlx.Tx) error {
		if err := c.storeStepIn(t.Context(), tx, "x", []byte("1")); err != nil {
			return err
		}
		recovered, err := s.NewWorker("another", nil).Recover(t.Context(), []Ref{c.Ref})
		if len(recovered) > 0 {
			t.Error("it was taken from the run")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// The row stands for one whose commit was not confirmed. A first run has not read it.
func TestTheFirstResultThatIsStoredStands(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec("CREATE TABLE effects (n int)")
	for i, c := range startRuns(t, s, 2) {
		s.pool.DB.MustExec("INSERT INTO lastcall_steps (job, name, result) VALUES ($1, 'x', '1')", c.ID)
		if result, err := doStep(t.Context(), c, "x", i == 0, 2); result != "1" || err != nil || c.steps.earlier != nil {
			t.Error(i, result, err, c.steps.earlier)
		}
	}
	if got := selectText(t, s, "SELECT count(*) FROM effects"); got != "0" {
		t.Error(got, "effects")
	}
}

func TestALaterRunReadsItsStepsInOneQuery(t *testing.T) {
	s := open(t)
	c := startRuns(t, s, 1)[0]
	s.pool.DB.MustExec("INSERT INTO lastcall_steps SELECT $1, n::text, to_json(n) FROM generate_series(0, 99) n", c.ID)
	crashRun(t, s, c)
	c = startRuns(t, s, 0)[0]
	for n := range 100 {
		if result, err := doStep(t.Context(), c, fmt.Sprint(n), false, -1); result != fmt.Sprint(n) || err != nil {
			t.Fatal(n, result, err)
		}
		s.pool.Close()
	}
}

func TestStepsShareACommitAndEachGetsItsOwnAnswer(t *testing.T) {
	s := open(t)
	runs := startRuns(t, s, 2)
	writes := []*stepWrite{
		{claim: runs[0].Ref, name: "x", result: []byte("1")},
		{claim: Ref{runs[0].ID, 0}, name: "x", result: []byte("2")},
		{claim: runs[1].Ref, name: "x"},
	}
	if err := s.flushSteps(writes); err != nil || writes[0].err != nil || writes[1].err == nil || writes[2].err != nil {
		t.Error(err, writes[0].err, writes[1].err, writes[2].err)
	}
	if got := selectText(t, s, "SELECT count(*) || ' in ' || count(DISTINCT xmin::text) FROM lastcall_steps"); got != "2 in 1" {
		t.Error(got)
	}
	writes = []*stepWrite{
		{claim: runs[0].Ref, name: "y", result: []byte("{")},
		{claim: runs[1].Ref, name: "y", result: []byte("1")},
	}
	if err := s.flushSteps(writes); err != nil || !postgres.IsRefusal(writes[0].err) || writes[1].err != nil {
		t.Error(err, writes[0].err, writes[1].err)
	}
}

func TestAStepRidesOutAShortOutage(t *testing.T) {
	s := open(t)
	s.pool.DB.MustExec(`
		CREATE SEQUENCE tries;
		CREATE FUNCTION misbehave() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('tries') = 1 THEN RAISE disk_full; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER misbehave BEFORE INSERT ON lastcall_steps FOR EACH ROW EXECUTE FUNCTION misbehave()`)
	if _, err := doStep(t.Context(), startRuns(t, s, 1)[0], "x", false, 1); err != nil {
		t.Error(err)
	}
}

func TestAStepClearsAJobOfTheCrashesBefore(t *testing.T) {
	s := open(t)
	c := startRuns(t, s, 1)[0]
	const stepping = maxCrashes + 1
	for n := 1; n < stepping+maxCrashes-1; n++ {
		if _, err := doStep(t.Context(), c, fmt.Sprint(min(n, stepping)), false, 1); err != nil {
			t.Fatal(err)
		}
		if status := crashRun(t, s, c); status != Pending {
			t.Fatal("crash", n, "left it", status)
		}
		c = startRuns(t, s, 0)[0]
	}
	if status := crashRun(t, s, c); status != Failed {
		t.Error("five crashes with no new step left it", status)
	}
}
