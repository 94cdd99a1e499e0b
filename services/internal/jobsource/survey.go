package jobsource

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

const (
	surveyEvery   = 500 * time.Millisecond
	surveyTimeout = time.Minute

	// A survey is followed by a rest of so many times its length, up to maxRest.
	// Under an old snapshot it has dead rows to read.
	surveyRest = 20
	maxRest    = 5 * time.Second

	// startupGrace is how long after a start or an outage no silent worker is taken
	// for dead: the others may not have reached Postgres either. Workers that live
	// for less than that add up their times.
	startupGrace = 5 * time.Second
)

// news is what a trader has yet to learn.
type news struct {
	announced map[jobstore.Lane]time.Time // the earliest time in each lane
	survey    *jobstore.Survey
	surveyed  time.Time
}

func (s *Source) hear(a jobstore.Announcement) {
	if a.Lane == (jobstore.Lane{}) {
		wait.Wake(s.surveyNow)
		return
	}
	if !s.canRun(a.Lane) && !isAlarm(a.Lane) {
		return
	}
	t := s.traderOf(a.Lane)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.news.announced == nil {
		t.news.announced = map[jobstore.Lane]time.Time{}
	}
	if earlier, ok := t.news.announced[a.Lane]; !ok || a.RunAt.Before(earlier) {
		t.news.announced[a.Lane] = a.RunAt
	}
	wait.Wake(t.share.Wake)
}

func (s *Source) serves(queue string) bool { return s.executor.Queues[queue] > 0 }

func (s *Source) canRun(lane jobstore.Lane) bool {
	return s.serves(lane.Queue) && s.executor.Handlers.Knows(lane.Type)
}

// readNews runs between trades, when every claim that was answered is in runs.
func (t *trader) readNews() {
	t.mu.Lock()
	defer t.mu.Unlock()
	news := t.news
	t.news.announced = nil
	t.news.survey = nil
	for lane, runAt := range news.announced {
		t.noteLane(lane, jobstore.Cursor{RunAt: runAt}, time.Now())
	}
	if news.survey == nil {
		return
	}
	t.lanes.forgetIdle()
	for _, next := range news.survey.Next {
		if next.Keyed == t.keyed {
			t.noteLane(next.Lane, next.Cursor, news.surveyed.Add(next.DueIn))
		}
	}
	mine := news.survey.Mine
	if t.keyed {
		mine = news.survey.MineKeyed
	}
	for _, claim := range mine {
		if t.runs[claim] == nil { // its reply was lost; or it has just ended, and this does nothing
			t.giveBack(claim)
		}
	}
}

func (s *Source) surveyLoop(ctx context.Context) {
	healthySince := time.Now()
	var tookBefore time.Duration
	unknown := rate.Sometimes{Interval: time.Minute}
	for {
		began := time.Now()
		survey, err := s.survey()
		// One slow survey may have been the machine's doing.
		took := time.Since(began)
		rest := min(surveyRest*min(took, tookBefore), maxRest)
		tookBefore = took
		if ctx.Err() != nil {
			return
		}
		if !s.outage.Note(err) {
			rest = surveyEvery
		}
		if err != nil || s.outage.Within(surveyEvery) {
			healthySince = time.Now()
		}
		orphans := slices.Concat(survey.Orphans, s.pastGrace(survey.Lapsed, healthySince))
		if len(orphans) > 0 {
			s.recover(ctx, orphans)
		}
		if survey.NeedsTally {
			wait.Wake(s.tallyNow)
		}
		s.warnOfUnknownTypes(survey, &unknown)
		s.pauses.await(s.pauses.refresh()) // so that a pause is known before Redis is away
		s.wakeTraders()
		if !wait.For(ctx, rest) || !wait.ForOr(ctx, surveyEvery-rest, s.surveyNow) {
			return
		}
	}
}

func (s *Source) survey() (jobstore.Survey, error) {
	ctx, cancel := s.callContext(surveyTimeout)
	defer cancel()
	survey, err := s.worker.Survey(ctx)
	if err != nil {
		return jobstore.Survey{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range []*trader{s.plain, s.keyed} {
		t.news.survey = &survey
		t.news.surveyed = time.Now()
	}
	s.wakeTraders()
	return survey, nil
}

// pastGrace returns those of the lapsed claims whose workers have had time to reach Postgres.
func (s *Source) pastGrace(lapsed []jobstore.Ref, healthySince time.Time) []jobstore.Ref {
	if len(lapsed) == 0 || time.Since(healthySince) > startupGrace {
		return lapsed
	}
	ctx, cancel := s.callContext(surveyTimeout)
	defer cancel()
	dead, err := s.worker.Doubt(ctx, lapsed, startupGrace)
	if !s.succeeded(err) {
		return nil
	}
	return dead
}

func (s *Source) recover(ctx context.Context, orphans []jobstore.Ref) {
	call, cancel := s.callContext(surveyTimeout)
	defer cancel()
	recovered, err := s.worker.Recover(call, orphans)
	if ctx.Err() != nil || !s.outage.Note(err) || len(recovered) == 0 {
		return
	}
	wait.Wake(s.surveyNow)
	log := s.executor.Log
	log.Warn("found jobs of a dead worker", "jobs", len(recovered))
	for _, job := range recovered {
		if job.Status == jobstore.Failed {
			log.Error("task failed", "final", true, "error", jobstore.ErrCrashed, "task_type", job.Type, "task_id", "job:"+job.ID)
		}
	}
}

func (s *Source) warnOfUnknownTypes(survey jobstore.Survey, pace *rate.Sometimes) {
	var types []string
	for _, next := range survey.Next {
		if next.DueIn <= 0 && s.serves(next.Queue) && !s.canRun(next.Lane) {
			types = append(types, next.Type)
		}
	}
	if len(types) > 0 {
		pace.Do(func() {
			s.executor.Log.Warn("unknown task type; its jobs wait for a worker that knows it", "types", types[:min(len(types), 10)])
		})
	}
}
