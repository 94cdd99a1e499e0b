//go:build unix

package process

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// A guard is a shell that kills a process group when its input closes, which
// the kernel does however this process dies. Linux's parent-death signal alone
// would reach the child but not the child's children.
type guard struct {
	cmd   *exec.Cmd
	input io.Writer
}

const guardScript = `read group || exit; read never; kill -"$0" -"$group" && sleep 0.5 && kill -9 -"$group"`

func startGuard(abort syscall.Signal) (guard, error) {
	cmd := exec.Command("/bin/sh", "-c", guardScript, strconv.Itoa(int(abort)))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return guard{}, err
	}
	return guard{cmd, input}, cmd.Start()
}

func (g guard) watch(group int) { _, _ = fmt.Fprintln(g.input, group) }

func (g guard) dismiss() {
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}
