package worker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/worker"
)

func ignore[P any](context.Context, P) error { return nil }

func TestAPayloadIsCheckedWhenItIsEnqueued(t *testing.T) {
	t.Parallel()
	type mail struct {
		ID   int    `json:"id"`
		To   string `json:"to"`
		Note string `json:"note,omitempty"`
	}
	type invoice struct {
		ID    int `json:"id"`
		Total int `json:"total"`
	}
	type options struct {
		Full bool `json:"full,omitempty"`
	}
	var client *queue.Client
	apptest.Start(t, func(a *app.App) error {
		client = a.Queue
		worker.Handle(a.Tasks, "mail", ignore[mail])
		worker.Handle(a.Tasks, "sweep", ignore[*options])
		worker.Handle(a.Tasks, "tick", ignore[struct{}])
		a.Tasks.HandleFunc("raw", ignore[*asynq.Task])
		return nil
	})
	for _, c := range []struct {
		taskType string
		payload  any
		want     string
	}{
		{"mail", mail{}, ""},
		{"mail", &mail{}, ""},
		{"mail", nil, ""},
		{"mail", map[string]int{"id": 1}, ""},
		{"mail", []byte(`{"ID":1,"to":"ada","more":true}`), ""},
		{"tick", invoice{}, ""},
		{"raw", []byte("\xff"), ""},
		{"of another program", invoice{}, ""},
		{"mail", invoice{ID: 1}, `enqueue mail: the payload does not fit its handler: unknown field "total", and no field "to"`},
		{"mail", map[string]string{"id": "1"}, `field "id" cannot be a JSON string`},
		{"mail", 7, "cannot be a JSON number"},
		{"mail", []byte("{"), "not valid JSON"},
		{"sweep", invoice{}, "no field that it knows"},
	} {
		task, err := queue.NewTask(c.taskType, c.payload)
		if err != nil {
			t.Fatal(err)
		}
		_, byValue := client.Enqueue(t.Context(), c.taskType, c.payload)
		_, asTask := client.EnqueueContext(t.Context(), task)
		amongMany := client.EnqueueMany(t.Context(), []*asynq.Task{task})[0].Err
		for _, err := range []error{byValue, asTask, amongMany} {
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
}

func TestMiddlewareMayUnpackAPayload(t *testing.T) {
	t.Parallel()
	var client *queue.Client
	got := make(chan int, 1)
	apptest.Start(t, func(a *app.App) error {
		client = a.Queue
		a.Tasks.Use(func(next asynq.Handler) asynq.Handler {
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				return next.ProcessTask(ctx, asynq.NewTask(task.Type(), task.Payload()[1:]))
			})
		})
		worker.Handle(a.Tasks, "packed", func(_ context.Context, n int) error {
			got <- n
			return nil
		})
		return nil
	})
	if _, err := client.Enqueue(t.Context(), "packed", []byte("\x007")); err != nil {
		t.Fatal(err)
	}
	if n := <-got; n != 7 {
		t.Error(n)
	}
}
