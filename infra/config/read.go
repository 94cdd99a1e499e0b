package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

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
	return readStruct(target.Elem(), "", nil)
}

// readStruct goes field by field, as envconfig stops at a first mistake and
// passes over an embedded struct whose type is not exported.
func readStruct(target reflect.Value, prefix string, enclosing []reflect.Type) error {
	if slices.Contains(enclosing, target.Type()) {
		return fmt.Errorf(`settings cannot hold a %s within itself; tag that field ignored:"true"`, target.Type())
	}
	enclosing = append(enclosing, target.Type())

	var mistakes []error
	for field, value := range target.Fields() {
		if isSetting(field) {
			mistakes = append(mistakes, readField(field, value, prefix, enclosing))
		}
	}
	return errors.Join(mistakes...)
}

func readField(field reflect.StructField, value reflect.Value, prefix string, enclosing []reflect.Type) error {
	switch {
	case !isGroup(field.Type):
		return readVariable(variableName(field, prefix), field.Tag, value)
	case !field.IsExported() && value.Kind() == reflect.Pointer && value.IsNil():
		return fmt.Errorf("settings cannot embed a nil %s, whose type is not exported; embed it by value", field.Type)
	case field.Anonymous:
		return readStruct(allocate(value), prefix, enclosing)
	default:
		return readStruct(allocate(value), variableName(field, prefix), enclosing)
	}
}

func readVariable(name string, tag reflect.StructTag, value reflect.Value) error {
	// In a nested struct, envconfig falls back from the name with its prefix to the one in the tag.
	tagged := strings.ToUpper(tag.Get("envconfig"))
	text, err := getenv(name)
	if text == "" && err == nil && tagged != "" {
		name = tagged
		text, err = getenv(name)
	}
	if err == nil {
		err = assign(cmp.Or(text, tag.Get("default")), isTrue(tag.Get("required")), value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func assign(text string, required bool, value reflect.Value) error {
	if text != "" {
		return decode(text, allocate(value))
	}
	if required {
		return errors.New("is required")
	}
	if pointee(value.Type()).Kind() == reflect.Struct {
		allocate(value) // envconfig leaves no pointer to a struct nil
	}
	return nil
}

// variableName asks envconfig what it calls a field.
func variableName(field reflect.StructField, prefix string) string {
	asText := reflect.StructField{Name: field.Name, Type: reflect.TypeFor[string](), Tag: field.Tag}
	alone := reflect.StructOf([]reflect.StructField{asText})
	const format = "{{range .}}{{usage_key .}}{{end}}"
	var name strings.Builder
	_ = envconfig.Usagef(prefix, reflect.New(alone).Interface(), &name, format) // the struct and the format are valid
	return name.String()
}

func isSetting(field reflect.StructField) bool {
	if isTrue(field.Tag.Get("ignored")) {
		return false
	}
	return field.IsExported() || field.Anonymous && isGroup(field.Type)
}

// isGroup reports whether t is a struct of settings, and not the type of one.
func isGroup(t reflect.Type) bool {
	return pointee(t).Kind() == reflect.Struct && !hasDecoder(pointee(t))
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(text)
	return value
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// allocate follows pointers to their value, and makes one where there is none.
func allocate(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer {
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		value = value.Elem()
	}
	return value
}
