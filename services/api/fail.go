package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/httpserver"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// Fail answers an error whose text is not for the client: 503 with Retry-After
// if Redis or Postgres is away, 408 if the client's body stalled, else 500. The
// error goes into the request's line in the log.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	err = defend.Error(err)
	if x := exchangeOf(r.Context()); x != nil {
		x.setFailure(cmp.Or(defend.Text(err), fmt.Sprintf("a %T with no text", err)))
	}
	switch {
	case errors.Is(err, httpserver.ErrStalled):
		timedOut(w)
	case errors.Is(err, queue.ErrUnavailable), postgres.IsOutage(err):
		w.Header().Set("Retry-After", "1")
		Error(w, http.StatusServiceUnavailable, "temporarily unavailable")
	default:
		Error(w, http.StatusInternalServerError, "internal error")
	}
}
