package rebuild

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type files = map[string]string

const goMod = "module example.test/shop\n\ngo 1.26\n"

// prints is a main.go that prints an expression.
func prints(expression string, imports ...string) string {
	text := "package main\n"
	for _, path := range imports {
		text += "import " + strconv.Quote(path) + "\n"
	}
	return text + "func main() { print(" + expression + ") }\n"
}

// says is a package with one constant.
func says(pkg, word string) string {
	return "package " + pkg + "\nconst Word = " + strconv.Quote(word) + "\n"
}

// A project is a module, and a builder whose Serve runs each binary to its end.
type project struct {
	*testing.T
	*Builder
	dir, migrations string
	serve           func(ctx context.Context, output string) error // if set, decides what Serve returns

	mu     sync.Mutex
	log    strings.Builder
	served []string // what each binary printed
}

func newProject(t *testing.T, content files) *project {
	t.Parallel()
	p := &project{T: t, dir: filepath.Join(t.TempDir(), "shop")}
	p.write(files{"go.mod": goMod})
	p.write(content)
	return p
}

func (p *project) config(settings ...debug.BuildSetting) Config {
	return Config{
		Build: &debug.BuildInfo{Path: "example.test/shop", Settings: settings}, Name: "shop",
		Dir: p.dir, DataDir: p.path("data"), Log: slog.New(slog.NewTextHandler(p, nil)),
		ShowError:  func(err error) { fmt.Fprintln(p, err) },
		Migrations: func(context.Context, string) (string, error) { return p.migrations, nil },
	}
}

func (p *project) open(settings ...debug.BuildSetting) *project {
	var err error
	p.Builder, err = Open(p.Context(), p.config(settings...))
	p.must(err)
	p.Cleanup(p.Close)
	return p
}

func (p *project) run(settings ...debug.BuildSetting) *project {
	p.open(settings...)
	var running sync.WaitGroup
	p.Cleanup(running.Wait)
	running.Go(func() {
		p.Builder.Run(p.Context(), func(ctx context.Context, binary string) error {
			output, err := exec.Command(binary).CombinedOutput()
			p.mu.Lock()
			p.served = append(p.served, string(output))
			p.mu.Unlock()
			if p.serve != nil {
				return p.serve(ctx, string(output))
			}
			return err
		})
	})
	return p
}

func (p *project) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(text)
}

func (p *project) must(err error) {
	if p.Helper(); err != nil {
		p.Fatal(err)
	}
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(content files) {
	for name, text := range content {
		p.must(os.MkdirAll(filepath.Dir(p.path(name)), 0o700))
		p.must(os.WriteFile(p.path(name), []byte(text), 0o600))
	}
}

func (p *project) rename(from, to string) { p.must(os.Rename(p.path(from), p.path(to))) }

func (p *project) state() (log string, served []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String(), p.served
}

func (p *project) until(what string, holds func(log string, served []string) bool) {
	p.Helper()
	for began := time.Now(); !holds(p.state()); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > 90*time.Second {
			log, served := p.state()
			p.Fatalf("gave up waiting for %s; served %q; the log:\n%s", what, served, log)
		}
	}
}

func (p *project) awaitServed(want string) {
	p.Helper()
	p.until(want, func(_ string, served []string) bool { return len(served) > 0 && served[len(served)-1] == want })
}

func (p *project) awaitLog(want string) {
	p.Helper()
	p.until(want, func(log string, _ []string) bool { return strings.Contains(log, want) })
}

// awaitWatched makes sure that the next save is found by its event, and not by its time.
func (p *project) awaitWatched(name string) {
	p.Helper()
	p.until("a watch on "+name, func(string, []string) bool {
		return p.watcher.view.Load().needOf(resolve(p.path(name))) != nothing
	})
}

// inFlight returns the files of the go command that is running, and binaries those that it has built.
func (p *project) inFlight() []string { return p.glob("go*/go-build*/b001") }
func (p *project) binaries() []string { return p.glob("[0-9]*/shop") }

func (p *project) glob(pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(p.program.scratch, pattern))
	return found
}

func TestEditorsThatRename(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1")}).run()
	p.awaitServed("1")

	p.write(files{"main.go.tmp": prints("2")})
	p.rename("main.go.tmp", "main.go")
	p.awaitServed("2")

	p.rename("main.go", "main.go~")
	p.write(files{"main.go": prints("3")})
	p.awaitServed("3")
	p.until("one binary", func(string, []string) bool { return len(p.binaries()) == 1 })
}

