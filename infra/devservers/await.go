package devservers

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/config"
	"github.com/lastcall/lastcall/supervisor"
)

// ErrInterrupted means that a signal ended the wait for the data folder.
var ErrInterrupted = errors.New("interrupted")

const (
	// stoppingFile is in the sockets' folder of a runner that is on its way out.
	// Each runner has a new such folder, so the file is never an earlier one's.
	stoppingFile = "stopping"

	// noticeTime is how long a runner has to show that it has had a signal.
	noticeTime = time.Second
)

// Await is [Open] for a runner that stops on a signal. It waits for the data
// folder while the runner that has it is stopping, or until one of signals comes.
// A runner that is staying gives [ErrInUse] after a second.
func Await(cfg *config.Config, log *slog.Logger, signals <-chan os.Signal) (*Servers, error) {
	giveUp := time.Now().Add(noticeTime)
	logged := false
	for {
		s, err := Open(cfg, log)
		if err == nil {
			s.announceOnSignal()
			return s, nil
		}
		if !errors.Is(err, ErrInUse) {
			return nil, err
		}

		if isStopping(cfg.DataDir) {
			giveUp = time.Now().Add(noticeTime)
			if !logged {
				log.Info("waiting for the runner that is stopping", "dir", cfg.DataDir)
				logged = true
			}
		} else if time.Now().After(giveUp) {
			return nil, err
		}

		select {
		case sig := <-signals:
			log.Info("shutdown signal received", "signal", sig.String())
			return nil, ErrInterrupted
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func isStopping(dir string) bool {
	sockets, own := socketsOf(dir)
	_, err := os.Stat(filepath.Join(sockets, stoppingFile))
	return own && err == nil
}

// announceOnSignal listens for itself, as the servers are the last to hear of a drain.
func (s *Servers) announceOnSignal() {
	if s.lock == nil {
		return
	}
	signals, release := supervisor.CatchSignals()
	closing, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer release()
		select {
		case <-signals:
			_ = os.WriteFile(filepath.Join(s.sockets, stoppingFile), nil, 0o600) // or the next runner does not wait
		case <-closing:
		}
	}()
	s.stopAnnouncing = sync.OnceFunc(func() {
		close(closing)
		<-done
	})
}
