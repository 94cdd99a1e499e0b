package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// A CREATE INDEX CONCURRENTLY that fails or is interrupted leaves an invalid
// index, which serves no query and may enforce nothing. Run again with IF NOT
// EXISTS, it takes that for success.

const identifier = `(?:"(?:[^"]|"")+"|[\pL_][\pL\d_$]*)`

var (
	downSection = regexp.MustCompile(`(?ism)^\s*--\s*\+goose\s+down\b.*`)
	comments    = regexp.MustCompile(`(?s)('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/`)
	skipsIndex  = regexp.MustCompile(`(?i)\bINDEX\s+CONCURRENTLY\s+IF\s+NOT\s+EXISTS\b`)
	createIndex = regexp.MustCompile(`(?i)\bCREATE\s+(?:UNIQUE\s+)?INDEX\s+(?:CONCURRENTLY\s+)?` +
		`(?:IF\s+NOT\s+EXISTS\s+)?(` + identifier + `)\s+ON\s+(?:ONLY\s+)?` +
		`(?:(` + identifier + `)\s*\.\s*)?(` + identifier + `)\s*(?:\(|USING\b)`)
	setPath = regexp.MustCompile(`(?i)\b(?:SET\s+(?:SESSION\s+|LOCAL\s+)?(?:search_path\s*(?:=|TO\b)|SCHEMA\s*')|` +
		`set_config\s*\(\s*'search_path')([^;]*)`)
	pathWord = regexp.MustCompile(identifier)
)

// indexes are those that one migration creates.
type indexes struct {
	named []namedIndex

	// unknown says that there may be others: the migration is written in Go,
	// or takes a name from the environment.
	unknown bool
}

// A namedIndex has its names as they are written, quotes included.
type namedIndex struct {
	Name    string   `json:"name"`
	Table   string   `json:"table"`
	Schemas []string `json:"schemas"` // in which to look for the table; none means the connection's path
}

func readIndexes(files fs.FS, source *goose.Source, way direction) (indexes, error) {
	if source.Type != goose.TypeSQL {
		return indexes{unknown: true}, nil
	}
	content, err := fs.ReadFile(files, source.Path)
	if err != nil {
		return indexes{}, err
	}
	text := downSection.ReplaceAllString(string(content), "")
	if way == down {
		text = downSection.FindString(string(content))
	}
	text = comments.ReplaceAllString(text, "$1 ")

	var found indexes
	for _, at := range createIndex.FindAllStringIndex(text, -1) {
		match := createIndex.FindStringSubmatch(text[at[0]:at[1]])
		index := namedIndex{Name: match[1], Table: match[3], Schemas: []string{match[2]}}
		if match[2] == "" {
			index.Schemas = lastPath(text[:at[0]])
		}
		found.named = append(found.named, index)
	}
	found.unknown = skipsIndex.MatchString(createIndex.ReplaceAllString(text, ""))
	return found, nil
}

// lastPath returns the schemas of the last search_path that text sets.
func lastPath(text string) []string {
	paths := setPath.FindAllStringSubmatch(text, -1)
	if paths == nil {
		return nil
	}
	return pathWord.FindAllString(paths[len(paths)-1][1], -1)
}

type invalidIndex struct {
	name     string // with its schema, and quoted
	named    bool   // by the migration
	building bool
}

// invalid lists the invalid indexes of the database. That of a partitioned
// table is left out, as it is meant to be so until all partitions have theirs.
func (x indexes) invalid(ctx context.Context, db database.DBTxConn) ([]invalidIndex, error) {
	named, err := json.Marshal(append([]namedIndex{}, x.named...))
	if err != nil {
		return nil, err
	}
	rows, err := db.QueryContext(ctx, `
		WITH named AS (
			SELECT (parse_ident(name))[1]::name AS name, coalesce(
				(SELECT oid FROM unnest(schemas) WITH ORDINALITY AS path (schema, place), pg_class
					WHERE relnamespace = to_regnamespace(schema) AND relname = (parse_ident("table"))[1]::name
					ORDER BY place LIMIT 1),
				CASE WHEN schemas IS NULL THEN to_regclass("table")::oid END) AS table_id
			FROM json_to_recordset($1) AS written (name text, "table" text, schemas text[]))
		SELECT format('%s.%I', relnamespace::regnamespace, relname),
			EXISTS (SELECT FROM named WHERE name = relname AND table_id = indrelid),
			EXISTS (SELECT FROM pg_stat_progress_create_index
				WHERE index_relid = indexrelid AND datname = current_database())
		FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
		WHERE NOT indisvalid AND relkind = 'i' ORDER BY 1`, string(named))
	if err != nil {
		return nil, fmt.Errorf("look for invalid indexes: %w", err)
	}
	defer rows.Close()
	var all []invalidIndex
	for rows.Next() {
		var index invalidIndex
		if err := rows.Scan(&index.name, &index.named, &index.building); err != nil {
			return nil, err
		}
		all = append(all, index)
	}
	return all, rows.Err()
}

// dropInvalid drops what an earlier try of the migration left, so that the
// migration builds it anew. The server may still be building for a process that
// was killed; then it waits to see how that ends.
func (x indexes) dropInvalid(ctx context.Context, db *sqlx.DB, log *slog.Logger) error {
	for announced := false; len(x.named) > 0; {
		index, found, err := x.firstNamedInvalid(ctx, db)
		if err != nil || !found {
			return err
		}
		if index.building {
			if !announced {
				log.Info("waiting for an index that is still being built", "index", index.name)
				announced = true
			}
			time.Sleep(pollEvery)
			continue
		}
		log.Warn("rebuilding an index that an earlier try left invalid", "index", index.name)
		if _, err := db.ExecContext(ctx, "DROP INDEX CONCURRENTLY "+index.name); err != nil {
			return fmt.Errorf("the index %s is invalid; drop it, and start again: %w", index.name, err)
		}
	}
	return nil
}

func (x indexes) firstNamedInvalid(ctx context.Context, db *sqlx.DB) (_ invalidIndex, found bool, err error) {
	all, err := x.invalid(ctx, db)
	for _, index := range all {
		if index.named {
			return index, true, err
		}
	}
	return invalidIndex{}, false, err
}

// checkValid returns an error if the migration, which has just run, may have
// taken an invalid index for one of its own.
func (x indexes) checkValid(ctx context.Context, db database.DBTxConn, inTx bool) error {
	anyMayBeIts := x.unknown && !inTx // a transaction builds nothing concurrently
	if len(x.named) == 0 && !anyMayBeIts {
		return nil
	}
	all, err := x.invalid(ctx, db)
	if err != nil {
		return err
	}
	var remedies []string
	for _, index := range all {
		if index.named || anyMayBeIts && !index.building {
			remedies = append(remedies, "DROP INDEX CONCURRENTLY "+index.name+";")
		}
	}
	if remedies == nil {
		return nil
	}
	return fmt.Errorf("not recorded, because an unfinished build left an invalid index; start again after: %s",
		strings.Join(remedies, " "))
}