func TestACompilersErrorIsShownAsItWasWritten(t *testing.T) {
	p := newProject(t, files{"main.go": prints("nonesuch")}).run()
	p.awaitLog("\n# example.test/shop\n./main.go:2:21: undefined: nonesuch\n")
	p.write(files{"main.go": prints("1")})
	p.awaitServed("1")

	p.write(files{"go.mod": goMod + "nonsense\n"})
	p.awaitLog("unknown directive: nonsense")
	p.write(files{"main.go": prints("2"), "go.mod": goMod})
	p.awaitServed("2")
	if _, served := p.state(); len(served) != 2 {
		t.Errorf("served %q", served)
	}
}

func TestAPackageThatIsImportedBeforeItExists(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1")}).run()
	p.awaitServed("1")
	p.write(files{"main.go": prints("cart.Word", "example.test/shop/internal/cart")})
	p.awaitLog("build failed")
	p.awaitWatched("internal/cart/cart.go")

	p.write(files{"internal/cart/cart.go": "package cart\nconst Word = unfinished"})
	p.awaitLog("undefined: unfinished")
	p.write(files{"internal/cart/cart.go": says("cart", "done")})
	p.awaitServed("done")
}

func TestFoldersThatAreReplaced(t *testing.T) {
	p := newProject(t, files{
		"main.go": prints("cart.Word", "example.test/shop/internal/cart"), "internal/cart/cart.go": says("cart", "first"),
		"other/cart/cart.go": says("cart", "moved in"),
	}).run()
	p.awaitServed("first")

	p.rename("internal", "old")
	p.rename("other", "internal")
	p.awaitServed("moved in")
	p.write(files{"internal/cart/cart.go": says("cart", "edited")})
	p.awaitServed("edited")

	p.must(os.RemoveAll(p.path("internal")))
	p.awaitLog("build failed")
	p.write(files{"internal/cart/cart.go": says("cart", "back")})
	p.awaitServed("back")
}

func TestAGitCheckout(t *testing.T) {
	p := newProject(t, files{"main.go": prints(`"old"`)})
	git := func(args ...string) {
		cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.test"}, args...)...)
		cmd.Dir, cmd.Env = p.dir, []string{"GIT_CONFIG_NOSYSTEM=1"}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatal(err, string(output))
		}
	}
	commit := func(branch string) {
		git("checkout", "-b", branch)
		git("add", ".")
		git("commit", "-m", branch)
	}
	git("init")
	commit("old")
	for i := range 500 {
		p.write(files{"a/b/f" + strconv.Itoa(i) + ".go": "package b\nconst N" + strconv.Itoa(i) + " = " + strconv.Itoa(i)})
	}
	p.write(files{"main.go": prints("b.N0 + b.N499", "example.test/shop/a/b")})
	commit("new")

	p.run().awaitServed("499")
	git("checkout", "old")
	p.awaitServed("old")
	git("checkout", "new")
	p.awaitServed("499")
}

const printsPages = `package main
import ("embed"; "io/fs")
//go:embed pages
var pages embed.FS
func main() {
	fs.WalkDir(pages, ".", func(path string, _ fs.DirEntry, _ error) error {
		text, _ := pages.ReadFile(path)
		print(string(text))
		return nil
	})
}`

func TestEmbeddedFiles(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1")}).run()
	p.awaitServed("1")
	p.write(files{"main.go": printsPages})
	p.awaitLog("pattern pages: no matching files found")
	p.awaitWatched("pages/a")

	p.write(files{"pages/a": "a"})
	p.awaitServed("a")
	p.write(files{"pages/deep/er/b": "b"})
	p.awaitServed("ab")
	p.write(files{"pages/deep/er/b": "c"})
	p.awaitServed("ac")
	p.must(os.Remove(p.path("pages/a")))
	p.awaitServed("c")
}

func TestOtherLocalModules(t *testing.T) {
	for name, content := range map[string]files{
		"replaced":  {"go.mod": goMod + "require example.test/lib v0.0.0\nreplace example.test/lib => ../lib\n"},
		"workspace": {"../go.work": "go 1.26\nuse ./shop\nuse ./lib\n"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, files{
				"main.go":       prints("lib.Word", "example.test/lib"),
				"../lib/go.mod": "module example.test/lib\n", "../lib/lib.go": says("lib", "first"),
			})
			p.write(content)
			p.run().awaitServed("first")
			p.write(files{"../lib/lib.go": says("lib", "second")})
			p.awaitServed("second")
		})
	}
}

func TestTheProgramKeepsItsFlags(t *testing.T) {
	p := newProject(t, files{
		"main.go": prints("race, word"),
		"race.go": "//go:build race\npackage main\nconst race = true",
		"tags.go": "//go:build one && two\npackage main\nvar word string",
	}).run(
		debug.BuildSetting{Key: "-tags", Value: "one,two"}, debug.BuildSetting{Key: "-race", Value: "true"},
		debug.BuildSetting{Key: "-ldflags", Value: `-X "main.word= and linked"`},
	)
	p.awaitServed("true and linked")
}

