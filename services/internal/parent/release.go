package parent

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/lastcall/lastcall/infra/config"
)

// An Origin is how a process was started, with no symlink resolved.
type Origin struct {
	Program string // an absolute path, or a name in PATH
	Dir     string
}

// OwnOrigin returns this process's.
func OwnOrigin() (Origin, error) {
	dir, err := os.Getwd() // it goes by PWD, which a shell sets
	if err != nil {
		return Origin{}, err
	}
	program := os.Args[0]
	if _, err := exec.LookPath(program); err != nil { // a launcher may make the name up
		program, err = os.Executable()
		if err != nil {
			return Origin{}, err
		}
	}
	if filepath.Base(program) == program {
		return Origin{Program: program, Dir: dir}, nil
	}
	if !filepath.IsAbs(program) {
		program = absolute(dir, program)
	}
	program = filepath.Clean(program)

	// systemd sets no PWD, but the program's path may lead through the same link.
	if resolved(dir) == dir {
		for above := filepath.Dir(program); above != "/"; above = filepath.Dir(above) {
			if resolved(above) == dir {
				return Origin{Program: program, Dir: above}, nil
			}
		}
	}
	return Origin{Program: program, Dir: dir}, nil
}

// absolute keeps the links in dir, unless a ".." in path leads out of one.
func absolute(dir, path string) string {
	joined, physical := filepath.Join(dir, path), filepath.Join(resolved(dir), path)
	if resolved(joined) == resolved(physical) {
		return joined
	}
	return physical
}

// resolved is path with no symlink in it, or else as it is.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// binary is where the program is now.
func (o Origin) binary() (string, error) {
	path, err := exec.LookPath(o.Program)
	return resolved(path), err
}

// A release is what an origin led to at one time. It can be started again after
// a deployment has put something else there.
type release struct {
	origin    Origin
	path, dir string
	binary    *os.File
	dotenv    string // a variable that stands in for .env as it was
}

func openRelease(origin Origin) (*release, error) {
	r := &release{origin: origin, dir: resolved(origin.Dir)}
	var err error
	if r.path, err = origin.binary(); err != nil {
		return nil, err
	}
	if r.dotenv, err = config.PinDotenv(r.dir); err != nil {
		return nil, err
	}
	if r.binary, err = os.Open(r.path); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *release) close() {
	if r != nil {
		_ = r.binary.Close()
	}
}

// command runs the release, with the files that a child expects.
func (r *release) command(env []string, wire, lifeline *os.File) *exec.Cmd {
	cmd := &exec.Cmd{Path: r.path, Args: []string{os.Args[0], "run"}, Dir: r.dir}
	cmd.ExtraFiles = []*os.File{wire, lifeline}
	if _, err := os.Stat(r.dir); err != nil { // old releases get deleted
		cmd.Dir = resolved(r.origin.Dir)
	}
	cmd.Env = slices.Concat(env, []string{r.dotenv, "PWD=" + cmd.Dir})

	opened, _ := r.binary.Stat()
	there, _ := os.Stat(r.path)
	if !os.SameFile(opened, there) && runtime.GOOS == "linux" {
		cmd.Path = "/proc/self/fd/" + strconv.Itoa(binaryFD)
		cmd.ExtraFiles = append(cmd.ExtraFiles, r.binary)
	}
	return cmd
}
