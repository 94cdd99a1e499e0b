package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lastcall/lastcall/test/rig"
)

type rpcMessage = wrapperspb.StringValue

// An rpcInstance is a process of rpcapp, with a gRPC client for its listener.
type rpcInstance struct {
	instance
	client *grpc.ClientConn
}

var buildRPCApp sync.Once

func (s *site) startRPC(command string, env ...string) rpcInstance {
	s.Helper()
	program := filepath.Join(filepath.Dir(testApp), "rpcapp")
	buildRPCApp.Do(func() { rig.Build(s.T, "test/rpcapp", program, "-race", "-ldflags=-w") })
	port, rpcPort := rig.Port(), rig.Port()
	env = append([]string{"RPC_ADDR=" + rig.Addr(rpcPort), "ADMIN_ADDR=" + rig.Addr(port+1)}, env...)
	cmd := s.command(program, port, env...)
	cmd.Args = append(cmd.Args, command)
	return rpcInstance{instance{rig.Start(s.T, cmd).Await("INF ready"), port}, dialGRPC(s.T, rpcPort)}
}

// dialGRPC returns a client with no policy of retries.
func dialGRPC(t *testing.T, port int) *grpc.ClientConn {
	client, err := grpc.NewClient("passthrough:///"+rig.Addr(port),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	rig.Must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func openGRPC(ctx context.Context, client *grpc.ClientConn, method string) (grpc.ClientStream, error) {
	return client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Grpc/"+method)
}

func echoOnce(stream grpc.ClientStream, text string) error {
	var answer rpcMessage
	if err := errors.Join(stream.SendMsg(wrapperspb.String(text)), stream.RecvMsg(&answer)); err != nil {
		return err
	}
	if answer.GetValue() != text {
		return fmt.Errorf("the echo is %.20q", answer.GetValue())
	}
	return nil
}

// An echoer makes one call with these messages, and returns the trailer "pid".
type echoer func(ctx context.Context, texts ...string) (pid string, err error)

func grpcEchoer(client *grpc.ClientConn) echoer {
	return func(ctx context.Context, texts ...string) (string, error) {
		stream, err := openGRPC(ctx, client, "Echo")
		if err != nil {
			return "", err
		}
		for _, text := range texts {
			if err := echoOnce(stream, text); err != nil {
				return "", err
			}
		}
		_ = stream.CloseSend() // it never fails
		if err := stream.RecvMsg(new(rpcMessage)); !errors.Is(err, io.EOF) {
			return "", fmt.Errorf("at the end: %w", err)
		}
		return strings.Join(stream.Trailer().Get("pid"), ""), nil
	}
}

// connectEchoer cannot send a call again, as its body is a pipe.
func connectEchoer(t *testing.T, port int, options ...connect.ClientOption) echoer {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	url := "http://" + rig.Addr(port) + "/test.Connect/Echo"
	client := connect.NewClient[rpcMessage, rpcMessage](&http.Client{Transport: transport}, url, options...)
	return func(ctx context.Context, texts ...string) (string, error) {
		stream := client.CallBidiStream(ctx)
		defer stream.CloseResponse() //nolint:errcheck // the call is over
		for _, text := range texts {
			sendErr := stream.Send(wrapperspb.String(text))
			if answer, err := stream.Receive(); answer.GetValue() != text {
				return "", errors.Join(errors.New("no echo"), sendErr, err)
			}
		}
		closeErr := stream.CloseRequest()
		if _, err := stream.Receive(); !errors.Is(err, io.EOF) {
			return "", errors.Join(errors.New("no end"), closeErr, err)
		}
		return stream.ResponseTrailer().Get("Pid"), nil
	}
}

func (i rpcInstance) echoers(t *testing.T) map[string]echoer {
	return map[string]echoer{
		"gRPC on the listener": grpcEchoer(i.client),
		"gRPC on the API":      grpcEchoer(dialGRPC(t, i.port)),
		"Connect":              connectEchoer(t, i.port),
		"Connect's gRPC":       connectEchoer(t, i.port, connect.WithGRPC()),
	}
}

func TestGRPCAndConnect(t *testing.T) {
	i := newSite(t).startRPC("run")
	large := strings.Repeat("x", 2<<20) // twice API_MAX_BODY_BYTES
	for name, echo := range i.echoers(t) {
		pid, err := echo(t.Context(), "one", large, "three")
		equal(t, name, fmt.Sprint(pid, " ", err), fmt.Sprint(i.Process.Process.Pid, " <nil>"))
	}

	health := grpc_health_v1.NewHealthClient(i.client)
	_, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	rig.Must(t, err)
	_, err = health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "other"})
	equal(t, "an error's code", status.Code(err), codes.NotFound)
	err = i.client.Invoke(t.Context(), "/made.Up/Name", new(rpcMessage), new(rpcMessage))
	equal(t, "an unknown method", status.Code(err), codes.Unimplemented)

	// A call is logged and counted after its client has the answer.
	i.Await("path=/made.Up/Name").AwaitCount("path=/grpc.health.v1.Health/Check", 2)
	has(t, i.Log(), "listener=rpc method=POST path=/grpc.health.v1.Health/Check", "grpc_status=5", "!WRN", "!ERR")
	var metrics string
	rig.Until(t, "the method is in the metrics", func() bool {
		metrics = do(i.port+1, "GET /metrics", "")
		return strings.Contains(metrics, `route="rpc:/grpc.health.v1.Health/Check"`)
	})
	has(t, metrics, "!made.Up")
}

