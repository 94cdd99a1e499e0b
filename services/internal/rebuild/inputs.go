package rebuild

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A need is what a change calls for. A greater one includes the lesser.
type need int

const (
	nothing need = iota
	restart      // of the same binary
	rebuild
)

// inputs are the files that make a program what it is, whether they exist or
// not. Paths are absolute and free of links, as the kernel reports a folder's
// changes under one name only.
type inputs struct {
	files    map[string]need
	packages map[string]bool // folders
	trees    []tree
	roots    []string // of the modules
}

func newInputs() *inputs { return &inputs{files: map[string]need{}, packages: map[string]bool{}} }

func (in *inputs) addRoot(dir string) { in.roots = append(in.roots, resolve(dir)) }

// addFile adds a file and, if it is a link, the file behind it.
func (in *inputs) addFile(path string, n need) {
	in.files[filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))] = n
	in.files[resolve(path)] = n
}

func (in *inputs) addPackage(dir string, embedPatterns []string) {
	dir = resolve(dir)
	in.packages[dir] = true
	for _, pattern := range embedPatterns {
		in.trees = append(in.trees, embedded(dir, pattern))
	}
	entries, _ := os.ReadDir(dir) // it may be yet to come
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink && isSource(entry.Name()) {
			in.addFile(filepath.Join(dir, entry.Name()), rebuild)
		}
	}
}

// with returns the inputs of both.
func (in *inputs) with(other *inputs) *inputs {
	both := newInputs()
	for _, part := range []*inputs{other, in} {
		maps.Copy(both.files, part.files)
		maps.Copy(both.packages, part.packages)
		both.trees = append(both.trees, part.trees...)
		both.roots = append(both.roots, part.roots...)
	}
	return both
}

// needOf says what a change to a file calls for.
func (in *inputs) needOf(path string) need {
	n := in.files[path]
	dir, name := filepath.Dir(path), filepath.Base(path)
	if isEditors(name) {
		return n
	}
	if in.packages[dir] && isSource(name) {
		return rebuild
	}
	for _, t := range in.trees {
		if t.holds(path) {
			n = max(n, t.need)
		}
	}
	return n
}

// folders returns the folders in which an input may change, leaving out all in skip.
func (in *inputs) folders(skip string) map[string]bool {
	folders := maps.Clone(in.packages)
	for path := range in.files {
		folders[filepath.Dir(path)] = true
	}
	for _, t := range in.trees {
		for _, dir := range t.folders(skip) {
			folders[dir] = true
		}
	}
	// A folder is not told when one above it is renamed.
	for _, dir := range slices.Collect(maps.Keys(folders)) {
		for in.isBelowRoot(dir) {
			dir = filepath.Dir(dir)
			folders[dir] = true
		}
	}
	return folders
}

func (in *inputs) isBelowRoot(dir string) bool {
	return slices.ContainsFunc(in.roots, func(root string) bool { return dir != root && isWithin(dir, root) })
}

// mayHoldInputs reports whether a new folder is one that a tree takes in.
func (in *inputs) mayHoldInputs(dir string) bool {
	return slices.ContainsFunc(in.trees, func(t tree) bool { return t.enters(dir) })
}

var sourceExtensions = strings.Fields(
	".go .s .S .sx .c .cc .cpp .cxx .m .h .hh .hpp .hxx .f .F .for .f90 .swig .swigcxx .syso")

// isSource reports whether go build reads a file of this name in a package's folder.
func isSource(name string) bool {
	return slices.Contains(sourceExtensions, filepath.Ext(name)) && !isHidden(name) && !strings.HasSuffix(name, "_test.go")
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") }

// editorsFiles are the swap, lock and backup files of Vim, Emacs, JetBrains,
// Kate, gedit and the Finder. Vim writes 4913 to see whether it may.
var editorsFiles = strings.Fields(
	"*~ .*.sw[a-x] 4913 #*# .#* *___jb_tmp___ *___jb_old___ *.kate-swp .goutputstream-* .DS_Store")

func isEditors(name string) bool {
	return slices.ContainsFunc(editorsFiles, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	matched, _ := filepath.Match(pattern, name) // a bad pattern matches nothing
	return matched
}

// isWithin reports whether path is dir or is below it.
func isWithin(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == filepath.Separator || dir == "/")
}

// resolve follows the links in as much of an absolute path as exists.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	return filepath.Join(resolve(parent), filepath.Base(path))
}
