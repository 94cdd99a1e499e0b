package httpserver

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

const syn, ack = 0x02, 0x10

func TestADistantClientsHandshakeIsAwaited(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	goAhead := make(chan struct{}, 100)
	newLink(t, 100*time.Millisecond, func(flags byte) bool {
		if flags == syn|ack {
			goAhead <- struct{}{}
		}
		return true
	})
	for _, addr := range []string{nearIP + ":8001", ":8002"} { // an IPv4 socket, and one for both families
		server := start(t, listen(t, addr))
		server.handshakeTime = patience
		var draining sync.WaitGroup
		draining.Go(func() {
			<-goAhead // the reply is 200 ms away
			server.StopAccepting(t.Context())
		})
		_, port, _ := net.SplitHostPort(addr)
		if err := roundTrip(dial(t, farIP+":"+port)); err != nil {
			t.Errorf("%s: %v", addr, err)
		}
		draining.Wait()
	}
}

func TestOnlyOurOwnHandshakesAreAwaitedAndNotForEver(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	newLink(t, 0, func(flags byte) bool { return flags&syn != 0 }) // no handshake completes
	socket := listen(t, nearIP+":8001")
	server := start(t, socket)
	wantUnderWay := func(socket net.Listener, want bool) {
		t.Helper()
		if got, err := handshakesUnderWay(socket); got != want || err != nil {
			t.Errorf("%s: handshakes under way: %v, %v", socket.Addr(), got, err)
		}
	}
	wantUnderWay(socket, false)
	dial(t, farIP+":8001")
	wantUnderWay(socket, true)
	wantUnderWay(listen(t, ":8002"), false)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server.StopAccepting(ctx)
	if ctx.Err() != nil {
		t.Error("the drain waited for a handshake that never completes")
	}
}

func TestWithNoHandshakeTheDrainDoesNotWait(t *testing.T) {
	t.Parallel()
	server := start(t, listen(t, "127.0.0.1:0"))
	server.handshakeTime = time.Hour
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server.StopAccepting(ctx)
	if ctx.Err() != nil {
		t.Error("it waited")
	}
}
