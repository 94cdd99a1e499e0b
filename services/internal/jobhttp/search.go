package jobhttp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// A reading answers a GET, given the ID in its path, if it has one.
type reading[T any] func(ctx context.Context, id string, query url.Values) (T, error)

// serveReading refuses any parameter but the given ones, so that a mistyped filter does not match all jobs.
func serveReading[T any](parameters []string, read reading[T]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			api.Error(w, http.StatusBadRequest, "the query is malformed")
			return
		}
		for name := range query {
			if !slices.Contains(parameters, name) {
				known := cmp.Or(strings.Join(parameters, ", "), "none")
				api.Error(w, http.StatusBadRequest, fmt.Sprintf("unknown parameter %.80q; this route takes %s", name, known))
				return
			}
		}
		answer, err := read(r.Context(), mux.Vars(r)["id"], query)
		if err != nil {
			jobs.Fail(w, r, err)
			return
		}
		api.JSON(w, http.StatusOK, answer)
	}
}

// filters are the names of a match's fields, the first of which is status.
func filters() (names []string) {
	for _, field := range new(jobstore.Match).Fields() {
		names = append(names, field.Name)
	}
	return names
}

// number returns a parameter, or 0 if it is not given. A bad one is -1, and the store says what it may be.
func number(query url.Values, name string) int {
	n, err := strconv.Atoi(cmp.Or(query.Get(name), "0"))
	if err != nil {
		return -1
	}
	return n
}

func serveSearch(store *jobstore.Store) http.HandlerFunc {
	read := func(ctx context.Context, _ string, query url.Values) (jobstore.Page, error) {
		return store.Find(ctx, jobstore.MatchOf(query), query.Get("after"), number(query, "limit"))
	}
	return serveReading(append(filters(), "after", "limit"), read)
}

func serveCounts(store *jobstore.Store) http.HandlerFunc {
	read := func(ctx context.Context, _ string, query url.Values) (map[jobstore.JobState]jobstore.Total, error) {
		return store.CountStates(ctx, jobstore.MatchOf(query))
	}
	return serveReading(filters()[1:], read)
}

func serveFailures(store *jobstore.Store) http.HandlerFunc {
	read := func(ctx context.Context, _ string, query url.Values) (jobstore.Failures, error) {
		return store.Failures(ctx, jobstore.MatchOf(query))
	}
	return serveReading(filters()[1:], read)
}

func serveChildren(store *jobstore.Store) http.HandlerFunc {
	read := func(ctx context.Context, id string, query url.Values) (map[string][]jobstore.Summary, error) {
		children, err := store.Children(ctx, id, query.Get("gather"), number(query, "offset"), number(query, "limit"))
		return map[string][]jobstore.Summary{"jobs": children}, err
	}
	return serveReading([]string{"gather", "offset", "limit"}, read)
}

func serveDetail(store *jobstore.Store) http.HandlerFunc {
	return serveReading(nil, func(ctx context.Context, id string, _ url.Values) (Detail, error) {
		detail, err := store.Detail(ctx, id)
		return DetailOf(detail), err
	})
}

// A Detail is the JSON of a job in full, for HTTP and the terminal.
type Detail struct {
	jobs.Job
	State     jobstore.JobState        `json:"state"`
	Seen      string                   `json:"seen"`
	Instance  string                   `json:"instance,omitempty"`
	Runs      []jobstore.Attempt       `json:"runs"`
	Steps     []jobstore.StepSummary   `json:"steps,omitempty"`
	StepCount int                      `json:"step_count,omitempty"`
	Gathers   []jobstore.GatherSummary `json:"gathers,omitempty"`
}

// DetailOf converts the store's form.
func DetailOf(d jobstore.Detail) Detail {
	return Detail{
		Job: jobs.Job(d.Job), State: d.State, Seen: d.Seen, Instance: d.Instance,
		Runs: append([]jobstore.Attempt{}, d.Runs...), Steps: d.Steps, StepCount: d.StepCount, Gathers: d.Gathers,
	}
}
