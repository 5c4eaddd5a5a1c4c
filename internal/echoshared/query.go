// Package echoshared is what the adapters for echo v4 and v5 have in common.
package echoshared

import (
	"maps"
	"net/http"
	"net/url"
)

// Context is the part of echo's Context that both versions spell alike.
type Context interface {
	Request() *http.Request
	SetRequest(*http.Request)
	QueryParams() url.Values
}

// SetRequest also replaces echo's own copy of the query, from which a handler could read hidden parameters.
func SetRequest(c Context, r *http.Request) {
	changed := r.URL.RawQuery != c.Request().URL.RawQuery
	c.SetRequest(r)
	if changed {
		cached := c.QueryParams()
		clear(cached)
		maps.Copy(cached, r.URL.Query())
	}
}
