package api

import (
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/lastcall/lastcall/supervisor/defend"
)

// rescue ends a request whose handler did not return. panicked is what recover
// gave, which is nil after runtime.Goexit.
func (x *exchange) rescue(panicked any) {
	answered := x.status != 0
	if !answered {
		x.status = http.StatusInternalServerError // for the log, whatever becomes of the answer
	}
	if x.hijacked != nil {
		defer x.hijacked.Close() // or the drain would wait for it
	}

	switch panicked {
	case http.ErrAbortHandler:
		panic(http.ErrAbortHandler)
	case nil:
		x.setFailure(fmt.Sprintf("the handler called runtime.Goexit\n%s", debug.Stack()))
	default:
		x.setFailure(fmt.Sprintf("panic: %s\n%s", defend.Text(panicked), debug.Stack()))
	}
	if answered {
		panic(http.ErrAbortHandler) // half an answer must not look whole
	}
	x.answerInternalError(panicked == nil)
}

// answerInternalError sends a whole answer at once: net/http finishes none on a
// goroutine that is exiting, and closes the connection.
func (x *exchange) answerInternalError(exiting bool) {
	const body = `{"error":"internal error"}` + "\n"
	header := x.Header()
	maps.DeleteFunc(header, func(name string, _ []string) bool { return !holdsForAnyAnswer(name) })
	header.Set("X-Request-Id", x.id)
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if exiting || x.server.closing.Load() {
		x.closeAfterAnswer()
	}
	x.ResponseWriter.WriteHeader(http.StatusInternalServerError)
	_, _ = x.WriteString(body) // the client may be gone
	if exiting {
		x.Flush()
	}
}

// holdsForAnyAnswer reports whether a header states the site's policy, and so
// says nothing of the answer that the handler had in mind. Without those of
// CORS, a page would see a network error in place of the 500.
func holdsForAnyAnswer(name string) bool {
	switch name {
	case "Vary", "Strict-Transport-Security", "Content-Security-Policy", "Content-Security-Policy-Report-Only",
		"Permissions-Policy", "Referrer-Policy", "X-Content-Type-Options", "X-Frame-Options":
		return true
	}
	return strings.HasPrefix(name, "Access-Control-") || strings.HasPrefix(name, "Cross-Origin-")
}
