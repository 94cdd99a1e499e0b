package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/lastcall/lastcall/test/model"
	"github.com/lastcall/lastcall/test/rig"
)

var (
	modelSeed  = flag.Uint64("model.seed", 0, "the model's first seed; by default a random one")
	modelPlays = flag.Uint64("model.plays", 1, "how many seeds the model plays, one after another")
)

func TestTheModel(t *testing.T) {
	takeTurn(t)
	program := rig.Build(t, "test/model/worker", filepath.Join(rig.Dir(t), "worker"), "-race", "-ldflags=-w")
	first := *modelSeed
	if first == 0 {
		first = 1 + rand.Uint64N(1_000_000)
	}
	for seed := first; seed < first+*modelPlays; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { model.Play(t, program, seed) })
	}
}