func TestASaveDuringABuildIsNotLost(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1")}).run()
	p.until("the link", func(_ string, served []string) bool { return len(p.inFlight()) > 0 || len(served) > 0 })
	p.write(files{"main.go": prints("2")})
	p.awaitServed("2")
}

func TestASaveBeforeItsPackageIsWatchedIsNotLost(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1"), "cart/cart.go": says("cart", "first")}).open()
	p.write(files{"main.go": prints("cart.Word", "example.test/shop/cart")})
	p.backlog.take(t.Context())
	read := time.Now()
	p.write(files{"cart/cart.go": says("cart", "second")})
	if !p.followCode(t.Context(), read) {
		t.Fatal("the listing gave way")
	}
	ctx, cancel := p.backlog.until(t.Context(), rebuild)
	defer cancel()
	if ctx.Err() == nil {
		t.Error("no build is due")
	}
}

func TestDotenvAndMigrationsNeedNoBuild(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1"), "../db/1_first.sql": "", "../linked.env": ""})
	p.migrations = p.path("../db")
	p.must(os.Symlink("../linked.env", p.path(".env")))
	p.run().awaitServed("1")
	p.awaitWatched("../db/2_second.sql")

	for _, name := range []string{"../linked.env", "../db/2_second.sql"} {
		_, before := p.state()
		p.write(files{name: "new"})
		p.until(name, func(_ string, served []string) bool { return len(served) > len(before) })
	}
	if log, _ := p.state(); strings.Count(log, "msg=building") != 1 {
		t.Error(log)
	}
}

func TestABinaryThatHangsGivesWayAndTheOneThatServesIsKept(t *testing.T) {
	p := newProject(t, files{"main.go": prints(`"good"`)})
	p.serve = func(ctx context.Context, output string) error {
		if output == "hangs" {
			<-ctx.Done()
		}
		if output != "good" {
			return errors.New("not ready")
		}
		return nil
	}
	p.run().awaitServed("good")
	good := p.binaries()[0]
	for _, word := range []string{"fails", "fails too", "hangs", "fails again"} {
		p.write(files{"main.go": prints(strconv.Quote(word))})
		p.awaitServed(word)
	}
	if kept := p.binaries(); len(kept) != 3 || kept[0] != good { // with the one that hung, and the newest
		t.Errorf("kept %q, where %q serves", kept, good)
	}
}

func TestWhatCausesNothing(t *testing.T) {
	p := newProject(t, files{
		"main.go": "package main\nimport \"embed\"\n//go:embed pages all:d* views/*/*.html\nvar _ embed.FS\nfunc main() {}",
		"pages/a": "", "views/a/a.html": "", "dist/a": "", "data/a": "", "pages/node_modules/a": "", ".git/a": "",
		"tools/a.go": "package tools",
	}).open()
	for _, name := range strings.Fields(`
		main_test.go README.md log.txt _draft.go .main.go.swp main.go~ .#main.go #main.go# 4913 .env.example
		tools/a.go new/a.go .git/a node_modules/a/a.go data/a data/new/a views/a/a.txt
		pages/.hidden pages/_hidden/a pages/a~ pages/4913 pages/a___jb_tmp___ pages/node_modules/a dist/.a.swp`) {
		p.write(files{name: "x"})
	}
	p.must(os.Chmod(p.path("main.go"), 0o640))

	// Events come in order, so those above have been judged when this one has.
	p.write(files{".env": ""})
	if n := p.backlog.take(t.Context()); n != restart {
		t.Fatalf("the need is %d, not a restart", n)
	}

	for _, name := range strings.Fields("go.sum new.go pages/b dist/.hidden views/a/b.html views/b/b.html") {
		p.write(files{name: "x"})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		if n := p.backlog.take(ctx); n != rebuild {
			t.Errorf("%s: the need is %d, not a rebuild", name, n)
		}
		cancel()
	}
}

func TestWithoutSource(t *testing.T) {
	p := newProject(t, files{"main.go": prints("1")})
	for want, change := range map[string]func(*Config){
		"cannot find the source of example.test/shop":  func(c *Config) { c.Dir = t.TempDir() },
		"cannot find the source of example.test/other": func(c *Config) { c.Build.Path = "example.test/other" },
		"use `go run . dev`":                           func(c *Config) { c.Build.Path = "command-line-arguments" },
	} {
		cfg := p.config()
		change(&cfg)
		if _, err := Open(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
