package config_test

import (
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kelseyhightower/envconfig"

	"github.com/lastcall/lastcall/infra/config"
)

func setenv(t *testing.T, pairs string) {
	t.Helper()
	before := os.Environ()
	t.Cleanup(func() { replaceEnvironment(before) })
	replaceEnvironment(strings.Fields(pairs))
}

// wantMistakes checks that err has one line for each prefix, and no other.
func wantMistakes(t *testing.T, err error, prefixes ...string) {
	t.Helper()
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(prefixes) || strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Fatalf("%v\nwant %q", err, prefixes)
	}
	for i, prefix := range prefixes {
		if !strings.HasPrefix(lines[i], prefix) {
			t.Errorf("%q, want %q", lines[i], prefix)
		}
	}
}

type Mail struct {
	From    string        `envconfig:"MAIL_FROM"`
	MaxWait time.Duration `split_words:"true" default:"3s"`
}

type Store struct {
	Mail
	Bucket string
	Size   *int
}

// A pin is a number that its decoder wants as it was written.
type pin int

func (p *pin) Decode(text string) error {
	*p = pin(len(text))
	return nil
}

func TestReadAgreesWithEnvconfig(t *testing.T) {
	setenv(t, `MAIL_FROM=a BUCKET=b SIZE=1 NESTED_BUCKET=c NESTED_MAX_WAIT=1m NESTED_MAIL_FROM=d S3_SIZE=2 SKIPPED=e
		OLD_STORE_BUCKET=f HOME=https://h/p SINCE=2027-01-02T03:04:05Z LIMITS=a:1,b:2 TAGS=x,y KEY=007 MODE=0640 PIN=007
		RATIO=0.5 HIDDEN=g QUOTED="\`)
	type settings struct {
		*Store
		Nested   Store
		Pointer  *Store `envconfig:"s3"`
		OldStore Store  `split_words:"true"`
		Skipped  string `ignored:"true"`
		Home     *url.URL
		Since    time.Time
		Limits   map[string]int
		Tags     []string
		Key      []byte
		Mode     fs.FileMode
		Pin      pin
		Ratio    float64
		Quoted   string
		Unset    *bool
		Kept     string
		hidden   string
	}
	got := settings{Kept: "kept", hidden: "hidden"}
	want := got
	if err := envconfig.Process("", &want); err != nil {
		t.Fatal(err)
	}
	if err := config.Read(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v\n got %+v\nwant %+v", err, got, want)
	}
}

type common struct{ Region string }

func TestReadFillsWhatEnvconfigCannot(t *testing.T) {
	setenv(t, "REGION=eu LEVEL=warn")
	var s struct {
		common
		Level *slog.Level
	}
	if err := config.Read(&s); err != nil || s.Region != "eu" || *s.Level != slog.LevelWarn {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestNestedFieldsAreReadLikeTheOthers(t *testing.T) {
	setenv(t, "DB_PORT=010 DB_SIZE=010 DB_SHARDS=010,09 DB_TLS=tRUE DB_MAIL_FROM= MAIL_FROM=a DB_MAX_WAIT=")
	var s struct {
		DB struct {
			Store
			Port   int
			Shards []int
			TLS    bool
		}
	}
	if err := config.Read(&s); err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(s.DB.Port, *s.DB.Size, s.DB.Shards, s.DB.TLS, s.DB.From, s.DB.MaxWait)
	if got != "10 10 [10 9] true a 3s\n" {
		t.Error(got)
	}
	if os.Getenv("DB_PORT") != "010" {
		t.Error("reading changed the environment")
	}
}

type panicky struct{}

func (*panicky) Decode(text string) error { panic("cannot read " + text) }

type chain struct{ Next *chain }

func TestReadNamesEveryMistakeAtAnyDepth(t *testing.T) {
	setenv(t, "DB_MAX_WAIT=hunter2 DB_SIZE=hunter2 KEY=hunter2")
	var s struct {
		DB   Store
		Key  panicky
		Mail struct {
			Host string `required:"true"`
		}
		*common
		Chain chain
	}
	wantMistakes(t, config.Read(&s),
		"DB_MAX_WAIT: must be a duration", "DB_SIZE: must be a whole number",
		"KEY: the decoder of", "MAIL_HOST: is required",
		"settings cannot embed a nil *config_test.common", "settings cannot hold a config_test.chain within itself")
}
