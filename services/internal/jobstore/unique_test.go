package jobstore

import (
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
)

// submitUnique returns the ID of the job that it made or replaced. tx may be nil.
func submitUnique(t *testing.T, s *Store, tx *sqlx.Tx) string {
	t.Helper()
	sub, err := Prepare(t.Context(), s, "t", "", []func(*Submission){func(sub *Submission) { sub.SetUnique("k") }})
	if err != nil {
		t.Fatal(err)
	}
	var job Job
	if tx == nil {
		job, err = s.Submit(t.Context(), sub)
	} else {
		job, err = s.SubmitTx(t.Context(), tx, sub)
	}
	if err != nil {
		t.Fatal(err)
	}
	return job.ID
}

func claimOne(t *testing.T, s *Store) *Claim {
	t.Helper()
	claims := claim(t, s, Offer{Room: 1 << 20}).Claims
	if len(claims) != 1 {
		t.Fatal("claimed", len(claims))
	}
	return claims[0]
}

func endClaim(t *testing.T, s *Store, c *Claim, verdict Verdict) {
	t.Helper()
	if states := claim(t, s, Offer{Outcomes: []Outcome{c.Outcome(verdict, nil)}}).States; states != nil {
		t.Fatal("it was not stored:", states)
	}
}

func cancelAndRetry(t *testing.T, s *Store, id string) Job {
	t.Helper()
	_, cancelErr := s.Cancel(t.Context(), id)
	job, retryErr := s.Retry(t.Context(), id)
	if err := errors.Join(cancelErr, retryErr); err != nil {
		t.Fatal(err)
	}
	return job
}

func TestAUniqueJobKeepsItsKeyUntilItHasStarted(t *testing.T) {
	s := open(t)
	first := submitUnique(t, s, nil)
	endClaim(t, s, claimOne(t, s), Unstarted)
	if submitUnique(t, s, nil) != first {
		t.Fatal("two wait after a claim was given back")
	}
	cancelAndRetry(t, s, first)
	if submitUnique(t, s, nil) != first {
		t.Fatal("two wait after a retry")
	}

	endClaim(t, s, claimOne(t, s), Interrupted)
	endClaim(t, s, claimOne(t, s), Unstarted)
	cancelAndRetry(t, s, first)
	if submitUnique(t, s, nil) == first {
		t.Error("a job that had run was replaced")
	}
}

func TestAClaimCountsAsARunIfANewerJobHasItsUniqueKey(t *testing.T) {
	for _, name := range []string{"committed", "uncommitted"} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			first := submitUnique(t, s, nil)
			claimed := claimOne(t, s)
			var tx *sqlx.Tx
			if name == "uncommitted" {
				tx = s.pool.DB.MustBeginTx(t.Context(), nil)
			}
			submitUnique(t, s, tx)
			endClaim(t, s, claimed, Unstarted)
			attempts, err := s.Attempts(t.Context(), first)
			if err != nil || len(attempts) != 1 || attempts[0].Outcome != "handed_back" {
				t.Error(attempts, err)
			}
		})
	}
}

func TestACancelledJobIsNotRetriedWhileAnotherWaitsWithItsUniqueKey(t *testing.T) {
	s := open(t)
	first := submitUnique(t, s, nil)
	if _, err := s.Cancel(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	submitUnique(t, s, nil)
	tx := s.pool.DB.MustBegin()
	if _, err := s.RetryTx(t.Context(), tx, first); !errors.Is(err, ErrConflict) {
		t.Error(err)
	}
	if err := tx.Commit(); err != nil {
		t.Error("the refusal spoilt the transaction:", err)
	}
}

func TestARetryWaitsForNoCancelledRunOfADeadWorker(t *testing.T) {
	s := open(t)
	if err := s.flush(prepare(t, s, "retried before the death", "and after it")); err != nil {
		t.Fatal(err)
	}
	running := claim(t, s, Offer{Room: 1 << 20}).Claims
	cancelAndRetry(t, s, running[0].ID)
	if err := s.MarkDead(t.Context(), "another"); err != nil {
		t.Fatal(err)
	}
	if early := claim(t, s, Offer{Room: 1 << 20}).Claims; len(early) > 0 {
		t.Fatal("it did not wait for a live worker's run")
	}
	if err := s.MarkDead(t.Context(), "w"); err != nil {
		t.Fatal(err)
	}
	cancelAndRetry(t, s, running[1].ID)
	if again := claim(t, s, Offer{Room: 1 << 20}).Claims; len(again) != 2 {
		t.Error("claimed", len(again))
	}
}
