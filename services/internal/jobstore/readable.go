package jobstore

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Readable returns JSON indented, with the characters that its escapes stand for. Anything else
// comes back as valid UTF-8.
func Readable(raw []byte) string {
	if !json.Valid(raw) {
		return strings.ToValidUTF8(string(raw), "\uFFFD")
	}
	// Indenting takes the square of the depth, so what is nested very deeply stays as it is.
	const maxDepth = 64
	var indented bytes.Buffer
	if depthOf(raw) <= maxDepth && json.Indent(&indented, raw, "", "  ") == nil {
		raw = indented.Bytes()
	}
	return unescape(strings.ToValidUTF8(string(raw), "\uFFFD"))
}

// depthOf returns how deeply valid JSON is nested.
func depthOf(raw []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
			deepest = max(deepest, depth)
		case c == ']' || c == '}':
			depth--
		}
	}
	return deepest
}

// jsonEscape matches an escaped backslash too, so that what follows one is left alone.
var jsonEscape = regexp.MustCompile(`\\\\|\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}`)

// unescape replaces each \u in JSON by its character, if that can be seen and needs no escape.
func unescape(text string) string {
	return jsonEscape.ReplaceAllStringFunc(text, func(escape string) string {
		var plain string
		err := json.Unmarshal([]byte(`"`+escape+`"`), &plain)
		r, _ := utf8.DecodeRuneInString(plain)
		if err != nil || !unicode.IsPrint(r) || r == '"' || r == '\\' || r == utf8.RuneError {
			return escape
		}
		return plain
	})
}

// Clip returns at most so many characters of text, and ends with a mark if it had more.
func Clip(text string, length int) string {
	if utf8.RuneCountInString(text) <= length {
		return text
	}
	return string([]rune(text)[:length-1]) + "…"
}

// Preview is [Clip] for JSON, with the characters that its escapes stand for.
func Preview(text string, length int) string { return Clip(unescape(text), length) }

// Thousands returns a count as in "12,345".
func Thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return Thousands(n/1000) + "," + strconv.Itoa(1000 + n%1000)[1:]
}
