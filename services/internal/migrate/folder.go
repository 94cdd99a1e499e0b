package migrate

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// findFolder returns the folder that files came from. An embed.FS does not know
// its package's, so that is the one in this module that has all of its files.
func findFolder(files fs.FS) (string, error) {
	if folder := FolderOnDisk(files); folder != "" {
		_, err := os.Stat(folder)
		return filepath.Clean(folder), err
	}

	names, err := fs.Glob(files, "*.sql")
	if err != nil || len(names) == 0 {
		return "", errors.Join(errors.New("a.Migrations has no SQL file by which to find its folder"), err)
	}
	folders, err := foldersWith(names)
	if err != nil {
		return "", err
	}
	folders = prefer(folders, func(folder string) bool { return hasSameText(folder, files, names) })
	folders = prefer(folders, filepath.IsLocal)
	switch len(folders) {
	case 0:
		return "", fmt.Errorf("no folder of this module has all of the program's migrations, such as %s; "+
			"build the program again, and run it in its own module", names[len(names)-1])
	case 1:
		return folders[0], nil
	}
	return "", fmt.Errorf("the program's migrations are in each of %s; run this inside the one that you mean",
		strings.Join(folders, ", "))
}

// moduleRoot is the nearest folder with a go.mod.
func moduleRoot(dir string) (string, error) {
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("no go.mod is here or above; run this in the program's source")
		}
		dir = filepath.Dir(dir)
	}
}

// foldersWith searches the module, and returns paths relative to the working folder.
func foldersWith(names []string) (folders []string, err error) {
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	if err != nil {
		return nil, err
	}
	root, err := moduleRoot(here)
	if err != nil {
		return nil, err
	}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // what cannot be read is passed over
		}
		if name := entry.Name(); path != root && (name[0] == '.' || name == "vendor" || name == "node_modules") {
			return fs.SkipDir
		}
		lacks := func(name string) bool {
			_, err := os.Stat(filepath.Join(path, name))
			return err != nil
		}
		if !slices.ContainsFunc(names, lacks) {
			folder, _ := filepath.Rel(here, path) // both are absolute
			folders = append(folders, folder)
		}
		return nil
	})
	return folders, err
}

func hasSameText(folder string, files fs.FS, names []string) bool {
	for _, name := range names {
		built, _ := fs.ReadFile(files, name)
		onDisk, err := fs.ReadFile(os.DirFS(folder), name)
		if err != nil || !bytes.Equal(built, onDisk) {
			return false
		}
	}
	return true
}

// prefer returns the folders that are better, or all if none is.
func prefer(folders []string, isBetter func(string) bool) []string {
	better := slices.DeleteFunc(slices.Clone(folders), func(folder string) bool { return !isBetter(folder) })
	if len(better) == 0 {
		return folders
	}
	return better
}
