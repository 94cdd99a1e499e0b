// Package jobhttp serves /jobs.
package jobhttp

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// Routes adds /jobs to router, behind guard. It takes jobs for the given
// queues, for "default", and for the queues of defined types.
func Routes(router *mux.Router, c *jobs.Client, actions *backlog.Actions, guard api.Guard, queues config.Queues) {
	route := func(method, path string, handle http.HandlerFunc) {
		router.Handle(path, guard.Protect(handle)).Methods(method)
	}
	route(http.MethodPost, "/jobs", func(w http.ResponseWriter, r *http.Request) { serveSubmit(w, r, c, queues) })
	route(http.MethodGet, "/jobs", func(w http.ResponseWriter, r *http.Request) { serveList(w, r, c) })

	// These come before the routes that would take their names for an ID.
	store := (*jobstore.Store)(c)
	route(http.MethodGet, "/jobs/search", serveSearch(store))
	route(http.MethodGet, "/jobs/counts", serveCounts(store))
	route(http.MethodGet, "/jobs/failures", serveFailures(store))
	route(http.MethodPost, "/jobs/actions", serveSelect(actions))
	route(http.MethodGet, "/jobs/actions/{id}", serveByID(actions.Get))
	route(http.MethodPost, "/jobs/actions/{id}/confirm", serveByID(actions.Confirm))
	route(http.MethodPost, "/jobs/actions/{id}/stop", serveByID(actions.Stop))

	route(http.MethodGet, "/jobs/{id}", serveGet(c))
	route(http.MethodGet, "/jobs/{id}/attempts", serveAttempts(c))
	route(http.MethodGet, "/jobs/{id}/detail", serveDetail(store))
	route(http.MethodGet, "/jobs/{id}/children", serveChildren(store))
	route(http.MethodPost, "/jobs/{id}/retry", serveAct(store, jobstore.VerbRetry))
	route(http.MethodPost, "/jobs/{id}/cancel", serveAct(store, jobstore.VerbCancel))
}

func serveSubmit(w http.ResponseWriter, r *http.Request, c *jobs.Client, queues config.Queues) {
	var body submission
	if !api.Decode(w, r, &body) {
		return
	}
	header := r.Header.Get("Idempotency-Key")
	runAt, badTime := time.Parse(time.RFC3339, body.RunAt)
	mistake := ""
	switch {
	case body.Type == "":
		mistake = "type is required"
	case body.Queue != "" && body.Queue != "default" && queues[body.Queue] == 0 &&
		!slices.Contains(knownQueues(c, queues), body.Queue):
		mistake = fmt.Sprintf("unknown queue %.80q; the queues are %v", body.Queue, knownQueues(c, queues))
	case body.RunAt != "" && badTime != nil:
		mistake = `run_at must be a time such as "2030-01-02T15:04:05Z"`
	case strings.ContainsRune(body.Key, utf8.RuneError): // what JSON makes of a lone surrogate
		mistake = "idempotency_key " + jobstore.Unstorable
	case body.hasLostText():
		mistake = "a key " + jobstore.Unstorable
	case header != "" && body.Key != "" && header != body.Key:
		mistake = "the Idempotency-Key header and idempotency_key differ"
	}
	if mistake != "" {
		api.Error(w, http.StatusBadRequest, mistake)
		return
	}

	opts := []jobs.Option{jobs.Queue(body.Queue), jobs.RunAt(runAt), jobs.IdempotencyKey(cmp.Or(header, body.Key))}
	opts = append(opts, body.terms()...)
	if body.MaxAttempts != nil {
		opts = append(opts, jobs.MaxAttempts(*body.MaxAttempts))
	}
	if body.Timeout != nil {
		opts = append(opts, jobs.Timeout(time.Duration(*body.Timeout)))
	}
	job, err := c.Submit(r.Context(), body.Type, body.Payload, opts...)
	if err != nil {
		jobs.Fail(w, r, err)
		return
	}
	w.Header().Set("Location", "/jobs/"+job.ID)
	api.JSON(w, http.StatusAccepted, job)
}

func knownQueues(c *jobs.Client, queues config.Queues) []string {
	names := slices.Concat(queues.Names(), (*jobstore.Store)(c).DefaultQueues())
	slices.Sort(names)
	return slices.Compact(names)
}

func serveList(w http.ResponseWriter, r *http.Request, c *jobs.Client) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		api.Error(w, http.StatusBadRequest, "the query is malformed")
		return
	}
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	f := jobs.Filter{Status: jobs.Status(take("status")), Type: take("type"), Queue: take("queue"), Before: take("before")}
	if f.Limit, err = strconv.Atoi(cmp.Or(take("limit"), strconv.Itoa(jobstore.DefaultLimit))); err != nil || f.Limit == 0 {
		f.Limit = -1 // List says what it may be
	}
	for name := range query {
		api.Error(w, http.StatusBadRequest, fmt.Sprintf("unknown filter %.80q; the filters are status, type, queue, before and limit", name))
		return
	}
	var page struct {
		Jobs []jobs.Job `json:"jobs"`
		Next string     `json:"next,omitempty"` // what to pass as before
	}
	if page.Jobs, err = c.List(r.Context(), f); err != nil {
		jobs.Fail(w, r, err)
		return
	}
	if len(page.Jobs) == f.Limit {
		page.Next = page.Jobs[f.Limit-1].ID
	}
	api.JSON(w, http.StatusOK, page)
}
