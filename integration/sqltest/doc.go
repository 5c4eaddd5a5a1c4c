// Package sqltest tests sqlcache on real SQLite, PostgreSQL and MariaDB, against the same statements uncached.
package sqltest
