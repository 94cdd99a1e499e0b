package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Module returns the folder of a user's module, example.test/shop, which imports
// this checkout of lastcall and has no package yet.
func Module(t T) string {
	dir := Dir(t)
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(Root(), name))
		Must(t, err)
		WriteFile(t, dir, name, string(text))
	}
	const lastcall = "github.com/lastcall/lastcall"
	edit := exec.Command("go", "mod", "edit",
		"-module=example.test/shop", "-require="+lastcall+"@v0.0.0", "-replace="+lastcall+"="+Root())
	edit.Dir = dir
	Must(t, edit.Run())
	return dir
}

// GoEnv is the variables by which the go command finds its settings and caches.
func GoEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		isGos := func(prefix string) bool { return strings.HasPrefix(pair, prefix) }
		return !slices.ContainsFunc([]string{"GO", "CGO_", "HOME=", "XDG_"}, isGos)
	})
}
