package app

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/services/internal/jobstore"
)

// adoptTypes returns the mistakes in the program's job types. Unless someone has
// chosen the worker's queues, it adds those of the types, which weigh as "default" does.
func (a *App) adoptTypes() error {
	queues := config.Defaults().WorkerQueues
	chosen := strings.TrimSpace(os.Getenv("WORKER_QUEUES")) != "" || !maps.Equal(a.Config.WorkerQueues, queues)
	if !chosen {
		for _, name := range (*jobstore.Store)(a.Jobs).DefaultQueues() {
			if queues[name] == 0 {
				queues[name] = queues["default"]
			}
		}
		a.Config.WorkerQueues = queues
	}
	return errors.Join(a.handlers.Mistakes(), a.checkQueueLimits())
}

// checkQueueLimits waits for setup, as a job type may bring its queue.
func (a *App) checkQueueLimits() error {
	var mistakes []error
	for _, queue := range config.Queues(a.Config.WorkerQueueLimits).Names() {
		if a.Config.WorkerQueues[queue] == 0 {
			mistakes = append(mistakes, fmt.Errorf("WORKER_QUEUE_LIMITS: the queue %q is not in WORKER_QUEUES", queue))
		}
	}
	return errors.Join(mistakes...)
}
