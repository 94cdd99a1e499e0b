package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/supervisor"
)

func announce(name string) supervisor.Child {
	return supervisor.Child{Name: name, Service: supervisor.Func(func(ctx context.Context, ready func()) error {
		fmt.Println(name, "is up")
		ready()
		<-ctx.Done()
		fmt.Println(name, "is down")
		return nil
	})}
}

// The pool opens first and closes last, whatever stops the tree.
func Example() {
	mailer := supervisor.Func(func(context.Context, func()) error { return errors.New("no route to host") })
	tree := supervisor.Sequence(
		announce("pool"),
		announce("cache"),
		supervisor.Child{Name: "mailer", Service: mailer},
	)
	report := supervisor.Runner{}.Run(context.Background(), supervisor.Child{Name: "app", Service: tree})
	fmt.Println(report.Err, "- exit", report.ExitCode())
	// Output:
	// pool is up
	// cache is up
	// cache is down
	// pool is down
	// app/mailer: no route to host - exit 1
}

// A service stops taking work when ctx ends, and gives up when Work does.
func ExampleWork() {
	ctx, stop := context.WithCancel(context.Background())
	upload := supervisor.Func(func(ctx context.Context, ready func()) error {
		ready()
		stop() // stands in for a signal
		<-ctx.Done()
		select {
		case <-time.After(time.Hour):
			fmt.Println("uploaded")
		case <-supervisor.Work(ctx).Done():
			fmt.Println("saved the rest for later")
		}
		return nil
	})
	report := supervisor.Runner{}.Run(ctx, supervisor.Child{Name: "upload", Service: upload, StopTimeout: 10 * time.Millisecond})
	fmt.Println(report.Services[0].State, "- exit", report.ExitCode())
	// Output:
	// saved the rest for later
	// timed out - exit 0
}

func ExampleRestart() {
	feed := supervisor.Child{
		Name:    "feed",
		Service: supervisor.Func(func(context.Context, func()) error { return errors.New("connection reset") }),
		Restart: supervisor.Restart{Max: 2, MinBackoff: time.Millisecond},
	}
	fmt.Println(supervisor.Group(feed).Run(context.Background(), func() {}))
	// Output: feed: gave up after 2 restarts: connection reset
}
