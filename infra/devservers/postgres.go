package devservers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lib/pq"

	"github.com/lastcall/lastcall/supervisor/process"
)

func databaseURL(sockets string) string {
	return "postgres:///postgres?host=" + sockets + "/pg&port=5432&user=postgres&sslmode=disable"
}

func (s *Servers) runPostgres(ctx context.Context, ready func()) error {
	data := filepath.Join(s.dir, "postgres")
	version, err := os.ReadFile(filepath.Join(data, "PG_VERSION")) //nolint:gosec // our own folder
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	bin, err := findPostgres(strings.TrimSpace(string(version)))
	if err != nil {
		return err
	}
	if version == nil {
		if err := s.initdb(ctx, bin, data); err != nil {
			return err
		}
	}
	awaitPredecessor(ctx, data)

	cmd, paths, err := unprivileged(filepath.Join(bin, "postgres"), data, filepath.Join(s.sockets, "pg"))
	if err != nil {
		return err
	}
	defer closeAll(cmd.ExtraFiles)
	cmd.Args = append(cmd.Args, "-D", paths[0], "-k", paths[1], "-p", "5432", "-c", "listen_addresses=")
	if s.Throwaway {
		cmd.Args = append(cmd.Args, "-c", "fsync=off", "-c", "full_page_writes=off", "-c", "max_connections=500")
	}
	return process.Service{
		Command:    func() (*exec.Cmd, error) { return cmd, nil },
		StopSignal: syscall.SIGINT, AbortSignal: syscall.SIGQUIT, // SIGTERM would wait for idle clients
		Ready: func(ctx context.Context) error {
			connector, err := pq.NewConnector(databaseURL(s.sockets) + "&connect_timeout=2")
			if err != nil {
				return err
			}
			conn, err := connector.Connect(ctx)
			if err != nil {
				return err
			}
			return conn.Close()
		},
		Log: s.log, Level: slog.LevelDebug,
	}.Run(ctx, ready)
}

// initdb builds the cluster beside its place, so that an interrupted first run
// leaves no half of one.
func (s *Servers) initdb(ctx context.Context, bin, data string) error {
	s.log.Info("creating the development database", "dir", data)
	fresh := data + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	cmd, paths, err := unprivileged(filepath.Join(bin, "initdb"), fresh)
	if err != nil {
		return err
	}
	defer closeAll(cmd.ExtraFiles)
	cmd.Args = append(cmd.Args, "-D", paths[0], "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
	if s.Throwaway {
		cmd.Args = append(cmd.Args, "--no-sync")
	}
	err = process.Service{Command: func() (*exec.Cmd, error) { return cmd, nil }, Log: s.log, Level: slog.LevelDebug}.Run(ctx, func() {})
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("initdb: %w", err)
	}
	return os.Rename(fresh, data)
}

// awaitPredecessor gives the server of a killed runner a moment to go.
func awaitPredecessor(ctx context.Context, data string) {
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < 3*time.Second; time.Sleep(10 * time.Millisecond) {
		text, _ := os.ReadFile(filepath.Join(data, "postmaster.pid")) //nolint:gosec // usually there is none
		first, _, _ := strings.Cut(string(text), "\n")
		if pid, _ := strconv.Atoi(first); pid <= 0 || syscall.Kill(pid, 0) != nil {
			return
		}
	}
}

// findPostgres returns the folder of Postgres's programs, which Debian and
// Homebrew keep off PATH. Existing data needs the version that made it.
func findPostgres(version string) (string, error) {
	var found []string
	if onPath, err := exec.LookPath("postgres"); err == nil {
		target, _ := filepath.EvalSymlinks(onPath)
		found = append(found, target)
	}
	for _, dir := range []string{"/usr/lib/postgresql/*", "/opt/homebrew/opt/postgresql*", "/usr/local/opt/postgresql*", "/usr/pgsql-*"} {
		matches, _ := filepath.Glob(dir + "/bin/postgres")
		slices.Reverse(matches) // the newest first
		found = append(found, matches...)
	}
	if found == nil {
		return "", missing("postgres", "postgresql", "postgresql@17", "DATABASE_URL")
	}
	for _, program := range found {
		if out, _ := exec.Command(program, "-V").Output(); version == "" || strings.Contains(string(out), ") "+version+".") {
			return filepath.Dir(program), nil
		}
	}
	return "", fmt.Errorf("the development database was made by Postgres %s: install that version, or move DATA_DIR away to start afresh", version)
}

// unprivileged prepares a Postgres program, creates the folders it works in,
// and returns their paths as the program will see them. Postgres refuses to
// run as root, so root lends the folders to another user. On Linux they go as
// open files, which works below a folder that only root can enter.
func unprivileged(program string, dirs ...string) (*exec.Cmd, []string, error) {
	cmd := exec.Command(program)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "LC_ALL=C")
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, nil, err
		}
	}
	if os.Geteuid() != 0 {
		return cmd, dirs, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, nil, errors.New("postgres refuses to run as root, and there is no user postgres or nobody")
		}
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}} //nolint:gosec // they are IDs
	for i, dir := range dirs {
		file, err := os.Open(dir) //nolint:gosec // made above
		if err == nil {
			cmd.ExtraFiles = append(cmd.ExtraFiles, file)
			err = file.Chown(uid, gid)
		}
		if err != nil {
			closeAll(cmd.ExtraFiles)
			return nil, nil, err
		}
		if runtime.GOOS == "linux" {
			dirs[i] = "/proc/self/fd/" + strconv.Itoa(3+i)
		}
	}
	return cmd, dirs, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
