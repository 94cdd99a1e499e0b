package migrate

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestTheFolderOfMigrations(t *testing.T) {
	dir := t.TempDir()
	db := filepath.Join(dir, "db")
	if err := os.Mkdir(db, 0o700); err != nil {
		t.Fatal(err)
	}
	sub, _ := fs.Sub(os.DirFS(dir), "db")
	root, err := os.OpenRoot(db)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()

	for name, c := range map[string]struct {
		files fs.FS
		want  string
	}{
		"none":      {nil, "."},
		"in memory": {fstest.MapFS{}, "."},
		"DirFS":     {os.DirFS(db), db},
		"missing":   {os.DirFS(db + "2"), db + "2"},
		"Sub":       {sub, db},
		"Root":      {root.FS(), db},
	} {
		if got := filepath.Clean(FolderOnDisk(c.files)); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}
