package pipeline

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/header"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/route"
)

func isSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return true
	}
	return false
}

// End implements adapter.Mount.
// A write that sends its client to a page has perhaps created it, so a cached 404 for it is removed.
func (m *Mount) End(w http.ResponseWriter, r *http.Request) {
	if m.engine.LeaveRequest(r); isSafe(r.Method) {
		return
	}
	paths := slices.DeleteFunc(pointedTo(r, w.Header().Values), func(path string) bool { return !m.mayCache(path) })
	if len(paths) > 0 {
		what := engine.Invalidation{Changes: Removals(missingTags(paths...))}
		what.URLs = paths
		_ = m.invalidateWrite(r, what, new(time.Duration)) // the header has been sent
	}
}

func (p *Pipeline) mayCache(path string) bool {
	return slices.ContainsFunc(p.allMounts(), func(m *Mount) bool {
		r := m.table.Load().match(http.MethodGet, route.Path{Text: path, Escaped: true})
		return r != nil && r.Caches
	})
}

// pointedTo returns the paths on this host that a write's response names, which RFC 9111 invalidates (section 4.4).
func pointedTo(r *http.Request, response func(name string) []string) (paths []string) {
	for _, name := range [...]string{"Location", "Content-Location"} {
		text := header.First(response(name))
		if text == "" {
			continue
		}
		path, _ := reqkey.ReceivedURL(r)
		to, err := (&url.URL{Path: decodedPath(path)}).Parse(text)
		if err == nil && (to.Host == "" || isHost(to, r.Host) || isHost(to, r.Header.Get("X-Forwarded-Host"))) {
			paths = append(paths, "/"+strings.TrimPrefix(to.EscapedPath(), "/"))
		}
	}
	return paths
}

func isHost(u *url.URL, host string) bool {
	return strings.EqualFold(u.Hostname(), (&url.URL{Host: host}).Hostname())
}

// invalidate carries out a write's invalidations. Its response is still held back, unless it is a stream:
// then this is called both before its first byte and after its last.
func (x *Exchange) invalidate(status int) {
	if status >= 400 {
		return
	}
	var tags []ledger.Tag
	var what engine.Invalidation
	if !isSafe(x.r.Method) && !x.rule.isReadOnly() {
		named := pointedTo(x.r, x.out.Fields.Get)
		tags = missingTags(named...)
		// Logins and search forms redirect too, and must not empty the page that they lead to.
		if status >= 300 {
			named = nil
		}
		if x.clearsURL {
			path, _ := reqkey.ReceivedURL(x.r)
			named = append(named, path)
		}
		what.URLs = named
		for _, path := range named {
			tags = appendPathTags(tags, path)
		}
		if x.engine().Attributing() && !x.owner.Wrote() { // so what it has changed is unknown to sqlcache
			what.Changes = QueryRemovals(tags)
		}
	}
	if rule := x.rule; rule != nil && (x.bypassReason.Kind == reason.Method || rule.Pattern.Method == http.MethodGet) {
		for _, t := range rule.Invalidates {
			texts, why := x.expand(t)
			if why.Given() {
				rule.Record.Advise(why)
			}
			what.Tags = append(what.Tags, texts...)
		}
	}
	what.Changes = slices.Concat(what.Changes, Removals(tags), TagChanges(ledger.Remove, what.Tags))
	if len(what.Changes) > 0 {
		x.unconfirmed = x.mount.invalidateWrite(x.r, what, &x.waited) != nil
	}
}

// invalidateWrite waits for what is left of the request's budget, also if its client has gone.
// What Redis can't take now stays queued, and its going away has raised an alarm.
func (p *Pipeline) invalidateWrite(r *http.Request, what engine.Invalidation, waited *time.Duration) error {
	defer func(began time.Time) { *waited += time.Since(began) }(time.Now())
	return p.engine.Invalidate(context.WithoutCancel(r.Context()), requestOf(r.Context()), what, p.redisBudget-*waited)
}

func (req *request) beginWrite(t *Table) (*Exchange, bool) {
	method := req.r.Method
	rule, reader := t.match(method, req.path), t.match(http.MethodGet, req.path)
	// Routers can be set to forgive extra slashes, and a write that they accept must still invalidate.
	if clean := req.cleanPath(); rule == nil && clean != req.path {
		if rule = t.match(method, clean); rule != nil {
			req.path = clean
		}
		reader = cmp.Or(reader, t.match(http.MethodGet, clean))
	}
	safe := isSafe(method)
	// A caching rule that names no method is about reads, unless it also says what a write invalidates.
	if rule != nil && rule.Pattern.Method == "" && (safe || rule.Caches && len(rule.Invalidates) == 0) {
		rule = nil
	}
	cachedPath := !safe && reader != nil && reader.Caches
	if rule == nil && !cachedPath {
		return nil, false
	}
	parent := engine.RunOf(req.r.Context())
	refused, waited := rule.enforceLimits(req.w, req.r, parent)
	if refused {
		return nil, true
	}
	return &Exchange{
		request: *req, rule: rule, bypassReason: reason.Of(reason.Method), parent: parent, waited: waited,
		clearsURL: cachedPath,
	}, false
}
