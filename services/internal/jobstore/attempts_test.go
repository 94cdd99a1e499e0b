package jobstore

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

// runOnce claims the one job, and sends its outcome twice.
func runOnce(t *testing.T, s *Store, verdict Verdict, failure error) {
	t.Helper()
	outcome := claim(t, s, Offer{Room: 1}).Claims[0].Outcome(verdict, failure)
	for range 2 {
		if _, err := s.NewWorker("w", nil).Trade(t.Context(), Offer{Outcomes: []Outcome{outcome}}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheFirstAndLatestRunsOfEachKindAreKept(t *testing.T) {
	s := open(t)
	subs := prepare(t, s, "")
	if err := s.flush(subs); err != nil {
		t.Fatal(err)
	}
	runOnce(t, s, Unstarted, nil)
	var failures, snoozes []string
	for run := 2; run < 62; run++ {
		runOnce(t, s, Retry, errors.New("no"))
		failures = append(failures, fmt.Sprint(run, " failed"))
	}
	for run := 62; run < 122; run++ {
		runOnce(t, s, Snoozed, nil)
		snoozes = append(snoozes, fmt.Sprint(run, " snoozed"))
	}

	attempts, err := s.Attempts(t.Context(), subs[0].ID)
	var got []string
	for _, attempt := range attempts {
		got = append(got, fmt.Sprint(attempt.Run, " ", attempt.Outcome))
	}
	want := slices.Concat(failures[:1], failures[60-49:], snoozes[:1], snoozes[60-19:])
	if err != nil || !slices.Equal(got, want) {
		t.Error(got, err)
	}
}
