//go:build unix

package process

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// A guard is a shell that ends other processes when its input closes, which
// the kernel does however this process dies. Linux's parent-death signal alone
// would reach the child but not the child's children. The zero guard does nothing.
type guard struct {
	cmd   *exec.Cmd
	input io.Writer
}

// Each script reads the child's ID, waits for the end of its input and of any
// descriptor $1, sends the signal $0, and half a second later SIGKILL.
const (
	groupScript = `
		read group || exit
		read never
		[ "$1" ] && read never <&"$1"
		kill -"$0" -"$group" && sleep 0.5 && kill -9 -"$group"`

	// Descendants are listed before any is signalled, as an orphan cannot be traced.
	familyScript = `
		family() { for pid; do echo "$pid"; family $(pgrep -P "$pid"); done; }
		read child || exit
		read never
		all=$(family "$child")
		kill -"$0" $all
		sleep 0.5
		kill -9 $(family $all)`
)

// StartGuarded starts a command that stays in this program's process group, and
// so can use its terminal. Should this program die before it calls release,
// the command and its descendants get SIGTERM, and half a second later SIGKILL.
// Call release once the command has exited. Finding descendants takes pgrep.
func StartGuarded(cmd *exec.Cmd) (release func(), err error) {
	guard, err := startGuard(familyScript, syscall.SIGTERM, nil)
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		guard.dismiss()
		return nil, err
	}
	guard.watch(cmd.Process.Pid)
	return guard.dismiss, nil
}

func startGuard(script string, abort syscall.Signal, lifeline *os.File) (guard, error) {
	cmd := exec.Command("/bin/sh", "-c", script, strconv.Itoa(int(abort)))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if lifeline != nil {
		cmd.Args = append(cmd.Args, "3")
		cmd.ExtraFiles = []*os.File{lifeline}
	}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return guard{}, fmt.Errorf("start the orphan guard: %w", err)
	}
	return guard{cmd, input}, nil
}

func (g guard) watch(pid int) {
	if g.cmd != nil {
		_, _ = fmt.Fprintln(g.input, pid)
	}
}

func (g guard) dismiss() {
	if g.cmd != nil {
		_ = g.cmd.Process.Kill()
		_ = g.cmd.Wait()
	}
}
