package track

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Lookup implements sqlhost.Database.
func (db *Database) Lookup(
	ctx context.Context, name sqlhost.Column, among []string, add func(string),
) (found bool, err error) {
	var catalog *schema.Catalog
	if err := db.borrow(ctx, func(conn Conn) error {
		p, err := db.plannerFor(ctx, conn)
		if err == nil {
			catalog = p.catalog
		}
		return err
	}); err != nil || catalog.Tables[name.Table] == nil {
		return false, err
	}
	t := catalog.Tables[name.Table]
	c := t.Column(name.Name)
	switch {
	case c == nil || c.Class == "":
		return true, fmt.Errorf("%s has no column %s of integers, UUIDs or plain text", t.Name, name.Name)
	case t.Opaque != "" || t.Uncached != "" && !t.NeverCache:
		return true, fmt.Errorf("its rows may depend on who asks, since %s", cmp.Or(t.Opaque, t.Uncached))
	}
	query, args := "SELECT "+c.Spelled+" FROM "+t.Spelled+" WHERE "+c.Spelled+" IS NOT NULL", []string(nil)
	if among != nil {
		var list string
		if list, args = listOf(catalog.Dialect.Family, c, among); list == "" {
			return true, nil
		}
		query += " AND " + c.Spelled + " IN (" + list + ")"
	}
	return true, db.withSession(ctx, func(s *Session) error {
		return s.ask(ctx, query, func(row []string) { add(row[0]) }, args...)
	})
}

// listOf leaves out the ids that the column can't hold, for which the database would fail the whole query.
func listOf(family syntax.Family, c *schema.Column, ids []string) (list string, args []string) {
	var items []string
	for _, id := range ids {
		n, err := strconv.ParseInt(id, 10, 64)
		_, fits := c.Append(nil, id)
		switch {
		case c.Class == schema.Integer && err == nil: // written in, since a parameter would have to fit the column
			items = append(items, strconv.FormatInt(n, 10))
		case c.Class == schema.Integer, c.Class == schema.UUID && (!fits || len(id) != 36):
		case family == syntax.PostgreSQL:
			args = append(args, id)
			items = append(items, "$"+strconv.Itoa(len(args)))
		default:
			args, items = append(args, id), append(items, "?")
		}
	}
	return strings.Join(items, ", "), args
}
