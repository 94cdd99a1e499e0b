package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// A set is the migrations that share a version table.
type set struct {
	db      *sqlx.DB // where they run
	table   string
	files   fs.FS
	options []goose.ProviderOption
	sources []*goose.Source // by version
}

func newSet(db *sqlx.DB, table string, files fs.FS, options ...goose.ProviderOption) (*set, error) {
	s := &set{db: db, table: table, files: withoutBOM{innermost(files)}, options: options}
	provider, err := goose.NewProvider(goose.DialectPostgres, db.DB, s.files, options...)
	if err != nil {
		return nil, fmt.Errorf("migrations: %w", err)
	}
	s.sources = provider.ListSources()
	return s, nil
}

// innermost enters the folders with which an embed.FS begins.
func innermost(files fs.FS) fs.FS {
	entries, _ := fs.ReadDir(files, ".") // goose reports a folder that cannot be read
	if len(entries) != 1 || !entries[0].IsDir() {
		return files
	}
	inner, err := fs.Sub(files, entries[0].Name())
	if err != nil {
		return files
	}
	return innermost(inner)
}

// pending includes a number lower than one that is applied, as branches merge
// in any order.
func (s *set) pending(ctx context.Context, db *sqlx.DB) ([]*goose.Source, error) {
	applied, err := s.applied(ctx, db)
	return s.without(applied), err
}

// findTable returns the version table's name with its schema, or "" if there is
// none yet. It searches the whole path, where goose looks only in the first
// schema, and so starts afresh once a migration has created that of "$user".
func (s *set) findTable(ctx context.Context, db *sqlx.DB) (table string, err error) {
	err = db.GetContext(ctx, &table, `SELECT coalesce(
		(SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = to_regclass($1)), '')`,
		s.table)
	return table, err
}

// provider returns a goose that calls beforeRecording after a migration's last
// statement, on its connection and in its transaction if it has one.
func (s *set) provider(ctx context.Context, beforeRecording hook) (*goose.Provider, error) {
	table, err := s.findTable(ctx, s.db)
	if err != nil {
		return nil, err
	}
	exists := table != ""
	if !exists {
		var schema string
		if err := s.db.GetContext(ctx, &schema, "SELECT coalesce(quote_ident(current_schema()), '')"); err != nil {
			return nil, err
		}
		if schema == "" {
			return nil, errors.New("search_path names no schema that exists; create one")
		}
		table = schema + "." + s.table
	}
	store, err := database.NewStore(database.DialectPostgres, table)
	if err != nil {
		return nil, err
	}
	options := append(slices.Clone(s.options), goose.WithStore(versionTable{store, exists, beforeRecording}))
	return goose.NewProvider(goose.DialectCustom, s.db.DB, s.files, options...)
}

type hook func(context.Context, database.DBTxConn) error

// A versionTable is goose's, with a say in what is recorded.
type versionTable struct {
	database.Store
	exists          bool
	beforeRecording hook
}

func (v versionTable) TableExists(context.Context, database.DBTxConn) (bool, error) {
	return v.exists, nil
}

func (v versionTable) Insert(ctx context.Context, db database.DBTxConn, request database.InsertRequest) error {
	if request.Version > 0 { // goose begins a new table with 0
		if err := v.beforeRecording(ctx, db); err != nil {
			return err
		}
	}
	return v.Store.Insert(ctx, db, request)
}

func (v versionTable) Delete(ctx context.Context, db database.DBTxConn, version int64) error {
	if err := v.beforeRecording(ctx, db); err != nil {
		return err
	}
	return v.Store.Delete(ctx, db, version)
}
