package config_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/infra/config"
)

const earlierLines = "STORE=/srv\nEMPTY=\nlower=case\n"

func TestDotenvAgreesWithAShell(t *testing.T) {
	for _, value := range []string{
		`${STORE:-data}`, `${NONE:-data}`, `${EMPTY:-data}`, `x${EMPTY-data}`, `${NONE-data}`, `${STORE:+set}`,
		`${NONE:-${STORE}/x}`, `${NONE:-$OUTER}`, `${STORE:?needed}`, `$lower/$OUTER`, `$STORE$STORE`, `x$EMPTY`,
		`'$STORE # \n "'`, `'C:\dir\'`, `"$STORE # '"`, `"say \"hi\""`, `"\"hi\" there"`, `"\$STORE"`, `\$STORE`,
		`"\\$STORE"`, `"\\\$STORE"`, `"a\\nb"`, `"a\d"`, `a#b`, `#b`, `a # b # c`, "a\t# b", `"a" # "b"`, `5$`, `a=b`,
		"\"one\nB=two # $STORE\"", "'one\n\n# two'", "caf\xe9", "voilà",
	} {
		t.Run(value, func(t *testing.T) {
			dotenv := earlierLines + "API_TOKEN=" + value + "\nLATER='x'\n"
			shell := exec.Command("/bin/sh", "-c", dotenv+`printf %s "$API_TOKEN"`)
			shell.Env = []string{"OUTER=$STORE"}
			want, err := shell.Output()
			if err != nil {
				t.Fatal(err)
			}
			cfg, err := load(t, dotenv, shell.Env...)
			if err != nil || cfg.APIToken != string(want) {
				t.Errorf("%q (%v), want %q", cfg.APIToken, err, want)
			}
		})
	}
}

func TestDotenvTakesWhatComposeAddsToAShell(t *testing.T) {
	for line, want := range map[string]string{
		`API_TOKEN=@every 1m`:              "@every 1m",
		`API_TOKEN=h/db?a=1&b=2;c`:         "h/db?a=1&b=2;c",
		`  API_TOKEN = spaced  `:           "spaced",
		`API_TOKEN: yaml`:                  "yaml",
		`API_TOKEN="a\nb\tc"`:              "a\nb\tc",
		`API_TOKEN='it\'s'`:                "it's",
		`API_TOKEN=it's {"a":1}`:           `it's {"a":1}`,
		`API_TOKEN=a\b\\c`:                 `a\b\\c`,
		"B=b\nAPI_TOKEN=C:\\a\\$B":         `C:\a\b`,
		`API_TOKEN=pa$$word`:               "pa$word",
		"API_TOKEN=$1$@$(id)`id`":          "$1$@$(id)`id`",
		"INHERITED\nmy.key-1=\nAPI_TOKEN=": "",
	} {
		if cfg, err := load(t, line); err != nil || cfg.APIToken != want {
			t.Errorf("%s: %q (%v), want %q", line, cfg.APIToken, err, want)
		}
	}
}

func TestDotenvRefusesByNameAndKeepsTheSecret(t *testing.T) {
	for dotenv, want := range map[string]string{
		"API_TOKEN=a$hunter2":                   "API_TOKEN: line 1 of .env refers to a variable that is not set",
		"\n\napi_token=${hunter2}":              "API_TOKEN: line 3 of .env refers",
		"API_TOKEN=${NONE:?hunter2}":            "API_TOKEN: line 1 of .env refers",
		"A='\n'\nB=a$hunter2\nAPI_TOKEN=${B}":   "API_TOKEN: line 3 of .env refers",
		"API_TOKEN=${hunter2":                   "API_TOKEN: line 1 of .env has a ${",
		"A=hunter2\nAPI_TOKEN=${A%2}":           "API_TOKEN: line 2 of .env has a ${",
		"A=1\nAPI_TOKEN='hunter2'x":             "API_TOKEN: line 2 of .env has a quote",
		"API_TOKEN=\"hunter2\nB=\"2\"":          "API_TOKEN: line 1 of .env has a quote",
		"A=1\nhunter2 hunter2\nAPI_TOKEN=right": "line 2 of .env is not NAME=value",
		"API_TOKEN=hunter2\x00":                 "NUL",
	} {
		_, err := load(t, dotenv)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v, want %q", dotenv, err, want)
		}
	}
}

func TestAFlawedValueRefusesOnlyItsReader(t *testing.T) {
	t.Chdir(t.TempDir())
	dotenv := "MAIL_DIR=$NO_SUCH/mail\nMAIL_ODD=${A%b}\nMAIL_KEY=$NO_SUCH\nMAIL_AUTH=key:$MAIL_KEY"
	if err := os.WriteFile(".env", []byte(dotenv), 0o600); err != nil {
		t.Fatal(err)
	}
	defer replaceEnvironment(os.Environ())
	replaceEnvironment([]string{"MAIL_KEY=given"})
	if _, err := config.Load(); err != nil {
		t.Fatal(err)
	}
	if got := os.Getenv("MAIL_DIR"); got != "/mail" {
		t.Errorf("other programs get %q, and a shell would give them /mail", got)
	}

	var s struct {
		MailDir, MailKey, MailAuth string `split_words:"true"`
		MailOdd                    string `split_words:"true" default:"hidden"`
	}
	err := config.Read(&s)
	wantMistakes(t, err, "MAIL_DIR: line 1", "MAIL_ODD: line 2")
	if s.MailKey != "given" || s.MailAuth != "key:given" {
		t.Errorf("%+v", s)
	}
}
