package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/mux"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

type progress struct {
	LastEvent int64 `json:"last_event"`
	Lines     int   `json:"lines"`
}

func (s *service) startExport(w http.ResponseWriter, r *http.Request) {
	job, err := s.exports.Submit(r.Context(), struct{}{})
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	api.JSON(w, http.StatusAccepted, job)
}

// export may take longer than any deploy would wait. Each page commits together
// with its checkpoint, so not even a crash repeats one.
func (s *service) export(ctx context.Context, _ struct{}) error {
	var at progress
	if err := jobs.Resume(ctx, &at); err != nil {
		return err
	}
	id, _ := jobs.Current(ctx)
	for {
		var page []int64
		err := s.Tx(ctx, func(tx *sqlx.Tx) error {
			err := tx.SelectContext(ctx, &page, `
				INSERT INTO export_lines SELECT $1, id, id || ',' || tenant FROM events WHERE id > $2 ORDER BY id LIMIT $3
				RETURNING event_id`, id, at.LastEvent, s.ExportPage)
			if err != nil || len(page) == 0 {
				return err
			}
			at = progress{LastEvent: slices.Max(page), Lines: at.Lines + len(page)}
			return jobs.Checkpoint(ctx, tx, at)
		})
		if err != nil {
			return err
		} else if len(page) == 0 {
			return jobs.SetResult(ctx, at)
		}

		select {
		case <-time.After(s.ExportPause):
		case <-jobs.Draining(ctx):
			return jobs.Yield(ctx, at)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// streamProgress sends server-sent events until the export ends. On a drain it
// ends the stream, and the browser reconnects to another instance.
func (s *service) streamProgress(w http.ResponseWriter, r *http.Request) {
	job, err := s.Jobs.Get(r.Context(), mux.Vars(r)["id"])
	if err == nil && job.Type != s.exports.Name() {
		err = jobs.ErrNotFound
	}
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for ; err == nil && job.FinishedAt == nil; job, err = s.Jobs.Get(r.Context(), job.ID) {
		fmt.Fprintf(w, "event: progress\ndata: %s\n\n", job.Checkpoint)
		_ = http.NewResponseController(w).Flush() // if the client has gone, the context ends
		select {
		case <-time.After(250 * time.Millisecond):
		case <-api.Draining(r.Context()):
			fmt.Fprint(w, "retry: 500\n\n")
			return
		case <-r.Context().Done():
			return
		}
	}
	if err == nil {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", job.Status, job.Result)
	}
}
