// Package sqlcache opens a database/sql handle whose writes invalidate the cache by themselves.
//
//	db, err := sqlcache.Open(cache, "pgx", dsn) // in place of sql.Open
//
// Pages and loader values are then tagged with the rows that they read, and each commit clears those that it may have
// changed, on all instances, before it returns. On a rule with CacheQueries, SELECTs are answered from memory too.
// It works on PostgreSQL, MySQL, MariaDB and SQLite, with any of their drivers. Its settings are [core.SQL].
package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"time"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// Open is [sql.Open] for a cache. Like that, it makes no connection yet.
func Open(cache *core.Cache, driverName, dataSourceName string) (*sql.DB, error) {
	plain, err := sql.Open(driverName, dataSourceName) // the only way to find a registered driver
	if err != nil {
		return nil, err
	}
	var inner driver.Connector = dsnConnector{plain.Driver(), dataSourceName}
	if err := plain.Close(); err != nil {
		return nil, err
	}
	if d, ok := inner.Driver().(driver.DriverContext); ok {
		if inner, err = d.OpenConnector(dataSourceName); err != nil {
			return nil, err
		}
	}
	return OpenDB(cache, inner), nil
}

// OpenDB is [sql.OpenDB] for a cache.
func OpenDB(cache *core.Cache, inner driver.Connector) *sql.DB {
	c := &connector{source: source{inner: inner}}
	c.db = track.New(cache.SQLHost(), c.borrow)
	c.own, c.app = sql.OpenDB(&c.source), sql.OpenDB(c)
	c.own.SetMaxOpenConns(2) // a filter's scan, and one for all else
	c.own.SetConnMaxIdleTime(time.Second)
	c.db.Attach()
	return c.app
}

type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }

// source makes connections that reach the database only when they have to.
type source struct {
	inner driver.Connector
	db    *track.Database
}

func (s *source) Connect(ctx context.Context) (driver.Conn, error) {
	return &conn{source: s, checkout: ctx}, nil
}

// Driver is the app's own, which some ORMs look at.
func (s *source) Driver() driver.Driver { return s.inner.Driver() }

// connector is the source of the app's handle.
type connector struct {
	source
	// own has the connections for the catalog and the filters.
	own, app *sql.DB
}

func (c *connector) borrow(ctx context.Context, use func(track.Conn) error) error {
	pool := c.own
	if c.db.SharesPool() {
		pool = c.app
	}
	pooled, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = pooled.Close() }()
	return pooled.Raw(func(raw any) error { return use(raw.(*conn)) })
}

// Close is called when the app closes its handle.
func (c *connector) Close() error {
	c.db.Close()
	err := c.own.Close()
	if closer, ok := c.inner.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return err
}
