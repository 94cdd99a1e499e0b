// Rpcapp serves gRPC and Connect, on the API and on a listener at RPC_ADDR.
package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"

	"connectrpc.com/connect"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // programs still have it
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/app"
)

type message = wrapperspb.StringValue

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Grpc", Streams: []grpc.StreamDesc{
		{StreamName: "Echo", Handler: echo, ClientStreams: true, ServerStreams: true},
		{StreamName: "Watch", Handler: watch, ServerStreams: true},
	}}, nil)
	a.Serve("rpc", os.Getenv("RPC_ADDR"), server)

	a.Router.PathPrefix("/test.Grpc/").Handler(server)
	a.Router.Handle("/test.Connect/Echo", api.RPC(connect.NewBidiStreamHandler("/test.Connect/Echo", connectEcho)))
	a.Use(func(next http.Handler) http.Handler {
		return h2c.NewHandler(next, &http2.Server{}) //nolint:staticcheck // as above
	})
	return nil
}

// echo sends each message back, and the process's id in a trailer.
func echo(_ any, stream grpc.ServerStream) error {
	stream.SetTrailer(metadata.Pairs("pid", strconv.Itoa(os.Getpid())))
	for {
		var m message
		if err := stream.RecvMsg(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&m); err != nil {
			return err
		}
	}
}

// watch says hello, and goodbye when the drain begins.
func watch(_ any, stream grpc.ServerStream) error {
	if err := stream.SendMsg(wrapperspb.String("hello")); err != nil {
		return err
	}
	<-api.Draining(stream.Context())
	return stream.SendMsg(wrapperspb.String("goodbye"))
}

func connectEcho(_ context.Context, stream *connect.BidiStream[message, message]) error {
	stream.ResponseTrailer().Set("Pid", strconv.Itoa(os.Getpid()))
	for {
		m, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.Send(m); err != nil {
			return err
		}
	}
}
