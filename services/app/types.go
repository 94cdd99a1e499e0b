package app

import (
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
	return a.handlers.Mistakes()
}
