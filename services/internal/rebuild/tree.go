package rebuild

import (
	"io/fs"
	"path/filepath"
	"strings"
)

// A tree is the files that a pattern matches, and all in the folders that it
// matches, as for a //go:embed line.
type tree struct {
	dir     string
	pattern []string // one for each level below dir
	hidden  bool     // names that begin with . or _ count below a matched folder too
	suffix  string   // of the files that count
	need    need
}

func embedded(dir, pattern string) tree {
	pattern, all := strings.CutPrefix(pattern, "all:")
	return tree{dir: dir, pattern: strings.Split(pattern, "/"), hidden: all, need: rebuild}
}

// migrationsIn is a folder that the program reads when it starts.
func migrationsIn(dir string) tree { return tree{dir: resolve(dir), suffix: ".sql", need: restart} }

// holds reports whether a file is in the tree.
func (t tree) holds(path string) bool {
	depth, ok := t.follow(path)
	return ok && depth >= len(t.pattern) && strings.HasSuffix(path, t.suffix)
}

// enters reports whether a folder is in the tree, or on the way to it.
func (t tree) enters(dir string) bool {
	_, ok := t.follow(dir)
	return ok
}

// follow returns how far below t.dir a path is, and whether each step fits.
func (t tree) follow(path string) (depth int, ok bool) {
	if !isWithin(path, t.dir) {
		return 0, false
	}
	for name := range strings.FieldsFuncSeq(path[len(t.dir):], func(r rune) bool { return r == filepath.Separator }) {
		if !t.admits(name, depth) {
			return 0, false
		}
		depth++
	}
	return depth, true
}

func (t tree) admits(name string, depth int) bool {
	inPattern := depth < len(t.pattern)
	switch {
	case inPattern && name == t.pattern[depth]:
		return true
	case name == ".git" || name == "node_modules":
		return false
	case inPattern:
		return matches(t.pattern[depth], name)
	default:
		return t.hidden || !isHidden(name)
	}
}

// folders returns t.dir, and the folders that the tree enters, except skip.
func (t tree) folders(skip string) []string {
	folders := []string{t.dir}
	_ = filepath.WalkDir(t.dir, func(path string, entry fs.DirEntry, _ error) error { // files come and go
		if path == t.dir || !entry.IsDir() {
			return nil
		}
		if path == skip || !t.enters(path) {
			return fs.SkipDir
		}
		folders = append(folders, path)
		return nil
	})
	return folders
}
