package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/mux"
	"github.com/jmoiron/sqlx"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

const pageSize = 500

// A page is the events that one child of an export writes.
type page struct {
	Export      string
	First, Last int64
}

type summary struct {
	Lines int64 `json:"lines"`
}

func (s *service) startExport(w http.ResponseWriter, r *http.Request) {
	job, err := s.exports.Submit(r.Context(), struct{}{})
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	api.JSON(w, http.StatusAccepted, job)
}

// export may take longer than any deploy would wait. It runs from the top each time
// that it wakes, and passes over what it has done.
func (s *service) export(ctx context.Context, _ struct{}) error {
	pages, err := jobs.Step(ctx, "plan", s.planPages)
	if err != nil {
		return err
	}
	// An event with an ID in those pages may be yet to commit.
	if err := jobs.Sleep(ctx, "settle", s.ExportSettle); err != nil {
		return err
	}
	children, err := s.pages.Gather(ctx, "pages", pages, jobs.Limit("exports", 4))
	if err != nil {
		return err
	}
	var total summary
	for _, child := range children {
		var part summary
		if err := json.Unmarshal(child.Result, &part); err != nil {
			return err
		}
		total.Lines += part.Lines
	}
	return jobs.SetResult(ctx, total)
}

func (s *service) planPages(ctx context.Context) (pages []page, err error) {
	var last int64
	if err := s.DB.GetContext(ctx, &last, "SELECT coalesce(max(id), 0) FROM events"); err != nil {
		return nil, err
	}
	id, _ := jobs.Current(ctx)
	for first := int64(1); first <= last; first += pageSize {
		pages = append(pages, page{Export: id, First: first, Last: min(first+pageSize-1, last)})
	}
	return pages, nil
}

// exportPage commits its lines together with its result, so not even a crash repeats one.
func (s *service) exportPage(ctx context.Context, p page) error {
	return s.Tx(ctx, func(tx *sqlx.Tx) error {
		result, err := tx.ExecContext(ctx, `
			INSERT INTO export_lines SELECT $1, id, id || ',' || tenant FROM events WHERE id BETWEEN $2 AND $3`,
			p.Export, p.First, p.Last)
		if err != nil {
			return err
		}
		lines, _ := result.RowsAffected()
		return jobs.Complete(ctx, tx, summary{Lines: lines})
	})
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
		fmt.Fprintf(w, "event: progress\ndata: %d/%d\n\n", job.Progress.Done, job.Progress.Total)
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
