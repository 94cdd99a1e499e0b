package test

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/lastcall/lastcall/test/rig"
)

// PgBouncer 1.18 dies if a client hangs up on a request to cancel that is under way.
func TestClosingThePoolLetsARequestToCancelArrive(t *testing.T) {
	s := newSite(t)
	port, requests := holdCancelRequests(t, s.usePostgres().Port)
	pool := openPostgres(t, rig.DatabaseURL(port))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _, _ = pool.DB.ExecContext(ctx, "SELECT pg_sleep(600)") }()
	rig.Until(t, "the query runs", func() bool { return s.count("pg_stat_activity WHERE wait_event = 'PgSleep'") == 1 })
	cancel()
	request := <-requests
	defer request.Close()

	began := time.Now()
	go pool.Close()
	_, _ = io.Copy(io.Discard, request)
	if took := time.Since(began); took < 300*time.Millisecond {
		t.Errorf("the pool hung up after %v", took)
	}
	within(t, "hanging up", time.Since(began), time.Second)
}

// holdCancelRequests stands before a Postgres, and passes on all but those.
func holdCancelRequests(t *testing.T, to int) (port int, requests <-chan net.Conn) {
	const cancelRequest = 80877102
	port = rig.Port()
	socket, err := net.Listen("tcp", rig.Addr(port))
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	held := make(chan net.Conn, 1)
	serve := func(client net.Conn) {
		sent := bufio.NewReader(client)
		head, err := sent.Peek(8)
		if err == nil && binary.BigEndian.Uint32(head[4:]) == cancelRequest {
			held <- client
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", rig.Addr(to))
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, sent)
	}
	go func() {
		for {
			client, err := socket.Accept()
			if err != nil {
				return
			}
			go serve(client)
		}
	}()
	return port, held
}
