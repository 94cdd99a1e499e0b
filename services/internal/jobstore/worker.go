package jobstore

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// DeadAfter is how long a worker may be silent before it loses its jobs.
const DeadAfter = 20 * time.Second

// maxCrashes is the death of a worker that fails a job.
const maxCrashes = 5

// introduceEvery is how often a worker tells its name and hooks. So it is also how long
// a hook outlasts the last worker that has it, beside one that has not.
const introduceEvery = 10 * time.Second

var (
	introduceSQL   = statement("introduce")
	beatSQL        = statement("beat")
	diedSQL        = statement("died")
	leaveSQL       = statement("leave")
	surveySQL      = statement("survey")
	doubtSQL       = statement("doubt")
	recoverSQL     = statement("recover")
	releaseDeadSQL = statement("release_dead")
)

// A Worker is one claimant of jobs.
type Worker struct {
	db     *sqlx.DB
	name   string
	queues pq.StringArray

	hooked, unhooked pq.StringArray // its types
	introducedAt     time.Time
}

// NewWorker returns a claimant that is known to serve these queues while it beats.
func (s *Store) NewWorker(instance string, queues []string) *Worker {
	return &Worker{db: s.pool.Own, name: instance, queues: queues, hooked: s.hooked, unhooked: s.unhooked()}
}

// MarkDead has every worker take the claims of an instance for orphans, at once,
// and also one that Postgres has yet to commit. It is safe to repeat. The caller
// must know that the process is gone.
func (s *Store) MarkDead(ctx context.Context, instance string) error {
	_, err := s.pool.Own.ExecContext(ctx, diedSQL, instance)
	return err
}

// Beat vouches for all of the worker's claims. It returns those of held whose
// job has been cancelled, or has gone to another worker. Calls must not overlap.
func (w *Worker) Beat(ctx context.Context, held []Ref) (lost []Ref, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	ids, numbers := refColumns(held)
	err = w.db.SelectContext(ctx, &lost, beatSQL, w.name, w.queues, ids, numbers)
	if err == nil && time.Since(w.introducedAt) >= introduceEvery {
		err = w.introduce(ctx)
	}
	return lost, err
}

// introduce is part of the first beat, and so comes before the first claim.
func (w *Worker) introduce(ctx context.Context) error {
	host, _ := os.Hostname() // the pid alone will do
	name := fmt.Sprintf("%s:%d", host, os.Getpid())
	_, err := w.db.ExecContext(ctx, introduceSQL, w.name, name, w.hooked, hookSuffix, w.unhooked, DeadAfter.Seconds())
	if err == nil {
		w.introducedAt = time.Now()
	}
	return err
}

// Leave says that the worker serves its queues no more.
func (w *Worker) Leave(ctx context.Context) error {
	_, err := w.db.ExecContext(ctx, leaveSQL, w.name)
	return err
}

// A Survey is what stands at the fronts of all lanes.
type Survey struct {
	Next      []Next // of each lane that has a pending job
	Mine      []Ref  // running under this worker's name
	MineKeyed []Ref  // the same, for keyed jobs
	Lapsed    []Ref  // under that of one that has been silent for DeadAfter
	Orphans   []Ref  // under that of one that is known to have died

	NeedsTally bool // as [Store.NeedsTally] says
}

// A Next is the first pending job of a lane.
type Next struct {
	Lane
	Cursor Cursor
	DueIn  time.Duration // by the server's clock; negative if it is due
}

// Survey looks at each lane from its very beginning. That is quick however many
// jobs wait, but slow while an old snapshot keeps the rows of finished ones.
func (w *Worker) Survey(ctx context.Context) (Survey, error) {
	var fronts []struct {
		Lane
		Ref
		RunAt time.Time `db:"run_at"`
		DueIn float64   `db:"due_in"`
		Kind  string    `db:"kind"`
	}
	err := w.db.SelectContext(ctx, &fronts, surveySQL, w.name, DeadAfter.Seconds())
	var survey Survey
	for _, front := range fronts {
		switch front.Kind {
		case "next":
			dueIn := time.Duration(max(front.DueIn, -1) * float64(time.Second))
			survey.Next = append(survey.Next, Next{front.Lane, Cursor{front.RunAt, front.ID}, dueIn})
		case "mine":
			if front.Keyed {
				survey.MineKeyed = append(survey.MineKeyed, front.Ref)
			} else {
				survey.Mine = append(survey.Mine, front.Ref)
			}
		case "lapsed":
			survey.Lapsed = append(survey.Lapsed, front.Ref)
		case "orphan":
			survey.Orphans = append(survey.Orphans, front.Ref)
		case "tally":
			survey.NeedsTally = true
		}
	}
	return survey, err
}

// Doubt notes that the workers of some lapsed claims are silent still. It returns the claims of those
// that have stayed so while any workers watched for so long in all.
func (w *Worker) Doubt(ctx context.Context, lapsed []Ref, watched time.Duration) (dead []Ref, err error) {
	ids, numbers := refColumns(lapsed)
	err = w.db.SelectContext(ctx, &dead, doubtSQL, ids, numbers, watched.Seconds())
	return dead, err
}

// ErrCrashed is why a job fails that has been an orphan too often.
var ErrCrashed = fmt.Errorf("its worker died %d times while running it", maxCrashes)

// crashText is the error of the crashes before that.
const crashText = "its worker died while running it"

// Recover takes back orphans with no attempt spent, or fails them with
// [ErrCrashed], and frees their keys. It returns the ID, type and new status of each.
func (w *Worker) Recover(ctx context.Context, orphans []Ref) (recovered []Job, err error) {
	ids, numbers := refColumns(orphans)
	err = w.db.SelectContext(ctx, &recovered, recoverSQL, ids, numbers, maxCrashes, ErrCrashed.Error(), crashText)
	if err == nil {
		_, err = w.db.ExecContext(ctx, releaseDeadSQL, ids, numbers)
	}
	return recovered, err
}

func refColumns(refs []Ref) (ids pq.StringArray, numbers pq.Int64Array) {
	for _, ref := range refs {
		ids = append(ids, ref.ID)
		numbers = append(numbers, ref.Number)
	}
	return ids, numbers
}
