package jobstore

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/uuid"
)

func confirmed(t *testing.T, s *Store, verb Verb, m Match) Action {
	t.Helper()
	action := must(s.SelectJobs(t.Context(), verb, m))(t)
	return must(s.ConfirmAction(t.Context(), action.ID, uuid.NewString()))(t)
}

func finish(t *testing.T, s *Store, a Action) Action {
	t.Helper()
	for a.Phase == Underway {
		a = must(s.StepJobs(t.Context(), a))(t)
	}
	return a
}

func TestAnActionOnOneJobIsRefusedIfItIsNotAsItWasSeen(t *testing.T) {
	s := open(t)
	seed(s, 1, `type = 't', `+asFailed)
	job := must(s.Find(t.Context(), Match{}, "", 0))(t).Jobs[0]
	refused := func(verb Verb, seen, want string) {
		t.Helper()
		if _, err := s.Act(t.Context(), verb, job.ID, seen); !errors.Is(err, ErrConflict) || err.Error() != want {
			t.Errorf("%s as %s: %v", verb, seen, err)
		}
	}
	must(s.Act(t.Context(), VerbRetry, job.ID, job.Seen))(t)
	refused(VerbRetry, job.Seen, "it is no longer failed: it is waiting")
	claim(t, s, Offer{Room: 1000})
	refused(VerbCancel, "failed", "it is no longer failed: it is running")
	s.pool.DB.MustExec("UPDATE lastcall_jobs SET status = 'failed', finished_at = now()")
	refused(VerbRetry, job.Seen, "it has run again since, and is failed once more")
	if now := must(s.Act(t.Context(), VerbCancel, job.ID, "failed"))(t); now.Status != Cancelled {
		t.Error(now.Status)
	}
}

func TestAnActionTouchesOnlyWhatWasSelectedAndIsUnchanged(t *testing.T) {
	s := open(t)
	seed(s, actionRows+10, `type = 't', `+asFailed)
	seed(s, 1, `type = 'other', `+asFailed)
	action := confirmed(t, s, VerbRetry, Match{State: StateFailed, Type: "t"})

	ids := idsOf(t, s, "type = 't' LIMIT 3")
	seed(s, 1, `type = 't', tenant = 'late', `+asFailed) // though its time is earlier
	s.pool.DB.MustExec("UPDATE lastcall_jobs SET delivery = delivery + 1 WHERE id = $1", ids[0])
	must(s.Cancel(t.Context(), ids[1]))(t)
	tx := s.pool.DB.MustBegin()
	defer tx.Rollback() //nolint:errcheck // it only holds a lock
	tx.MustExec("SELECT FROM lastcall_jobs WHERE id = $1 FOR UPDATE", ids[2])

	action = finish(t, s, action)
	const want = "Retried 507 of 510. Skipped 2 that had changed since. Skipped 1 that another transaction kept locked."
	slices.Sort(ids)
	if action.Report() != want || !slices.Equal(slices.Sorted(slices.Values(action.SkippedIDs)), ids) {
		t.Errorf("%s %v", action.Report(), action.SkippedIDs)
	}
	if left := idsOf(t, s, "status <> 'pending'"); len(left) != 5 {
		t.Errorf("%d were left", len(left))
	}
	if again := must(s.ConfirmAction(t.Context(), action.ID, ""))(t); again.Phase != Finished {
		t.Error("confirmed twice, it is", again.Phase)
	}
}

func TestAnActionComesBackForAJobThatWasLocked(t *testing.T) {
	s := open(t)
	seed(s, 1, `type = 't'`)
	action := confirmed(t, s, VerbCancel, Match{State: StateWaiting})
	tx := s.pool.DB.MustBegin()
	tx.MustExec("SELECT FROM lastcall_jobs FOR UPDATE")
	action = must(s.StepJobs(t.Context(), action))(t)
	must(0, tx.Rollback())(t)
	if report := finish(t, s, action).Report(); report != "Cancelled 1 of 1." {
		t.Error(report)
	}
}

func TestARetryOfManyGivesEachUniqueKeyToOneJob(t *testing.T) {
	s := open(t)
	seed(s, 1, `type = 't', unique_key = 'key 3'`)
	seed(s, 6, `type = 't', status = 'cancelled', finished_at = now(), former_unique_key = 'key ' || n / 2`)
	action := finish(t, s, confirmed(t, s, VerbRetry, Match{State: StateCancelled}))
	if action.Report() != "Retried 3 of 6. Skipped 3 whose unique key another job has." {
		t.Error(action.Report())
	}
	if len(idsOf(t, s, "status = 'pending' AND unique_key IS NOT NULL")) != 4 {
		t.Error("a retried job lacks its key")
	}
}

func TestAnActionNeverLetsAnOrderRunAheadOfIt(t *testing.T) {
	s := open(t)
	seed(s, actionRows+1, `type = 't', keyed = true, line = '00000000-0000-0000-0000-000000000001', ordinal = n`)
	action := must(s.StepJobs(t.Context(), confirmed(t, s, VerbCancel, Match{State: StateWaiting})))(t)
	if len(idsOf(t, s, "status = 'pending' AND ordinal = 1")) != 1 || action.Done != actionRows {
		t.Error("a cancellation must take the front last:", action.Report())
	}
	finish(t, s, action)
	must(s.StepJobs(t.Context(), confirmed(t, s, VerbRetry, Match{State: StateCancelled})))(t)
	if len(idsOf(t, s, "status = 'pending' AND ordinal <= 500")) != actionRows {
		t.Error("a retry must take the front first")
	}
}

func TestAnActionCanBeTakenOverStoppedAndLeftToExpire(t *testing.T) {
	s := open(t)
	seed(s, 2*actionRows+1, `type = 't', `+asFailed)
	m := Match{State: StateFailed}
	first := must(s.StepJobs(t.Context(), confirmed(t, s, VerbRetry, m)))(t)
	second, found, err := s.AdoptAction(t.Context(), 0)
	if !found || must(s.StepJobs(t.Context(), first))(t).Done != actionRows {
		t.Fatal("the first driver went on:", found, err)
	}
	must(s.StepJobs(t.Context(), second))(t)
	must(s.StopAction(t.Context(), second.ID))(t)
	if report := must(s.StepJobs(t.Context(), second))(t).Report(); report != "Retried 1,000 of 1,001. Stopped with 1 untouched." {
		t.Error(report)
	}

	late := must(s.SelectJobs(t.Context(), VerbRetry, m))(t)
	underway := confirmed(t, s, VerbCancel, m)
	s.pool.DB.MustExec("UPDATE lastcall_actions SET created_at = now() - interval '2 days'")
	if _, err := s.ConfirmAction(t.Context(), late.ID, ""); !errors.Is(err, ErrConflict) || late.Question() != "Retry 1 failed job?" {
		t.Error(late.Question(), err)
	}
	must(s.PruneActions(t.Context()))(t)
	must(s.PruneActions(t.Context()))(t)
	if _, err := s.Action(t.Context(), first.ID); !errors.Is(err, ErrNotFound) || finish(t, s, underway).Done != 1 {
		t.Error("pruning must take the old, and spare what is under way:", err)
	}
}
