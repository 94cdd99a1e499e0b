package jobhttp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

const (
	maxWait = 10 * time.Minute

	// lastLookWithin bounds the reading of a job that has not ended, after the wait.
	lastLookWithin = 500 * time.Millisecond
)

// serveGet answers with a job. With the parameter wait, it first gives the job so long to end.
func serveGet(c *jobs.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		get := c.Get
		if query := r.URL.Query(); query.Has("wait") {
			patience, err := time.ParseDuration(query.Get("wait"))
			if err != nil || patience < 0 || patience > maxWait {
				api.Error(w, http.StatusBadRequest, "wait must be a duration such as 30s, and at most 10m")
				return
			}
			get = func(ctx context.Context, id string) (jobs.Job, error) { return waitFor(ctx, c, id, patience) }
		}
		serveByID(get)(w, r)
	}
}

// waitFor returns the job as it stands once it has ended, the time is up, or a drain has begun.
func waitFor(ctx context.Context, c *jobs.Client, id string, patience time.Duration) (jobs.Job, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	job, err := c.Wait(waiting, id)
	gaveUp := errors.Is(err, jobs.ErrDraining) || err != nil && waiting.Err() != nil
	if !gaveUp {
		return job, err
	}
	if job.ID == "" {
		return c.Get(ctx, id)
	}
	looking, cancel := context.WithTimeout(ctx, lastLookWithin)
	defer cancel()
	if fresh, err := c.Get(looking, id); err == nil {
		return fresh, nil
	}
	return job, nil
}
