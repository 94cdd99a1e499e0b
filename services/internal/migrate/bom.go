package migrate

import (
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// withoutBOM hides byte order marks, behind which goose sees no annotation.
type withoutBOM struct{ fs.FS }

func (w withoutBOM) Glob(pattern string) ([]string, error) { return fs.Glob(w.FS, pattern) }

func (w withoutBOM) Open(name string) (fs.File, error) {
	file, err := w.FS.Open(name)
	if err != nil {
		return nil, err
	}
	return textFile{file, transform.NewReader(file, unicode.BOMOverride(transform.Nop))}, nil
}

type textFile struct {
	fs.File
	text io.Reader
}

func (f textFile) Read(p []byte) (int, error) { return f.text.Read(p) }
