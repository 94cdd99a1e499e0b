package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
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
	text = comment.ReplaceAllString(text, "$1")
	vars, err := godotenv.Unmarshal(placeholders(text) + text)
	if err != nil { // its message quotes the rest of the file, secrets and all
		return fmt.Errorf("%s: line %d is not NAME=value, or its quote is not closed", path, firstBadLine(text))
	}
	for name, value := range vars {
		if value == "\x00"+name+"\x00" {
			continue
		}
		parts := strings.Split(value, "\x00")
		for i := 1; i < len(parts); i += 2 {
			var ok bool
			if parts[i], ok = os.LookupEnv(parts[i]); !ok && !isSet(name) {
				return fmt.Errorf("%s: %s refers to a variable that is not set; to keep a $, put the value in single quotes", path, name)
			}
		}
		value = strings.Join(parts, "")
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

var (
	// godotenv takes the comment in "NAME= # text" for the value.
	comment   = regexp.MustCompile(`(?m)^([ \t]*(?:export[ \t]+)?[\w.]+[ \t]*=(?:[ \t]*[^\s"'#].*?)??)[ \t]+#.*$`)
	reference = regexp.MustCompile(`\$[{(]?([A-Z0-9_]+)`)
)

// placeholders defines each $NAME in text as its name between NULs. godotenv
// expands only what the file defines, and the rest to nothing.
func placeholders(text string) (lines string) {
	for _, m := range reference.FindAllStringSubmatch(text, -1) {
		lines += m[1] + "='\x00" + m[1] + "\x00'\n"
	}
	return lines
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
