package api

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/lastcall/lastcall/infra/config"
)

// A Guard admits the holders of API_TOKEN. Where none is set it admits nobody,
// except in development: programs on this machine, and pages of the same origin.
type Guard struct {
	Token       string
	Development bool
	Basic       bool // ask a browser for the token as a password
}

// Protect lets only those whom the guard admits reach next.
func (g Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, reason := g.judge(r)
		if status == http.StatusOK {
			next.ServeHTTP(w, r)
			return
		}
		if status == http.StatusUnauthorized && g.Basic {
			w.Header().Set("WWW-Authenticate", `Basic realm="API_TOKEN as the password", charset="UTF-8"`)
		} else if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		Error(w, status, reason)
	})
}

// Admits reports whether Protect would let r pass.
func (g Guard) Admits(r *http.Request) bool {
	status, _ := g.judge(r)
	return status == http.StatusOK
}

func (g Guard) judge(r *http.Request) (status int, reason string) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	_, password, _ := r.BasicAuth()
	switch {
	case g.Token == "" && !g.Development:
		return http.StatusUnauthorized, "this route is closed until API_TOKEN is set"
	case g.Token == "" && !isLocal(r):
		return http.StatusForbidden, "without API_TOKEN this route answers only to localhost"
	case g.Token != "" && strings.EqualFold(scheme, "Bearer") && g.is(strings.TrimSpace(bearer)):
		return http.StatusOK, ""
	case g.Token != "" && (!g.Basic || !g.is(password)):
		return http.StatusUnauthorized, "the token is missing or wrong"
	case isCrossOrigin(r): // a browser sends its saved password for any page
		return http.StatusForbidden, "a page of another origin cannot use this route"
	}
	return http.StatusOK, ""
}

func (g Guard) is(offered string) bool {
	return subtle.ConstantTimeCompare([]byte(offered), []byte(g.Token)) == 1
}

// isLocal checks the Host too: any site can point its name at 127.0.0.1.
func isLocal(r *http.Request) bool {
	peer, _, _ := net.SplitHostPort(r.RemoteAddr)
	return config.IsLoopback(peer) && config.IsLoopback((&url.URL{Host: r.Host}).Hostname())
}

// isCrossOrigin is stricter than http.CrossOriginProtection, which lets every
// GET pass: with CORS_ORIGINS set, the page could read the answer. Following a
// link to the front page is allowed.
func isCrossOrigin(r *http.Request) bool {
	if r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	unsafe := *r
	unsafe.Method = http.MethodPost
	return http.NewCrossOriginProtection().Check(&unsafe) != nil
}
