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
	"github.com/lastcall/lastcall/services/worker"
)

type progress struct {
	LastUser int64 `json:"last_user"`
	Lines    int   `json:"lines"`
}

func (p *product) startExport(w http.ResponseWriter, r *http.Request) {
	job, err := p.Jobs.Submit(r.Context(), "user:export", nil)
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	api.JSON(w, http.StatusAccepted, job)
}

// export may take longer than any deploy would wait. Each page commits together
// with its checkpoint, so not even a crash repeats one.
func (p *product) export(ctx context.Context, _ struct{}) error {
	var at progress
	if err := jobs.Resume(ctx, &at); err != nil {
		return err
	}
	id, _ := jobs.Current(ctx)
	for {
		var page []int64
		err := p.Tx(ctx, func(tx *sqlx.Tx) error {
			err := tx.SelectContext(ctx, &page, `
				INSERT INTO export_lines SELECT $1, id, id || ',' || email FROM users WHERE id > $2 ORDER BY id LIMIT $3
				RETURNING user_id`, id, at.LastUser, p.ExportPage)
			if err != nil || len(page) == 0 {
				return err
			}
			at = progress{LastUser: slices.Max(page), Lines: at.Lines + len(page)}
			return jobs.Checkpoint(ctx, tx, at)
		})
		if err != nil {
			return err
		} else if len(page) == 0 {
			return jobs.SetResult(ctx, at)
		}

		select {
		case <-time.After(p.ExportPause):
		case <-worker.Draining(ctx):
			return jobs.Yield(ctx, at)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// streamProgress sends server-sent events until the export ends. On a drain it
// ends the stream, and the browser reconnects to another instance.
func (p *product) streamProgress(w http.ResponseWriter, r *http.Request) {
	job, err := p.Jobs.Get(r.Context(), mux.Vars(r)["id"])
	if err == nil && job.Type != "user:export" {
		err = jobs.ErrNotFound
	}
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for ; err == nil && job.FinishedAt == nil; job, err = p.Jobs.Get(r.Context(), job.ID) {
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
