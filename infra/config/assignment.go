package config

import (
	"fmt"
	"regexp"
	"strings"
)

// An assignment is one NAME=value of .env. Its quotes may span lines.
type assignment struct {
	line     int
	name     string
	template string // the value without its quotes, as package interpolate takes it
}

// plainBackslash stands in a template for a backslash that escapes nothing,
// which interpolate has no way to write before a $. No value can hold a NUL.
const plainBackslash = "\x00"

const (
	namePattern = `[ \t]*(?:export[ \t]+)?([\pL\pN_.-]+)[ \t]*`
	endPattern  = `[ \t]*(?:#.*)?\n`

	// After a value with no quotes, a # begins a comment only if it follows a space.
	bareEndPattern = `(?:[ \t]+#.*|[ \t]*)\n`
)

var (
	// A name alone asks Compose to pass a variable on, and a shell to export it.
	idleLine   = regexp.MustCompile(`^(?:` + namePattern + `)?` + endPattern)
	nameToSign = regexp.MustCompile(`^` + namePattern + `[=:]`)
)

// valueForms are the ways to write a value. The first that matches applies.
var valueForms = []struct {
	pattern    *regexp.Regexp
	toTemplate *strings.Replacer
}{
	{ // single quotes, as a shell reads them
		regexp.MustCompile(`^[ \t]*'([^']*)'` + endPattern),
		strings.NewReplacer(`\`, plainBackslash, `$`, `$$`),
	},
	{ // single quotes, in which Compose allows \'
		regexp.MustCompile(`^[ \t]*'((?:[^'\\]|\\(?s:.))*)'` + endPattern),
		strings.NewReplacer(`\'`, `'`, `\`, plainBackslash, `$`, `$$`),
	},
	{ // double quotes
		regexp.MustCompile(`^[ \t]*"((?:[^"\\]|\\(?s:.))*)"` + endPattern),
		strings.NewReplacer(`\\`, plainBackslash, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t"),
	},
	{ // no quotes, and no backslash but a shell's \$
		regexp.MustCompile(`^(?:[ \t]*((?:[^ \t\n'"\\]|\\\$)(?:[^\n\\]|\\\$)*?))??` + bareEndPattern),
		strings.NewReplacer(),
	},
	{ // no quotes, and other backslashes, which Compose keeps
		regexp.MustCompile(`^[ \t]*([^ \t\n'"].*?)` + bareEndPattern),
		strings.NewReplacer(`\`, plainBackslash),
	},
}

// splitAssignments reads the text of .env. Its errors never quote a value.
func splitAssignments(text string) ([]assignment, error) {
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s holds a NUL character; save it as UTF-8", dotenvFile)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n"

	var assignments []assignment
	for rest := text; rest != ""; {
		if idle := idleLine.FindString(rest); idle != "" {
			rest = rest[len(idle):]
			continue
		}
		line := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
		start := nameToSign.FindStringSubmatch(rest)
		if start == nil {
			return nil, mistakeAt(line, "is not NAME=value")
		}
		name := start[1]
		template, after, ok := cutValue(rest[len(start[0]):])
		if !ok {
			err := mistakeAt(line, "has a quote that is not closed where the value ends")
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		assignments = append(assignments, assignment{line, name, template})
		rest = after
	}
	return assignments, nil
}

// cutValue takes a value, and the rest of its last line, from the start of text.
func cutValue(text string) (template, rest string, ok bool) {
	for _, form := range valueForms {
		if match := form.pattern.FindStringSubmatch(text); match != nil {
			return form.toTemplate.Replace(match[1]), text[len(match[0]):], true
		}
	}
	return "", "", false
}
