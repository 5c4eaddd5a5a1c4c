package track

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/avalanche/avalanche/internal/sqlhost"
)

func report(caller sqlhost.Caller, err error) {
	switch {
	case err == nil:
		caller.Fail(sqlhost.Recovered)
	case errors.Is(err, driver.ErrBadConn): // database/sql tries another connection
		caller.Fail(sqlhost.Retrying)
	case isOutage(err):
		caller.Fail(sqlhost.Outage)
	default:
		caller.Fail(sqlhost.Refused)
	}
}

var (
	// The classes of SQLSTATE for a lost connection, a lack of resources, a timeout or shutdown, and a system error.
	outageClasses = []string{"08", "53", "57", "58"}
	// MySQL's and SQLite's drivers offer no interface to ask, and this package links neither.
	outageTexts = []string{
		"invalid connection", "bad connection", "conn closed", "too many connections", "server shutdown",
		"was interrupted", "was killed", "lock wait timeout", "database is locked", "disk i/o error",
	}
)

// isOutage reports whether an error lies with the database rather than with the statement.
func isOutage(err error) bool {
	var withState interface{ SQLState() string }
	if errors.As(err, &withState) {
		return slices.ContainsFunc(outageClasses, func(class string) bool {
			return strings.HasPrefix(withState.SQLState(), class)
		})
	}
	_, isNetwork := errors.AsType[net.Error](err) // a context's deadline too
	text := strings.ToLower(err.Error())
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		slices.ContainsFunc(outageTexts, func(part string) bool { return strings.Contains(text, part) })
}

// isLost reports whether the server may yet carry out a statement that has failed.
func isLost(err error) bool { return errors.Is(err, context.Canceled) || isOutage(err) }
