package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/services/api"
)

// A handler may size a buffer by ContentLength, as a longer request is refused.
func TestAClaimToBeAnRPCShowsNoLengthBeyondTheLimit(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		s.MaxBodyBytes = 10
		s.Router.PathPrefix("/").HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "length ", r.ContentLength)
		})
	})
	body := strings.NewReader(strings.Repeat(" ", 100))
	answer := postHTTP2(t, "http://"+server.addr+"/a.Service/Method", "application/grpc", body)
	wantAll(t, "the answer", answer, "length -1")
}
