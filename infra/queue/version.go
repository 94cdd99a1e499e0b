package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/lastcall/lastcall/infra/wait"
)

// asynqVersion is the one whose scripts this package knows.
const asynqVersion = "v0.26.0"

var errOtherAsynq = fmt.Errorf(
	"this program is built with an asynq whose Redis scripts lastcall does not know, so it could lose or repeat tasks: "+
		"run `go mod edit -replace github.com/hibiken/asynq=github.com/hibiken/asynq@%s && go mod tidy`", asynqVersion)

// CheckAsynq returns an error unless the asynq in this program uses the scripts
// that this package stands in for. It finds out by a rehearsal in memory, as a
// version number would not tell of a fork, nor clear a release that is the same.
var CheckAsynq = sync.OnceValue(rehearse)

// rehearse has asynq take tasks through every move that it has a script for.
func rehearse() error {
	stage := newStage()
	defer stage.Close()
	client := asynq.NewClientFromRedisClient(stage)
	unique, kept, later := asynq.Unique(time.Hour), asynq.Retention(time.Hour), asynq.ProcessIn(time.Hour)
	for _, task := range []*asynq.Task{
		asynq.NewTask("succeed", nil),
		asynq.NewTask("succeed", nil, unique),
		asynq.NewTask("succeed", nil, kept, later),
		asynq.NewTask("succeed", nil, kept, later, unique),
		asynq.NewTask("fail", nil),
		asynq.NewTask("fail", nil, asynq.MaxRetry(0)),
		asynq.NewTask("hang", nil),
	} {
		if _, err := client.Enqueue(task); err != nil {
			return errOtherAsynq
		}
	}

	server := asynq.NewServerFromRedisClient(stage, asynq.Config{
		Concurrency:              maxRehearsed,
		TaskCheckInterval:        time.Microsecond,
		DelayedTaskCheckInterval: time.Microsecond,
		ShutdownTimeout:          time.Microsecond,
		LogLevel:                 asynq.FatalLevel,
	})
	hanging := make(chan struct{})
	err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		switch task.Type() {
		case "fail":
			return errors.New("as rehearsed")
		case "hang":
			close(hanging)
			<-ctx.Done()
		}
		return nil
	}))
	if err != nil {
		return err
	}
	if stage.await(shaRequeue) {
		<-hanging
	}
	server.Shutdown() // it requeues the task that hangs
	if !stage.await() {
		return errOtherAsynq
	}
	return nil
}

const maxRehearsed = 10

// A stage is a Redis client that reaches no server, and notes which scripts are run.
type stage struct {
	*redis.Client
	ran chan struct{}

	mu       sync.Mutex
	unseen   map[string]bool
	strange  bool // an unknown script would have moved a task
	messages []string
}

func newStage() *stage {
	s := &stage{ran: make(chan struct{}, 1), unseen: map[string]bool{}}
	for _, sha := range knownScripts {
		s.unseen[sha] = true
	}
	s.Client = redis.NewClient(&redis.Options{
		Protocol:      2,
		MaxRetries:    -1,
		DialerRetries: 1,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			return ours, theirs.Close()
		},
	})
	return s
}

func (*stage) SAdd(context.Context, string, ...any) *redis.IntCmd { return redis.NewIntResult(0, nil) }

func (s *stage) EvalSha(_ context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer wait.Wake(s.ran)
	delete(s.unseen, sha)
	var d draft
	switch {
	case d.read(sha, keys, args):
		s.messages = append(s.messages, string(d.msg))
		return reply(int64(1))
	case sha == shaDequeue && len(s.messages) > 0:
		next := s.messages[0]
		s.messages = s.messages[1:]
		return reply(next)
	case sha == shaDequeue:
		return redis.NewCmdResult(nil, redis.Nil)
	case slices.Contains(knownScripts, sha):
		return reply(int64(0))
	}
	s.strange = s.strange || slices.ContainsFunc(keys, holdsWork)
	return redis.NewCmdResult(nil, errOtherAsynq)
}

func holdsWork(key string) bool {
	_, kind, _ := strings.Cut(key, "}:")
	return slices.Contains([]string{"pending", "active", "scheduled", "lease"}, kind)
}

// await reports whether all the known scripts have run, but for those named, and
// no strange one.
func (s *stage) await(except ...string) bool {
	for giveUp := time.After(30 * time.Second); ; {
		s.mu.Lock()
		strange := s.strange
		unseen := slices.Collect(maps.Keys(s.unseen))
		s.mu.Unlock()
		if strange || slices.Equal(unseen, except) {
			return !strange
		}
		select {
		case <-s.ran:
		case <-giveUp:
			return false
		}
	}
}
