package httpserver

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// http.Server.Shutdown drops a request that is on its way to an idle
// connection, or in the accept backlog. So the drain is done here instead: let
// no new connection form, accept those that have, and close only what stays
// silent. Meanwhile the handler is to answer HTTP/1 with "Connection: close".
const (
	handshakeTime = time.Second // at most, for the handshakes under way to reach the backlog
	silenceTime   = time.Second // for a request to begin on an open connection
)

// StopAccepting begins the drain. It closes the socket once its backlog is empty
// for good, as closing resets what is in it. An inherited socket keeps its
// backlog for the next process, and a filter would deafen that one.
func (s *Server) StopAccepting(ctx context.Context) {
	s.drainBegan = uptime()
	socket := s.listener.Listener
	defer socket.Close()
	if s.inherited {
		_ = socket.Close()
		s.announceDrain()
		return
	}
	filtered := ignoreNewConnections(socket)
	s.announceDrain()
	if filtered {
		s.awaitHandshakes(ctx)
	}
	for readable(socket) && wait.For(ctx, time.Millisecond) {
		s.sweep(silenceTime) // Serve may be out of descriptors
	}
}

// announceDrain comes once no client that it sends away can connect here again.
func (s *Server) announceDrain() {
	s.listener.draining.Store(true)
	close(s.draining)
}

// Draining closes when the drain begins.
func (s *Server) Draining() <-chan struct{} { return s.draining }

// awaitHandshakes waits for the clients that were told to go ahead, and so may
// have written a request, but whose reply has not come yet.
func (s *Server) awaitHandshakes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.handshakeTime)
	defer cancel()
	// The first pause is for a SYN that has passed the filter but is not listed yet.
	for rest := time.Millisecond; wait.For(ctx, rest); rest = min(2*rest, 16*time.Millisecond) {
		underWay, err := handshakesUnderWay(s.listener.Listener)
		if err == nil && !underWay { // where the kernel will not tell, there may be some
			return
		}
		s.sweep(silenceTime)
	}
}

// Drain reports whether every connection was closed before ctx ended. Call it
// after [Server.StopAccepting], once [Server.Serve] has returned.
func (s *Server) Drain(ctx context.Context) bool {
	for open := s.sweep(silenceTime); open > 0; open = s.sweep(silenceTime) {
		if !wait.For(ctx, 2*time.Millisecond+time.Duration(open)*2*time.Microsecond) {
			return s.sweep(0) == 0
		}
	}
	return true
}

// sweep closes the connections that have been silent for so much of the drain,
// and returns how many are left.
func (s *Server) sweep(silence time.Duration) (left int) {
	due := uptime()-s.drainBegan >= silence
	for _, c := range s.listener.all() {
		if due && c.closeIfSilent(silence) {
			continue
		}
		left++
		c.drain()
	}
	return left
}
