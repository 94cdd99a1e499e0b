package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
)

// template is a new file. While it is just this it is not applied: a runner that
// rebuilds on each save would record it, and never run what is written next.
const template = `-- +goose Up
-- Write the change here.

-- +goose Down
-- Write how to undo it here.
`

// timestamp is goose's other way to number files.
const timestamp = "20060102150405"

// ErrBadName refuses a name for a migration.
var ErrBadName = errors.New("a migration's name has up to 100 letters, digits, _ and -, as in add_users")

var goodName = regexp.MustCompile(`^[A-Za-z0-9][\w-]{0,99}$`)

// Create writes the next migration into the folder that files came from, or into
// ./migrations if files is nil. It returns the file's path.
func Create(files fs.FS, name string, now time.Time) (string, error) {
	if !goodName.MatchString(name) {
		return "", fmt.Errorf("%q: %w", name, ErrBadName)
	}
	folder, err := folderFor(files)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(folder) // which may be ahead of this build
	if err != nil {
		return "", err
	}
	path := filepath.Join(folder, nextNumber(entries, now)+"_"+name+".sql")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644) //nolint:gosec // source code
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(template)
	return path, errors.Join(err, file.Close())
}

func folderFor(files fs.FS) (string, error) {
	if files == nil {
		return "migrations", os.MkdirAll("migrations", 0o755) //nolint:gosec // source code
	}
	return findFolder(innermost(files))
}

// nextNumber follows the highest, in its style.
func nextNumber(entries []fs.DirEntry, now time.Time) string {
	highest, written := int64(0), "00000"
	for _, entry := range entries {
		if version, err := goose.NumericComponent(entry.Name()); err == nil && version > highest {
			highest = version
			written, _, _ = strings.Cut(entry.Name(), "_")
		}
	}
	if last, err := time.Parse(timestamp, written); err == nil {
		return max(now.UTC().Format(timestamp), last.Add(time.Second).Format(timestamp))
	}
	return fmt.Sprintf("%0*d", len(written), highest+1)
}

func (s *set) isUnwritten(source *goose.Source) bool {
	content, _ := fs.ReadFile(s.files, source.Path) // applying it reports the error
	return string(content) == template
}
