package app

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/process"
)

// sidecarTrial is the time for a sidecar to find that its port is taken.
const sidecarTrial = time.Second

// trial is how long a process that is ready must last before it replaces another.
// A sidecar's readiness proves little, as the other's sidecar may have answered.
func (a *App) trial() time.Duration {
	if slices.ContainsFunc(slices.Concat(a.resources, a.services), isSidecar) {
		return sidecarTrial
	}
	return 0
}

func isSidecar(child supervisor.Child) bool {
	switch child.Service.(type) {
	case process.Service, *process.Service:
		return true
	default:
		return false
	}
}
