package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// Routes adds /jobs to router, behind guard. It takes jobs for the given
// queues and for "default".
func (c *Client) Routes(router *mux.Router, guard api.Guard, queues config.Queues) {
	route := func(method, path string, handle http.HandlerFunc) {
		router.Handle(path, guard.Protect(handle)).Methods(method)
	}
	route(http.MethodPost, "/jobs", func(w http.ResponseWriter, r *http.Request) { c.serveSubmit(w, r, queues) })
	route(http.MethodGet, "/jobs", c.serveList)
	route(http.MethodGet, "/jobs/{id}", serveJob(c.Get))
	route(http.MethodPost, "/jobs/{id}/retry", serveJob(c.Retry))
	route(http.MethodPost, "/jobs/{id}/cancel", serveJob(c.Cancel))
}

func (c *Client) serveSubmit(w http.ResponseWriter, r *http.Request, queues config.Queues) {
	var body struct {
		Type        string          `json:"type"`
		Payload     json.RawMessage `json:"payload"`
		Queue       string          `json:"queue"`
		RunAt       string          `json:"run_at"`
		MaxAttempts *int            `json:"max_attempts"`
		Timeout     *api.Duration   `json:"timeout"`
		Key         string          `json:"idempotency_key"`
	}
	if !api.Decode(w, r, &body) {
		return
	}
	header := r.Header.Get("Idempotency-Key")
	runAt, badTime := time.Parse(time.RFC3339, body.RunAt)
	mistake := ""
	switch {
	case body.Type == "":
		mistake = "type is required"
	case body.Queue != "" && body.Queue != "default" && queues[body.Queue] == 0:
		mistake = fmt.Sprintf("unknown queue %.80q; the queues are %v", body.Queue, queues.Names())
	case body.RunAt != "" && badTime != nil:
		mistake = `run_at must be a time such as "2030-01-02T15:04:05Z"`
	case strings.ContainsRune(body.Key, utf8.RuneError): // what JSON makes of a lone surrogate
		mistake = "idempotency_key " + unstorable
	case header != "" && body.Key != "" && header != body.Key:
		mistake = "the Idempotency-Key header and idempotency_key differ"
	}
	if mistake != "" {
		api.Error(w, http.StatusBadRequest, mistake)
		return
	}

	opts := []Option{Queue(body.Queue), RunAt(runAt), IdempotencyKey(cmp.Or(header, body.Key))}
	if body.MaxAttempts != nil {
		opts = append(opts, MaxAttempts(*body.MaxAttempts))
	}
	if body.Timeout != nil {
		opts = append(opts, Timeout(time.Duration(*body.Timeout)))
	}
	job, err := c.Submit(r.Context(), body.Type, body.Payload, opts...)
	if err != nil {
		Fail(w, r, err)
		return
	}
	w.Header().Set("Location", "/jobs/"+job.ID)
	api.JSON(w, http.StatusAccepted, job)
}

func (c *Client) serveList(w http.ResponseWriter, r *http.Request) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		api.Error(w, http.StatusBadRequest, "the query is malformed")
		return
	}
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	f := Filter{Status: Status(take("status")), Type: take("type"), Queue: take("queue"), Before: take("before")}
	if f.Limit, err = strconv.Atoi(cmp.Or(take("limit"), strconv.Itoa(defaultLimit))); err != nil || f.Limit == 0 {
		f.Limit = -1 // List says what it may be
	}
	for name := range query {
		api.Error(w, http.StatusBadRequest, fmt.Sprintf("unknown filter %.80q; the filters are status, type, queue, before and limit", name))
		return
	}
	var page struct {
		Jobs []Job  `json:"jobs"`
		Next string `json:"next,omitempty"` // what to pass as before
	}
	if page.Jobs, err = c.List(r.Context(), f); err != nil {
		Fail(w, r, err)
		return
	}
	if len(page.Jobs) == f.Limit {
		page.Next = page.Jobs[f.Limit-1].ID
	}
	api.JSON(w, http.StatusOK, page)
}

func serveJob(act func(context.Context, string) (Job, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !api.Decode(w, r, &struct{}{}) {
			return
		}
		if job, err := act(r.Context(), mux.Vars(r)["id"]); err != nil {
			Fail(w, r, err)
		} else {
			api.JSON(w, http.StatusOK, job)
		}
	}
}

// Fail is [api.Fail], except that it answers this package's errors with 400,
// 404 or 409, and their text.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	err = defend.Error(err)
	switch {
	case errors.Is(err, ErrInvalid):
		api.Error(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, ErrNotFound):
		api.Error(w, http.StatusNotFound, err.Error())
	case errors.Is(err, ErrConflict):
		api.Error(w, http.StatusConflict, err.Error())
	default:
		api.Fail(w, r, err)
	}
}
