package app

import (
	"errors"

	"github.com/lastcall/lastcall/infra/devservers"
)

// awaitServers takes the data folder, once a runner that is stopping has left it.
// A signal ends the wait, and the command with it.
func (c *command) awaitServers() (*devservers.Servers, error) {
	servers, err := devservers.Await(&c.cfg, c.log, c.signals)
	if errors.Is(err, devservers.ErrInterrupted) {
		return nil, ExitCode(0)
	}
	return servers, err
}
