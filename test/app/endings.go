package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/lastcall/lastcall/services/app"
	"github.com/lastcall/lastcall/supervisor"
)

// forTheLog floods the log on request, and ends the process as ENDING says.
func forTheLog(a *app.App) {
	a.Router.HandleFunc("/chatter", func(_ http.ResponseWriter, r *http.Request) {
		lines, _ := strconv.Atoi(r.FormValue("lines"))
		for i := 0; i < lines && r.Context().Err() == nil; i++ {
			a.Log.Info("chatter", "text", strings.Repeat("x", 1000))
		}
	})

	ending := os.Getenv("ENDING")
	end := func(context.Context, func()) error {
		a.Log.Info("what came before")
		switch ending {
		case "panic":
			go func() {
				a.Log.Error("about to panic")
				panic("as asked")
			}()
			select {}
		case "after Main":
			return errors.New("as asked")
		}
		log.Fatal("STRIPE_KEY is missing")
		return nil
	}
	if ending == "fatal in setup" {
		_ = end(context.Background(), nil)
	} else if ending != "" {
		a.Add(supervisor.Child{Name: "ending", Service: supervisor.Func(end)})
	}
}
