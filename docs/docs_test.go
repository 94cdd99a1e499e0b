// Package docs has only the tests that keep the manual true.
package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			texts[name] = string(text)
		}
	}
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// A snippet is a whole program, or an excerpt of the example app.
func TestSnippetsCompile(t *testing.T) {
	var example string
	for _, text := range read(t, "example/*.go") {
		example += squeeze(text)
	}
	for page, text := range read(t, "*.md", "../README.md") {
		for _, m := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if code := m[1]; strings.HasPrefix(code, "package main") {
				vet(t, page, code)
			} else if !strings.Contains(example, squeeze(code)) {
				t.Errorf("%s has an excerpt that is not in the example:\n%s", page, code)
			}
		}
	}
}

func vet(t *testing.T, page, code string) {
	t.Helper()
	if lines := strings.Count(code, "\n"); lines >= 40 {
		t.Errorf("%s has a program of %d lines", page, lines)
	}
	file := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(file, []byte(code), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "vet", file).CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", page, err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for page, text := range read(t, "*.md", "../README.md") {
		for _, m := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			_, err := os.Stat(target)
			if err != nil || m[2] != "" && !strings.Contains(strings.ToLower(read(t, target)[target]), "# "+strings.ReplaceAll(m[2], "-", " ")+"\n") {
				t.Errorf("%s has a broken link %s", page, m[0])
			}
		}
	}
}
