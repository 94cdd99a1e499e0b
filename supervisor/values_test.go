package supervisor_test

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/supervisor"
)

type errorList []error

func (errorList) Error() string { return "a list" }

func TestNoErrorOfAServiceGetsPastTheDrain(t *testing.T) {
	var missing *fs.PathError
	for want, failure := range map[string]error{"a nil *fs.PathError": missing, "a list": errorList{}} {
		for _, early := range []bool{false, true} {
			service := supervisor.Func(func(ctx context.Context, _ func()) error {
				if early {
					supervisor.Fail(ctx, failure)
					<-ctx.Done()
				}
				return failure
			})
			runner := supervisor.Runner{Signals: make(chan os.Signal)}
			report := runner.Run(t.Context(), supervisor.Child{Name: "a", Service: service})
			if report.Err == nil || !strings.Contains(report.Err.Error(), want) {
				t.Errorf("want %q, got %v", want, report.Err)
			}
		}
	}
}
