package main

import (
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	riverlib "github.com/riverqueue/river"

	"github.com/lastcall/lastcall/services/jobs"
	"github.com/lastcall/lastcall/services/ping"
)

// submittingMany times one caller who submits so many jobs a call, alone and in a transaction.
func submittingMany(size int) func(*bench, contender) []float64 {
	const jobsInAll = 200_000
	return func(b *bench, c contender) []float64 {
		calls := b.ourManyCalls
		if c == river {
			calls = b.riverManyCalls
		}
		alone, inTx := calls(size)
		return []float64{float64(size) * b.rate(1, jobsInAll/size, alone), float64(size) * b.rate(1, jobsInAll/size, inTx)}
	}
}

func (b *bench) ourManyCalls(size int) (alone, inTx func() error) {
	a := b.producer()
	drafts := slices.Repeat([]jobs.Draft{{Type: ping.Type, Payload: pingOf(0, 0)}}, size)
	alone = func() error {
		_, err := a.Jobs.SubmitMany(background, drafts)
		return err
	}
	inTx = func() error {
		return a.Tx(background, func(tx *sqlx.Tx) error {
			_, err := a.Jobs.SubmitManyTx(background, tx, drafts)
			return err
		})
	}
	return alone, inTx
}

func (b *bench) riverManyCalls(size int) (alone, inTx func() error) {
	client, pool := b.riverClient()
	params := slices.Repeat([]riverlib.InsertManyParams{{Args: pingOf(0, 0)}}, size)
	alone = func() error {
		_, err := client.InsertMany(background, params)
		return err
	}
	inTx = func() error {
		return pgx.BeginFunc(background, pool, func(tx pgx.Tx) error {
			_, err := client.InsertManyTx(background, tx, params)
			return err
		})
	}
	return alone, inTx
}
