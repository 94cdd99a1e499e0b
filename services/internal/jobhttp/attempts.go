package jobhttp

import (
	"net/http"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/jobs"
)

func serveAttempts(c *jobs.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		attempts, err := c.Attempts(r.Context(), mux.Vars(r)["id"])
		if err != nil {
			jobs.Fail(w, r, err)
			return
		}
		api.JSON(w, http.StatusOK, map[string][]jobs.Attempt{"attempts": attempts})
	}
}