func TestAnH2CWrapperIsHarmless(t *testing.T) {
	i := newSite(t).startRPC("run")
	answer := do(i.port, "GET /livez", "", "Connection", "Upgrade, HTTP2-Settings", "Upgrade", "h2c", "HTTP2-Settings", "")
	has(t, answer, "200 OK", "alive")
	code, _ := i.Term()
	equal(t, "exit code", code, 0)
	has(t, i.Log(), "!panic")
}

func TestStreamsFinishInADrainOrAreCutAtItsTimeout(t *testing.T) {
	i := newSite(t).startRPC("run", "API_SHUTDOWN_TIMEOUT=8s")
	open := func(method string) grpc.ClientStream {
		stream, err := openGRPC(t.Context(), i.client, method)
		rig.Must(t, err)
		return stream
	}
	next := func(stream grpc.ClientStream) string {
		var m rpcMessage
		if err := stream.RecvMsg(&m); err != nil {
			return err.Error()
		}
		return m.GetValue()
	}
	watch, polite, stubborn := open("Watch"), open("Echo"), open("Echo")
	rig.Must(t, errors.Join(echoOnce(polite, "before"), echoOnce(stubborn, "before")))
	equal(t, "the watcher", next(watch), "hello")

	i.Signal(syscall.SIGTERM)
	equal(t, "the watcher", next(watch), "goodbye")
	equal(t, "the watcher's end", next(watch), "EOF")
	i.client.WaitForStateChange(t.Context(), connectivity.Ready) // GOAWAY may come after the goodbye
	_, err := grpcEchoer(i.client)(t.Context(), "late")
	equal(t, "a new call, with nowhere else to go", status.Code(err), codes.Unavailable)
	rig.Must(t, errors.Join(echoOnce(polite, "during"), polite.CloseSend()))
	equal(t, "the polite one's end", next(polite), "EOF")

	has(t, next(stubborn), "Unavailable")
	equal(t, "exit code", i.Exit(), 0)
	has(t, i.Log(), `cut="POST /test.Grpc/Echo"`, "shutdown complete", "rpc=", "2 finished, 1 cut")
}

func TestNoCallFailsUnderReloads(t *testing.T) {
	const reloads = 8
	i := newSite(t).startRPC("supervise", "SERVICES=api,rpc", "SHUTDOWN_DELAY=5s")
	large := strings.Repeat("x", 300<<10) // more than gRPC keeps, to send again

	var stop atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop.Store(true)
	var lastPids []*atomic.Value // that each client has reached
	for name, echo := range i.echoers(t) {
		for _, text := range []string{"small", large} {
			lastPid := new(atomic.Value)
			lastPids = append(lastPids, lastPid)
			clients.Go(func() {
				for !stop.Load() {
					pid, err := echo(t.Context(), text, "more")
					if err != nil {
						t.Errorf("%s: %v", name, err)
						stop.Store(true)
					}
					lastPid.Store(pid)
					time.Sleep(time.Millisecond)
				}
			})
		}
	}
	awaitAllMovedFrom := func(old any) (pid any) {
		rig.Until(t, "every client has reached the new process", func() bool {
			pid = lastPids[0].Load()
			moved := pid != old
			for _, other := range lastPids {
				moved = moved && other.Load() == pid
			}
			return moved || t.Failed()
		})
		return pid
	}

	pid := awaitAllMovedFrom(nil)
	for n := 1; n <= reloads && !t.Failed(); n++ {
		i.Signal(syscall.SIGUSR2)
		i.AwaitCount("reload complete", n)
		pid = awaitAllMovedFrom(pid)
	}
	has(t, i.Log(), "!timed out", "!delay=5s")
}
