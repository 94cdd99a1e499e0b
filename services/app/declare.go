package app

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/services/internal/migrate"
	"github.com/lastcall/lastcall/supervisor"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// reserved are the names that no service of the program may have.
var reserved = strings.Fields(
	"all api worker scheduler jobs admin history migrations redis database redis-server postgres-server")

// declare runs setup, and finds the mistakes in what it declared.
func (a *App) declare(setup Setup) error {
	a.opened = a.Config
	tasks := a.Tasks
	if err := defend.Error(setup(a)); err != nil {
		return err
	}
	if a.Tasks != tasks {
		return errors.New("setup replaced a.Tasks; add handlers to the one that it was given")
	}
	return a.check()
}

// endDeclaring has the methods that declare something panic from now on.
func (a *App) endDeclaring() {
	a.sealed.Store(true)
	a.handlers.Seal()
}

// seal readies the app for its start. Under Main the declaring has ended with
// setup. Any other caller of New may have gone on, so its app is checked anew.
func (a *App) seal() error {
	var lateMistakes error
	if !a.sealed.Load() {
		a.endDeclaring()
		lateMistakes = errors.Join(a.handlers.Mistakes(), a.check())
	}
	if err := errors.Join(lateMistakes, queue.CheckAsynq()); err != nil {
		return err
	}
	a.fitResources()
	return nil
}

func (a *App) mustBeDeclaring(method string) {
	if a.sealed.Load() {
		panic("app: " + method + " was called after the start, when it can have no effect; call it in setup")
	}
}

func (a *App) check() error {
	var migrationsErr error
	a.migrator, migrationsErr = migrate.New(a.postgres, a.Migrations, a.Log)
	a.Queue.ListQueues(a.Config.WorkerQueues.Names())
	return errors.Join(a.checkConfig(), migrationsErr, a.ticker.Declare(a.schedules),
		a.checkNames(), a.checkSelection(), a.checkListeners(), a.checkCommands())
}

// checkConfig holds a setting that setup changed to the rules for all settings,
// and refuses one that has been acted on already.
func (a *App) checkConfig() error {
	var mistakes []error
	changed := false
	before := reflect.ValueOf(a.opened)
	for field, value := range reflect.ValueOf(a.Config).Fields() {
		if reflect.DeepEqual(value.Interface(), before.FieldByIndex(field.Index).Interface()) {
			continue
		}
		changed = true
		if variable := field.Tag.Get("envconfig"); isUsedBeforeSetup(variable) {
			mistakes = append(mistakes, fmt.Errorf(
				"setup changed a.Config.%s, which is in use before setup runs; set %s instead", field.Name, variable))
		}
	}
	if changed {
		mistakes = append(mistakes, a.Config.Settle(a.opened))
	}
	return errors.Join(mistakes...)
}

func isUsedBeforeSetup(variable string) bool {
	prefixes := []string{"APP_ENV", "API_TOKEN", "DATA_DIR", "DATABASE_", "HEALTH_CHECK_", "LOG_", "REDIS_"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// checkNames holds all that is in the tree to one set of names, and the checks to
// another, so that a check may have the name of what it checks.
func (a *App) checkNames() error {
	var mistakes []error
	need := func(ok bool, kind, name, what string) {
		if !ok {
			mistakes = append(mistakes, fmt.Errorf(
				"%s %q: it needs %sa name of its own with no comma, slash or space", kind, name, what))
		}
	}
	inTree := nameSet(slices.Clone(reserved))
	for _, child := range a.services {
		need(inTree.claim(child.Name) && hasService(child), "service", child.Name, "a Service, and ")
	}
	for _, child := range a.resources {
		need(inTree.claim(child.Name) && hasService(child), "resource", child.Name, "a Service, and ")
	}
	for _, name := range a.listenerNames() {
		need(inTree.claim(name), "listener", name, "")
	}
	for _, child := range slices.Concat(a.services, a.resources) {
		if child.StartTimeout < 0 || child.StopTimeout < 0 {
			mistakes = append(mistakes, fmt.Errorf("%q has a negative timeout", child.Name))
		}
	}
	checks := nameSet{"database", "redis"}
	for _, check := range a.checks {
		need(checks.claim(check.Name) && check.Ask != nil, "check", check.Name, "a function, and ")
	}
	return errors.Join(mistakes...)
}

// A nameSet holds the names that are taken, in lower case.
type nameSet []string

// claim takes a name, and reports whether it was free and well formed.
func (s *nameSet) claim(name string) bool {
	free := !slices.Contains(*s, strings.ToLower(name))
	*s = append(*s, strings.ToLower(name))
	return free && name != "" && !strings.ContainsAny(name, ",/ ") && utf8.ValidString(name)
}

func (a *App) checkSelection() error {
	var mistakes []error
	known := a.selectable()
	for _, name := range a.Config.Services {
		if !slices.ContainsFunc(known, func(service string) bool { return strings.EqualFold(service, name) }) {
			mistakes = append(mistakes, fmt.Errorf(
				"SERVICES: unknown service %q; the known ones are %s", name, strings.Join(known, ", ")))
		}
	}
	return errors.Join(mistakes...)
}

func hasService(child supervisor.Child) bool {
	switch service := child.Service.(type) {
	case *supervisor.Supervisor:
		return service != nil
	case supervisor.Func:
		return service != nil
	}
	return child.Service != nil
}

// selectable lists the names that SERVICES may hold.
func (a *App) selectable() []string {
	names := append([]string{"api", "worker"}, a.listenerNames()...)
	for _, child := range a.services {
		names = append(names, child.Name)
	}
	return names
}
