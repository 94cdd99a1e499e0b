package httpserver

import (
	"net/http"
	"strings"
)

// protocols are HTTP/1, and HTTP/2 for a client that begins with it.
func protocols() *http.Protocols {
	var both http.Protocols
	both.SetHTTP1(true)
	both.SetUnencryptedHTTP2(true)
	return &both
}

// byProtocol gives each request what its protocol needs. It also hides the two
// ways in which an h2c wrapper would take over a connection of HTTP/1: requests
// on that one would pass no limit, get no line in the log and miss the drain.
func byProtocol(options Options) http.Handler {
	next := options.Handler
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.ProtoMajor == 1:
			declineH2C(r.Header)
			next.ServeHTTP(w, r)
		case r.Method == "PRI":
			http.Error(w, "HTTP/2 must begin the connection", http.StatusBadRequest)
		default:
			serveStream(next, w, r, options.StallTimeout)
		}
	})
}

// declineH2C has "Upgrade: h2c" answered in HTTP/1, as a server is free to do.
func declineH2C(header http.Header) {
	for _, offer := range header["Upgrade"] {
		if strings.Contains(strings.ToLower(offer), "h2c") {
			delete(header, "Upgrade")
			delete(header, "Http2-Settings")
		}
	}
}
