package api

import (
	"mime/multipart"
	"net/http"
	"sync"

	"github.com/gorilla/mux"
)

// net/http removes the temporary files of a multipart form only if it was parsed
// on the very request that net/http made. Handlers here get copies: from us,
// from mux, and from any middleware that calls WithContext. So each copy is
// looked at where it is handed on.

// uploads are the forms that were parsed for one request.
type uploads struct {
	mu    sync.Mutex
	forms []*multipart.Form
	ended bool
}

func (u *uploads) add(form *multipart.Form) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended { // the handler has outlived its request, as under http.TimeoutHandler
		_ = form.RemoveAll()
		return
	}
	u.forms = append(u.forms, form)
}

func (u *uploads) removeAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ended = true
	for _, form := range u.forms {
		_ = form.RemoveAll() // as net/http does; a handler may have moved a file
	}
}

// collectUploads has the form that next parses removed when the request ends,
// and no sooner, as middleware further out may still use it.
func collectUploads(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.MultipartForm == nil { // or else it is seen to further out
			defer collectForm(r)
		}
		next.ServeHTTP(w, r)
	})
}

func collectForm(r *http.Request) {
	if r.MultipartForm == nil {
		return
	}
	if x := exchangeOf(r.Context()); x != nil {
		x.uploads.add(r.MultipartForm)
	} else {
		_ = r.MultipartForm.RemoveAll()
	}
}

// withUploadsCollected serves router with collectUploads on both sides of its
// middleware, and inside that of each router below it.
func withUploadsCollected(router *mux.Router) http.Handler {
	seen := map[*mux.Router]bool{}
	_ = router.Walk(func(_ *mux.Route, owner *mux.Router, _ []*mux.Route) error { // only this func could fail
		if !seen[owner] {
			seen[owner] = true
			owner.Use(collectUploads)
		}
		return nil
	})

	// Use can only add to the inside. A router in front gets at the outside.
	front := mux.NewRouter().SkipClean(true)
	front.MatcherFunc(func(r *http.Request, match *mux.RouteMatch) bool {
		if !router.Match(r, match) {
			return false
		}
		match.Handler = collectUploads(match.Handler)
		return true
	})
	return front
}
