package parent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A found parent is one that is running.
type found struct {
	card
	socket string
}

// Ask has the parent of the program at own reload, and waits for the result.
// services is the asker's SERVICES, which can tell two parents apart.
func Ask(ctx context.Context, own Origin, services []string) error {
	running, err := findParents()
	if err != nil {
		return err
	}
	target, err := choose(running, own, services)
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", target.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	var a answer
	if _, err = conn.Write([]byte{reloadCommand}); err == nil {
		err = json.NewDecoder(conn).Decode(&a)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted; the reload may still go ahead")
	case err != nil:
		return fmt.Errorf("reload failed: the parent, pid %d, has ended", target.PID)
	case a.Error != "":
		return fmt.Errorf("reload failed: %s", a.Error)
	}
	return nil
}

// findParents also clears away the files of those that were killed.
func findParents() (running []found, err error) {
	dir, err := controlDir()
	if err != nil {
		return nil, err
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*"+cardSuffix)) // the pattern is valid
	for _, path := range paths {
		f := found{socket: strings.TrimSuffix(path, cardSuffix) + socketSuffix}
		conn, err := net.Dial("unix", f.socket)
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
			_ = os.Remove(path)
			_ = os.Remove(f.socket)
			continue
		}
		if err == nil {
			_ = conn.Close()
		}
		text, err := os.ReadFile(path) //nolint:gosec // in this user's own folder
		if err == nil && json.Unmarshal(text, &f.card) == nil {
			running = append(running, f)
		}
	}
	return running, nil
}

// choose picks the asker's parent, and never guesses between two.
func choose(running []found, own Origin, services []string) (found, error) {
	ownBinary, _ := own.binary()    // an empty one matches nothing below
	mainPID := os.Getenv("MAINPID") // systemd sets it for ExecReload
	isMain := func(f found) bool { return strconv.Itoa(f.PID) == mainPID }
	samePath := func(f found) bool { return f.Program == own.Program }
	sameDir := func(f found) bool { return resolved(f.Dir) == resolved(own.Dir) }
	sameServices := func(f found) bool { return len(services) > 0 && slices.Equal(f.Services, services) }
	sameProgram := func(f found) bool {
		binary, err := Origin{Program: f.Program}.binary()
		sameName := filepath.Base(f.Program) == filepath.Base(own.Program)
		return isMain(f) || samePath(f) || err == nil && binary == ownBinary || sameName && sameDir(f)
	}

	matches := filter(running, sameProgram)
	for _, closer := range []func(found) bool{isMain, sameServices, sameDir, samePath} {
		if fewer := filter(matches, closer); len(fewer) > 0 {
			matches = fewer
		}
	}
	switch len(matches) {
	case 0:
		return found{}, fmt.Errorf("nothing to reload: this user is not running `%s supervise`", own.Program)
	case 1:
		return matches[0], nil
	}
	text := "more than one parent runs this program; choose one by its folder, its SERVICES, or its pid in MAINPID:"
	for _, f := range matches {
		text += fmt.Sprintf("\n  pid %d in %s, SERVICES=%s", f.PID, f.Dir, strings.Join(f.Services, ","))
	}
	return found{}, errors.New(text)
}

func filter(all []found, keep func(found) bool) []found {
	return slices.DeleteFunc(slices.Clone(all), func(f found) bool { return !keep(f) })
}
