package migrate_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/lastcall/lastcall/services/apptest"
	"github.com/lastcall/lastcall/services/internal/migrate"
)

// tree holds these paths. One written path=text has that text.
func tree(paths string) fstest.MapFS {
	files := fstest.MapFS{}
	for path := range strings.FieldsSeq(paths) {
		path, text, _ := strings.Cut(path, "=")
		files[path] = &fstest.MapFile{Data: []byte(text)}
	}
	return files
}

func TestCreateFindsTheFolderAndTheNumber(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, c := range []struct{ embedded, onDisk, from, want string }{
		{"sql/001_a.sql", "go.mod db/sql/001_a.sql other/sql/009_b.sql", ".", "db/sql/002_next.sql"},
		{"1_a.sql", "go.mod db/1_a.sql db/9_newer.sql cmd/main.go", "cmd", "../db/10_next.sql"},
		{"1_a.sql", "go.mod db/1_a.sql=edited vendor/x/1_a.sql .copy/1_a.sql", ".", "db/2_next.sql"},
		{"1_a.sql=mine", "go.mod one/1_a.sql=theirs two/1_a.sql=mine", ".", "two/2_next.sql"},
		{"1_a.sql", "go.mod one/1_a.sql two/1_a.sql", "two", "2_next.sql"},
		{"1_a.sql", "go.mod one/1_a.sql two/1_a.sql", ".", "the program's migrations are in each of one, two"},
		{"1_a.sql", "go.mod db/1_b.sql", ".", "no folder of this module"},
		{"20240101000000_a.sql", "go.mod 20240101000000_a.sql", ".", "20300102030405_next.sql"},
		{"20400101000059_a.sql", "go.mod 20400101000059_a.sql", ".", "20400101000100_next.sql"},
	} {
		module := t.TempDir()
		if err := os.CopyFS(module, tree(c.onDisk)); err != nil {
			t.Fatal(err)
		}
		t.Chdir(filepath.Join(module, c.from))
		got, err := migrate.Create(tree(c.embedded), "next", now)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%v: %s", c, got)
		}
	}
}

func TestCreateRefusesBadNames(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"", "../a", "a/b", "a b", "a.sql", "_a", "a\n", strings.Repeat("a", 101)} {
		if _, err := migrate.Create(os.DirFS(t.TempDir()), name, time.Now()); !errors.Is(err, migrate.ErrBadName) {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestANewFileIsNotRecordedBeforeItIsWritten(t *testing.T) {
	t.Parallel()
	path, err := migrate.Create(os.DirFS(t.TempDir()), "a", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	text, readErr := os.ReadFile(path)
	m, _ := build(t, apptest.Servers(t), filepath.Base(path), string(text))
	if got := fmt.Sprint(errors.Join(readErr, m.Up(t.Context())), " ", programs(t, m)); got != "<nil> 00001_a.sql" {
		t.Error(got)
	}
}
