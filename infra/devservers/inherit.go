package devservers

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Inherit waits for the data folder of a runner that has died, and holds it as
// one that is stopping. It is for a process that drains on the servers left
// behind, so that no others are started on the same data meanwhile.
func Inherit(dir string) (release func(), err error) {
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	if sockets, own := socketsOf(dir); own {
		_ = os.WriteFile(filepath.Join(sockets, stoppingFile), nil, 0o600) // or the next runner does not wait
	}
	return func() { _ = lock.Unlock() }, nil
}
