package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// loadDotenv sets the variables in a file that the environment leaves unset.
func loadDotenv(path string) error {
	raw, err := os.ReadFile(path) //nolint:gosec // the user's own file
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(raw))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n"
	vars, err := godotenv.Unmarshal(text)
	if err != nil { // its message quotes the rest of the file, secrets and all
		return fmt.Errorf("%s: line %d is not NAME=value, or its quote is not closed", path, firstBadLine(text))
	}
	for name, value := range vars {
		names := []string{name}
		if _, both := vars[strings.ToUpper(name)]; !both {
			names = append(names, strings.ToUpper(name))
		}
		for _, name := range names {
			if !isSet(name) && os.Setenv(name, value) != nil {
				return fmt.Errorf("%s: a variable has no name, or holds a NUL character", path)
			}
		}
	}
	return nil
}

// firstBadLine finds the line from which the text no longer parses. A quoted
// value may span lines, so a line is bad only if nothing after it mends it.
func firstBadLine(text string) int {
	lines, good := strings.SplitAfter(text, "\n"), 0
	for end := 1; end <= len(lines) && end-good < 200; end++ {
		if _, err := godotenv.Unmarshal(strings.Join(lines[good:end], "")); err == nil {
			good = end
		}
	}
	return good + 1
}
