package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/mfridman/interpolate"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	dotenvFile     = ".env"
	pinnedVariable = "LASTCALL_DOTENV"
)

// A definition is what .env gives a variable.
type definition struct {
	value string

	// flaw is why value is unlikely to be what its author meant. Other programs
	// share the file, so a flaw is a mistake only in a variable that is read.
	flaw error
}

type definitions map[string]definition

// fromDotenv holds the definitions that went into the environment.
var fromDotenv struct {
	sync.Mutex
	definitions
}

// loadDotenv sets the variables in .env that the environment leaves unset.
func loadDotenv() error {
	fromDotenv.Lock()
	defer fromDotenv.Unlock()
	fromDotenv.definitions = definitions{}

	defined, err := readDotenv()
	if err != nil {
		return err
	}
	for name, d := range defined {
		names := []string{name}
		if _, both := defined[strings.ToUpper(name)]; !both {
			names = append(names, strings.ToUpper(name))
		}
		for _, name := range names {
			if isSet(name) {
				continue
			}
			if err := os.Setenv(name, d.value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			fromDotenv.definitions[name] = d
		}
	}
	return nil
}

// getenv returns a variable without the space around it, or the flaw that it has in .env.
func getenv(name string) (string, error) {
	fromDotenv.Lock()
	defer fromDotenv.Unlock()
	value := os.Getenv(name)
	if d := fromDotenv.definitions[name]; d.flaw != nil && d.value == value {
		return "", d.flaw
	}
	return strings.TrimSpace(value), nil
}

// Environ is the environment without what [Load] took from .env.
func Environ() []string {
	fromDotenv.Lock()
	defer fromDotenv.Unlock()
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		d, defined := fromDotenv.definitions[name]
		return defined && d.value == value
	})
}

// PinDotenv returns a NAME=value. In the environment of another process, it has
// [Load] read the .env that is now in dir, whatever has become of the file.
func PinDotenv(dir string) (string, error) {
	text, err := dotenvText(dir)
	return pinnedVariable + "=" + text, err
}

// pinnedDotenv takes the variable out of the environment, where the programs
// that this one starts would find it.
var pinnedDotenv = sync.OnceValues(func() (text string, pinned bool) {
	defer os.Unsetenv(pinnedVariable)
	return os.LookupEnv(pinnedVariable)
})

func dotenvText(dir string) (string, error) {
	raw, err := os.ReadFile(filepath.Join(dir, dotenvFile)) //nolint:gosec // the program's own folder
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	if err != nil {
		return "", fmt.Errorf("%s: %w", dotenvFile, err)
	}
	return text, nil
}

func readDotenv() (definitions, error) {
	text, pinned := pinnedDotenv()
	if !pinned {
		var err error
		if text, err = dotenvText("."); err != nil {
			return nil, err
		}
	}
	assignments, err := splitAssignments(text)
	if err != nil {
		return nil, err
	}
	defined := definitions{}
	for _, a := range assignments {
		defined[a.name] = defined.expand(a)
	}
	return defined, nil
}

// expand resolves the references in an assignment. It drops the library's
// errors, as they quote the value.
func (earlier definitions) expand(a assignment) definition {
	var d definition
	env := interpolate.LookupFunc(func(name string) (string, bool) {
		referent, ok := earlier.lookup(name)
		if referent.flaw != nil {
			d.flaw = referent.flaw
		}
		return referent.value, ok
	})

	value, err := interpolate.Expand(a.template, env, interpolate.WithNoUnset())
	if _, unset := errors.AsType[*interpolate.UnsetVariableError](err); unset {
		value, _ = interpolate.Expand(a.template, env) // what a shell would give other programs
		d.flaw = mistakeAt(a.line, "refers to a variable that is not set; "+
			"give it a default, as in ${NAME:-}, or to keep the $, put the value in single quotes")
	} else if err != nil {
		d.flaw = mistakeAt(a.line, "has a ${ that is not of the form ${NAME} or ${NAME:-default}; "+
			"to keep the $, put the value in single quotes")
	}
	d.value = strings.ReplaceAll(value, plainBackslash, `\`)
	return d
}

// lookup prefers an earlier line to the environment, unless that line is empty or flawed.
func (earlier definitions) lookup(name string) (definition, bool) {
	d, defined := earlier[name]
	value, inEnvironment := os.LookupEnv(name)
	unusable := d.value == "" || d.flaw != nil
	if !defined || unusable && isSet(name) {
		return definition{value: value}, inEnvironment
	}
	return d, true
}

func mistakeAt(line int, what string) error {
	return fmt.Errorf("line %d of %s %s", line, dotenvFile, what)
}
