package rebuild

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A listing is what the go command says of a program.
type listing struct {
	env      goEnv
	packages []goPackage // the main one last
	modules  []goModule  // the main module, or those of the workspace
}

type goEnv struct{ GOWORK, GOMODCACHE string }

type goPackage struct {
	ImportPath    string
	Dir           string // empty if it was not found
	Standard      bool
	Module        *goModule
	EmbedPatterns []string
	Error         *struct{ Err string }
}

type goModule struct{ Path, Dir, GoMod string }

// list also works on code that does not compile, but not with a broken go.mod.
func (p program) list(ctx context.Context) (listing, error) {
	const fields = "-json=ImportPath,Dir,Standard,Module,EmbedPatterns,Error"
	env, err := ask[goEnv](ctx, p, "env", "-json", "GOWORK", "GOMODCACHE")
	if err != nil {
		return listing{}, err
	}
	listDeps := slices.Concat([]string{"list", "-e", "-deps", fields}, p.flags, []string{p.path})
	packages, err := ask[goPackage](ctx, p, listDeps...)
	if err != nil {
		return listing{}, err
	}
	modules, err := ask[goModule](ctx, p, "list", "-m", "-json")
	if err != nil {
		return listing{}, err
	}
	return listing{env: env[0], packages: packages, modules: modules}, nil
}

// ask runs a go command that prints one JSON value or more.
func ask[T any](ctx context.Context, p program, args ...string) ([]T, error) {
	output, err := p.run(ctx, args...)
	if err != nil {
		return nil, err
	}
	var values []T
	for decoder := json.NewDecoder(bytes.NewReader(output)); len(values) == 0 || decoder.More(); {
		var value T
		if err := decoder.Decode(&value); err != nil {
			return nil, fmt.Errorf("go %s: %w", args[0], err)
		}
		values = append(values, value)
	}
	return values, nil
}

// hasSource reports whether the main package is one that the user edits.
func (l listing) hasSource() bool { return l.isLocal(l.packages[len(l.packages)-1].Dir) }

func (l listing) isLocal(dir string) bool { return dir != "" && !isWithin(dir, l.env.GOMODCACHE) }

// localModules are the main ones, and those that are replaced by a folder.
func (l listing) localModules() (local []goModule) {
	all := slices.Clone(l.modules)
	for _, pkg := range l.packages {
		if pkg.Module != nil {
			all = append(all, *pkg.Module)
		}
	}
	for _, module := range all {
		if l.isLocal(module.Dir) && !slices.Contains(local, module) {
			local = append(local, module)
		}
	}
	return local
}

// inputs returns what a build reads, or would if it were there.
func (l listing) inputs() *inputs {
	in := newInputs()
	if work := l.env.GOWORK; filepath.IsAbs(work) { // or else empty, or "off"
		in.addFile(work, rebuild)
		in.addFile(work+".sum", rebuild)
	}

	modules := l.localModules()
	for _, module := range modules {
		in.addRoot(module.Dir)
		in.addFile(module.GoMod, rebuild) // -modfile moves it
		for _, name := range []string{"go.mod", "go.sum", "go.work", "vendor/modules.txt"} {
			in.addFile(filepath.Join(module.Dir, name), rebuild)
		}
	}

	for _, pkg := range l.packages {
		switch {
		case pkg.Dir == "":
			for _, module := range modules {
				if rest, ok := strings.CutPrefix(pkg.ImportPath+"/", module.Path+"/"); ok {
					in.addPackage(filepath.Join(module.Dir, rest), nil)
				}
			}
		case !pkg.Standard && l.isLocal(pkg.Dir):
			in.addPackage(pkg.Dir, pkg.EmbedPatterns)
		}
	}
	return in
}
