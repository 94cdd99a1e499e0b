package admin

import (
	"cmp"
	"fmt"
	"html"
	"net/http"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"
)

// serveProfile stands in for net/http/pprof. Importing that would publish the
// profiles, unguarded, in every program that serves http.DefaultServeMux.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	debug, _ := strconv.Atoi(r.FormValue("debug"))
	start, stop := pprof.StartCPUProfile, pprof.StopCPUProfile
	switch profile := pprof.Lookup(name); {
	case profile != nil:
		_ = profile.WriteTo(w, debug) // the client may be gone
		return
	case name == "trace":
		start, stop = trace.Start, trace.Stop
	case name == "":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintln(w, `<!doctype html><title>pprof</title><p><a href="profile?seconds=30">CPU</a><p><a href="trace?seconds=1">trace</a>`)
		for _, p := range pprof.Profiles() {
			fmt.Fprintf(w, `<p><a href="%[1]s?debug=1">%[1]s</a>`, html.EscapeString(p.Name()))
		}
		return
	case name != "profile":
		http.NotFound(w, r)
		return
	}

	seconds, _ := strconv.Atoi(r.FormValue("seconds"))
	if err := start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	select {
	case <-time.After(time.Duration(cmp.Or(seconds, 30)) * time.Second):
	case <-r.Context().Done():
	}
}
