// Package httpserver looks after the connections of a net/http server. It cuts
// off clients that stall, and drains without dropping a request.
package httpserver

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	headerTimeout = 10 * time.Second
	stallTimeout  = 30 * time.Second
	maxHeader     = 64 << 10

	// A load balancer must be the one to close an idle connection, or a request
	// that it sends at that moment is lost. Google's waits 10 minutes, and
	// Cloudflare's 15.
	idleTimeout = 16 * time.Minute
)

// Options are what a Server needs besides its socket.
type Options struct {
	Handler http.Handler
	Log     *slog.Logger

	// Inherited says that the socket is shared with the next process, and is to
	// be left as it was found.
	Inherited bool

	// StallTimeout is how long a body or an answer may make no progress. Only
	// tests set it.
	StallTimeout time.Duration
}

// A Server serves HTTP/1 and unencrypted HTTP/2 on one socket.
type Server struct {
	http          *http.Server
	listener      *listener
	inherited     bool
	handshakeTime time.Duration

	draining   chan struct{}
	drainBegan time.Duration // an uptime
}

// New returns a server whose requests' contexts come from base.
func New(base context.Context, socket net.Listener, options Options) *Server {
	options.StallTimeout = cmp.Or(options.StallTimeout, stallTimeout)
	return &Server{
		listener:      newListener(socket, options.StallTimeout),
		inherited:     options.Inherited,
		handshakeTime: handshakeTime,
		draining:      make(chan struct{}),
		http: &http.Server{
			Handler:           byProtocol(options),
			Protocols:         protocols(),
			HTTP2:             http2Config(),
			ReadHeaderTimeout: headerTimeout,
			IdleTimeout:       idleTimeout,
			MaxHeaderBytes:    maxHeader,
			ConnState:         track,
			BaseContext:       func(net.Listener) context.Context { return base },
			ErrorLog:          slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn),
		},
	}
}

// Serve accepts connections until the socket fails or is closed. It always
// returns an error.
func (s *Server) Serve() error { return s.http.Serve(s.listener) }

// Connections is the number of open connections, hijacked ones too.
func (s *Server) Connections() int { return len(s.listener.all()) }

// Close closes the socket and every connection at once.
func (s *Server) Close() {
	_ = s.http.Close()
	for _, c := range s.listener.all() { // net/http has forgotten the hijacked ones
		_ = c.Close()
	}
}
