package config

import (
	"encoding"
	"fmt"
	"io/fs"
	"log/slog"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/kelseyhightower/envconfig"
)

// decode has envconfig convert text into value. The error of a conversion, and
// the panic of a decoder, may quote the text, and so are replaced.
func decode(text string, value reflect.Value) (err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("the decoder of %s panicked on its value", value.Type())
		}
	}()

	// envconfig takes text only from the environment or from a tag. No variable is named "=".
	tag := fmt.Sprintf(`envconfig:"=" default:%q`, normalize(text, value.Type()))
	field := reflect.StructField{Name: "Value", Type: value.Addr().Type(), Tag: reflect.StructTag(tag)}
	holder := reflect.New(reflect.StructOf([]reflect.StructField{field}))
	holder.Elem().Field(0).Set(value.Addr())
	if envconfig.Process("", holder.Interface()) != nil {
		return fmt.Errorf("must be %s", expected(value))
	}
	return nil
}

var leadingZeros = regexp.MustCompile(`^([+-]?)0+(\d+)$`)

// normalize rewrites what envconfig would misread: 010 as 8, and tRUE as a mistake.
func normalize(text string, t reflect.Type) string {
	zero := reflect.Zero(t)
	switch {
	case hasDecoder(t), t == reflect.TypeFor[fs.FileMode]():
		return text
	case zero.CanInt(), zero.CanUint():
		return leadingZeros.ReplaceAllString(text, "$1$2")
	case t.Kind() == reflect.Bool:
		return strings.ToLower(text)
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		items := strings.Split(text, ",")
		for i, item := range items {
			items[i] = normalize(item, t.Elem())
		}
		return strings.Join(items, ",")
	default:
		return text
	}
}

// hasDecoder reports whether envconfig lets a type convert text by itself.
func hasDecoder(t reflect.Type) bool {
	switch reflect.New(t).Interface().(type) {
	case envconfig.Decoder, envconfig.Setter, encoding.TextUnmarshaler, encoding.BinaryUnmarshaler:
		return true
	default:
		return false
	}
}

func expected(value reflect.Value) string {
	switch value.Interface().(type) {
	case time.Duration:
		return "a duration with its unit, such as 30s"
	case slog.Level:
		return "debug, info, warn or error"
	case Queues:
		return "distinct queues with weights from 1 to 1000, such as critical:6,default:3"
	case QueueLimits:
		return "distinct queues, each with a limit of at least 1, such as video:2,mail:5"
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
