package jobhttp

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/internal/backlog"
	"github.com/lastcall/lastcall/services/internal/jobstore"
	"github.com/lastcall/lastcall/services/jobs"
)

// serveAct retries or cancels one job.
func serveAct(store *jobstore.Store, verb jobstore.Verb) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Seen string `json:"seen"`
		}
		if !api.Decode(w, r, &body) {
			return
		}
		job, err := store.Act(r.Context(), verb, mux.Vars(r)["id"], body.Seen)
		if err != nil {
			jobs.Fail(w, r, err)
			return
		}
		api.JSON(w, http.StatusOK, jobs.Job(job))
	}
}

// serveSelect proposes an action on all jobs that match.
func serveSelect(actions *backlog.Actions) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Verb   jobstore.Verb     `json:"action"`
			Filter map[string]string `json:"filter"`
		}
		if !api.Decode(w, r, &body) {
			return
		}
		if r.URL.RawQuery != "" { // a filter that was ignored would select too much
			api.Error(w, http.StatusBadRequest, "this route takes no query; the filter belongs in the body")
			return
		}
		m, err := matchIn(body.Filter)
		if err != nil {
			api.Error(w, http.StatusBadRequest, err.Error())
			return
		}
		action, err := actions.SelectJobs(r.Context(), body.Verb, m)
		if err != nil {
			jobs.Fail(w, r, err)
			return
		}
		w.Header().Set("Location", "/jobs/actions/"+action.ID)
		api.JSON(w, http.StatusCreated, action)
	}
}

// matchIn refuses an empty value, as a script's variable that is not set would otherwise match all jobs.
func matchIn(filter map[string]string) (m jobstore.Match, err error) {
	fields := m.Fields()
	for name, value := range filter {
		i := slices.IndexFunc(fields, func(field jobstore.MatchField) bool { return field.Name == name })
		switch {
		case i < 0:
			return m, fmt.Errorf("unknown field %q in the filter", name)
		case value == "":
			return m, fmt.Errorf("the filter's %s must not be empty", name)
		}
		*fields[i].Value = value
	}
	return m, nil
}

// serveByID answers with what a function returns for the ID in the path. It takes no body.
func serveByID[T any](fn func(ctx context.Context, id string) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !api.Decode(w, r, &struct{}{}) {
			return
		}
		answer, err := fn(r.Context(), mux.Vars(r)["id"])
		if err != nil {
			jobs.Fail(w, r, err)
			return
		}
		api.JSON(w, http.StatusOK, answer)
	}
}
