package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/test/rig"
)

// shopMain answers with its word, a setting, the rows that its migrations made,
// and when its Postgres started. It compiles only with the tag "shop".
const shopMain = `//go:build shop

package main

import (
	"fmt"
	"net/http"
	"os"

	"github.com/lastcall/lastcall/services/app"
)

func main() { os.Exit(app.Main(setup)) }

func setup(a *app.App) error {
	a.Migrations = os.DirFS("db")
	a.Router.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		var rows, since string
		err := a.DB.QueryRow("SELECT count(*), pg_postmaster_start_time() FROM items").Scan(&rows, &since)
		fmt.Fprintf(w, "word=%s colour=%s rows=%s env=%s error=%v since=%s",
			word, os.Getenv("COLOUR"), rows, a.Config.Env, err, since)
	})
	a.Router.HandleFunc("/crash", func(http.ResponseWriter, *http.Request) { os.Exit(3) })
	return prepare()
}
`

// A shop is a user's module under dev.
type shop struct {
	*testing.T
	*rig.Process
	dir, temp string
	port      int
}

func newShop(t *testing.T) *shop {
	takeTurn(t)
	s := &shop{T: t, dir: rig.Module(t), temp: rig.Dir(t), port: rig.Port()}
	rig.Must(t, os.MkdirAll(filepath.Join(s.dir, "cmd/shop"), 0o700))
	rig.Must(t, os.Mkdir(filepath.Join(s.dir, "db"), 0o700))
	s.write("cmd/shop/main.go", shopMain)
	s.write("db/1_items.sql", "-- +goose Up\nCREATE TABLE items (id int);")
	return s
}

// write renames a whole file into place, so that no pause makes two saves of one.
func (s *shop) write(name, text string) {
	draft := rig.WriteFile(s.T, s.dir, name+"~", text)
	rig.Must(s.T, os.Rename(draft, filepath.Join(s.dir, name)))
}

// save gives the program a word, and the body of its setup's last call.
func (s *shop) save(word, prepare string) {
	const file = "package main\nimport \"os\"\nconst word = %q\nfunc prepare() error { _ = os.Args; %s }\n"
	s.write("cmd/shop/word.go", fmt.Sprintf(file, word, prepare))
}

func (s *shop) goRunDev() {
	env := append(rig.GoEnv(), fmt.Sprint("PORT=", s.port), "TMPDIR="+s.temp, "RELOAD_TIMEOUT=10m")
	cmd := rig.Command(env, "go", "run", "-ldflags=-s -w", "-tags=shop", "./cmd/shop", "dev")
	cmd.Dir = s.dir
	s.Process = rig.Start(s.T, cmd)
}

func (s *shop) get() string { return do(s.port, "GET /", "") }

// until allows for a build with a cold cache, on a slow machine that runs other tests.
func (s *shop) until(what string, holds func() bool) {
	s.Helper()
	if !rig.Within(8*time.Minute, func() bool { return s.Exited() || holds() }) || s.Exited() {
		s.Fatal("dev has exited, or took too long, before: ", what)
	}
}

func (s *shop) awaitAnswer(part string) (answer string) {
	s.Helper()
	s.until(part, func() bool {
		answer = s.get()
		return strings.Contains(answer, part)
	})
	return answer
}

func (s *shop) awaitLog(text string, n int) {
	s.Helper()
	s.until(text, func() bool { return strings.Count(s.Log(), text) >= n })
}

// interrupt presses Ctrl-C, and checks that nothing is left.
func (s *shop) interrupt() {
	family := s.Descendants()
	rig.Must(s.T, syscall.Kill(-s.Process.Process.Pid, syscall.SIGINT))
	s.Exit()
	has(s.T, s.Log(), "!\nexit status") // as go run would add
	rig.Until(s.T, "no process is left", func() bool { return !slices.ContainsFunc(family, rig.Alive) })
	left, _ := filepath.Glob(s.temp + "/*")
	equal(s.T, "temporary files", fmt.Sprint(left), "[]")
}

func TestDevInAUsersModule(t *testing.T) {
	s := newShop(t)
	s.save("first", "return nil")
	s.goRunDev()
	_, since, _ := strings.Cut(s.awaitAnswer("word=first colour= rows=0 env=development"), "since=")

	ctx, cancel := context.WithCancel(t.Context())
	var client sync.WaitGroup
	client.Go(func() {
		for wait.For(ctx, 10*time.Millisecond) && !t.Failed() {
			has(t, s.get(), "200 OK", "error=<nil>", since)
		}
	})
	stopClient := func() {
		cancel()
		client.Wait()
	}
	defer stopClient()

	s.save("second", "return nonesuch")
	s.awaitLog("cmd/shop/word.go:4:44: undefined: nonesuch", 1)
	has(t, s.get(), "word=first")

	s.save("third", `if os.Getenv("COLOUR") == "" { panic("no colour") }; return nil`)
	s.awaitLog("reload failed", 1)
	has(t, s.Log(), "no colour")
	has(t, s.get(), "word=first")

	s.write(".env", "COLOUR=red")
	s.awaitAnswer("word=third colour=red")
	s.write(".env", "COLOUR=blue")
	s.awaitAnswer("word=third colour=blue")
	s.write("db/2_row.sql", "-- +goose Up\nINSERT INTO items VALUES (1);")
	s.awaitAnswer("rows=1")
	equal(t, "builds", strings.Count(s.Log(), "INF build complete"), 2)

	s.save("stuck", `println("hanging"); select {}`)
	s.awaitLog("hanging", 1)
	s.save("fourth", "return nil")
	s.awaitLog("a newer build took its place", 1)
	s.awaitAnswer("word=fourth")
	stopClient()

	s.awaitLog("reload complete", 5)
	do(s.port, "GET /crash", "")
	has(t, s.get(), "word=fourth", since)

	builds := strings.Count(s.Log(), "INF building")
	s.save("fifth", "return nil")
	s.awaitLog("INF building", builds+1)
	s.interrupt()
}

func TestDevOutlivesAFirstBuildThatFails(t *testing.T) {
	s := newShop(t)
	s.save("first", `panic("not yet")`)
	s.goRunDev()
	s.awaitLog("not yet", 1)
	s.save("second", "return nil")
	s.awaitAnswer("word=second")
	s.interrupt()
}

func TestDevNeedsSourceAndGo(t *testing.T) {
	takeTurn(t)
	has(t, run(t, rig.Dir(t), rig.GoEnv(), starter, "dev"), "exit 2", "cannot find the source of github.com/")
	has(t, run(t, rig.Root(), []string{"PATH=/nowhere"}, starter, "dev"), "exit 2", "needs the go command")
}
