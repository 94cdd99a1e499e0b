package parent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
)

// Each parent has two files in a folder that only its user can enter: a socket,
// and a card by which it is told from the others.
const (
	cardSuffix   = ".json"
	socketSuffix = ".sock"
)

// A card describes a parent.
type card struct {
	PID      int      `json:"pid"`
	Program  string   `json:"program"`
	Dir      string   `json:"dir"`
	Services []string `json:"services"`
}

// The conversation on the socket is the byte reloadCommand, then an answer.
const reloadCommand = 'r'

type answer struct {
	Error string `json:"error,omitempty"`
}

// controlDir ignores TMPDIR, which a service and a shell seldom agree on.
func controlDir() (string, error) {
	dir := "/tmp/lastcall.parents-" + strconv.Itoa(os.Geteuid())
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	owner, _ := info.Sys().(*syscall.Stat_t)
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(owner.Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a folder that only this user can enter", dir)
	}
	return dir, nil
}

// Publish lets [Ask] find the parent, until stop is called. Call both outside Run.
func (p *Parent) Publish(services []string) (stop func(), err error) {
	dir, err := controlDir()
	if err != nil {
		return nil, err
	}
	base := filepath.Join(dir, rand.Text()) // containers may share the folder, and a pid
	listener, err := net.Listen("unix", base+socketSuffix)
	if err != nil {
		return nil, err
	}
	program, _ := exec.LookPath(p.Origin.Program)                               // the asker may have another PATH
	text, _ := json.Marshal(card{os.Getpid(), program, p.Origin.Dir, services}) // plain fields
	if err := os.WriteFile(base+cardSuffix, text, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	all.Go(func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err != nil {
				wait.For(ctx, 100*time.Millisecond) // it may be out of descriptors
				continue
			}
			all.Go(func() { p.answer(ctx, conn) })
		}
	})
	return func() {
		cancel()
		_ = os.Remove(base + cardSuffix)
		_ = listener.Close()
		all.Wait()
	}, nil
}

func (p *Parent) answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	command := make([]byte, 1)
	if _, err := conn.Read(command); err != nil || command[0] != reloadCommand {
		return
	}
	var a answer
	if err := p.Reload(ctx, ""); errors.Is(err, context.Canceled) {
		a.Error = errStopping.Error()
	} else if err != nil {
		a.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(a) // the asker may have left
}
