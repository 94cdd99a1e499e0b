package config

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/kelseyhightower/envconfig"
)

// Read fills the struct that spec points to from the environment, by
// envconfig's tags. An empty variable is an unset one, and a field that has
// no variable keeps its value. The error names every variable that is wrong,
// and never repeats a value.
func Read(spec any) error {
	target := reflect.ValueOf(spec)
	if target.Kind() != reflect.Pointer || target.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("settings must be a pointer to a struct, not %T", spec)
	}
	tidying.Lock()
	defer tidying.Unlock()
	var mistakes []error
	for field, value := range target.Elem().Fields() {
		if field.IsExported() {
			mistakes = append(mistakes, readField(field, value))
		}
	}
	return errors.Join(mistakes...)
}

// tidying guards the environment, which is rewritten so that envconfig reads it well.
var tidying sync.Mutex

var leadingZeros = regexp.MustCompile(`^0+(\d+)$`)

// readField gives envconfig one field at a time, as it stops at a first error.
func readField(field reflect.StructField, value reflect.Value) error {
	alone := reflect.New(reflect.StructOf([]reflect.StructField{{Name: field.Name, Type: field.Type, Tag: field.Tag}}))
	alone.Elem().Field(0).Set(value)

	var names strings.Builder
	if err := envconfig.Usagef("", alone.Interface(), &names, "{{range .}}{{usage_key .}} {{end}}"); err != nil {
		return err
	}
	for name := range strings.FieldsSeq(names.String()) {
		text := strings.TrimSpace(os.Getenv(name))
		if value.CanInt() || value.CanUint() {
			text = leadingZeros.ReplaceAllString(text, "$1") // envconfig reads 010 as 8
		}
		if value.Kind() == reflect.Bool {
			text = strings.ToLower(text)
		}
		if text == "" {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, text) // it came from the environment, so it fits there
		}
	}

	err := envconfig.Process("", alone.Interface())
	if bad, ok := errors.AsType[*envconfig.ParseError](err); ok {
		return fmt.Errorf("%s: must be %s", bad.KeyName, expected(value))
	}
	value.Set(alone.Elem().Field(0))
	return err
}

func expected(value reflect.Value) string {
	switch value.Interface().(type) {
	case time.Duration:
		return "a duration with its unit, such as 30s"
	case slog.Level:
		return "debug, info, warn or error"
	case Queues:
		return "distinct queues with weights from 1 to 1000, such as critical:6,default:3"
	case bool:
		return "true or false"
	case uint16:
		return "a whole number from 0 to 65535"
	case int, int64:
		return "a whole number"
	default:
		return "a valid " + value.Type().String()
	}
}
