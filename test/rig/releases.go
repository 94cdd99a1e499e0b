package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Releases is a folder as deployment tools keep one: a folder for each release,
// and a symlink to the current one.
type Releases struct {
	Current string // the symlink
	Program string // the path of the program through it

	t     T
	count int
}

// NewReleases returns a folder with no release yet.
func NewReleases(t T) *Releases {
	current := filepath.Join(Dir(t), "current")
	return &Releases{Current: current, Program: filepath.Join(current, "myapp"), t: t}
}

// Deploy makes a release of a program and a .env, and returns its folder.
func (r *Releases) Deploy(program, dotenv string) string {
	r.t.Helper()
	r.count++
	dir := filepath.Join(filepath.Dir(r.Current), fmt.Sprint("release-", r.count))
	Must(r.t, os.Mkdir(dir, 0o755))
	Must(r.t, os.Link(program, filepath.Join(dir, "myapp")))
	WriteFile(r.t, dir, ".env", dotenv)
	Must(r.t, os.Symlink(dir, r.Current+".new"))
	Must(r.t, os.Rename(r.Current+".new", r.Current))
	return dir
}

// Command runs the program through the symlink, in that folder, as systemd would.
func (r *Releases) Command(env []string, args ...string) *exec.Cmd {
	cmd := Command(env, r.Program, args...)
	cmd.Dir = r.Current
	return cmd
}

// Script writes a shell script that can stand in for a program.
func Script(t T, text string) string {
	path := WriteFile(t, Dir(t), "script", "#!/bin/sh\n"+text+"\n")
	Must(t, os.Chmod(path, 0o755))
	return path
}
