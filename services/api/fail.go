package api

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/lastcall/lastcall/infra/postgres"
	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/httpserver"
)

// Fail answers an error whose text is not for the client: 503 with Retry-After
// if Redis or Postgres is away, 408 if the client's body stalled, else 500. The
// error goes into the request's line in the log.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	if x := exchangeOf(r.Context()); x != nil {
		x.setFailure(describe(err))
	}
	switch statusOf(err) {
	case http.StatusRequestTimeout:
		timedOut(w)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
		Error(w, http.StatusServiceUnavailable, "temporarily unavailable")
	default:
		Error(w, http.StatusInternalServerError, "internal error")
	}
}

func statusOf(err error) (status int) {
	defer func() {
		if recover() != nil { // as the Unwrap of a nil pointer does
			status = http.StatusInternalServerError
		}
	}()
	switch {
	case errors.Is(err, httpserver.ErrStalled):
		return http.StatusRequestTimeout
	case errors.Is(err, queue.ErrUnavailable), postgres.IsOutage(err):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// describe turns an error or a panic's value into text that is never empty.
// Only the text is kept, as the value's methods are the application's.
func describe(value any) (text string) {
	defer func() {
		if recover() != nil { // fmt survives a method's panic, unless printing that one panics too
			text = fmt.Sprintf("%T(unprintable)", value)
		}
	}()
	text = fmt.Sprint(value)
	if text == "" || text == "<nil>" {
		return fmt.Sprintf("%T(%s)", value, text)
	}
	return text
}
