package schema

import (
	"context"
	"errors"
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Identity is what a new connection says of itself.
type Identity struct {
	syntax.Dialect
	Database string
	// Session has the user and the settings that can change a result.
	Session string
	Replica bool
	// ManualCommit is set if every statement is in a transaction, and DirtyReads if it sees those of others.
	ManualCommit, DirtyReads bool
}

// Identify asks a connection. family is Other unless an earlier one has told.
func Identify(ctx context.Context, ask Querier, family syntax.Family) (id Identity, err error) {
	if id.Family = family; family == syntax.Other {
		if id.Family, err = familyOf(ctx, ask); err != nil {
			return id, err
		}
	}
	switch id.Family {
	case syntax.PostgreSQL:
		err = ask(ctx, postgresIdentity, func(row []string) {
			id.Database, id.Replica, id.Backslashes = row[0], row[1] == "true", row[2] == "off"
			id.Session = strings.Join(row, "\x00")
		})
	case syntax.MySQL:
		err = ask(ctx, mysqlIdentity, func(row []string) {
			id.Database, id.Replica, id.ManualCommit = row[0], row[1] != "0", row[2] == "0"
			id.Backslashes = !strings.Contains(row[3], "NO_BACKSLASH_ESCAPES")
			id.DirtyReads = strings.Contains(row[4], "UNCOMMITTED")
			id.DoubleQuotedStrings = !strings.Contains(row[3], "ANSI_QUOTES")
			id.Session = strings.Join(row, "\x00")
		})
	}
	return id, err
}

func familyOf(ctx context.Context, ask Querier) (syntax.Family, error) {
	var version string
	err := ask(ctx, "SELECT version()", func(row []string) { version = row[0] })
	switch {
	case err != nil:
		if other := ask(ctx, "SELECT sqlite_version()", func([]string) {}); other != nil {
			return syntax.Other, errors.Join(err, other)
		}
		return syntax.SQLite, nil
	case strings.HasPrefix(version, "PostgreSQL "):
		return syntax.PostgreSQL, nil
	case ask(ctx, "SELECT @@innodb_read_only", func([]string) {}) == nil:
		return syntax.MySQL, nil
	}
	return syntax.Other, ctx.Err()
}
