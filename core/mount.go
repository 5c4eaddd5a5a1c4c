package core

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/route"
)

// RunKey is the context key through which Tag, SetTTL, NoStore and loaders find the fill that they are part of.
// An adapter whose framework has a context type of its own copies the value there.
const RunKey = engine.RunKey

// Mount is one place where the cache sits in a router. Adapters make one for each middleware.
type Mount struct {
	// ReturnsErrors says that the framework's handlers answer by returning errors, as echo's do.
	// Such an error is stored like a response and returned again on a hit. Set it before the first request.
	ReturnsErrors bool

	cache *Cache
	table *atomic.Pointer[table]
}

// Mount serves the given rules or, with none, the cache's table. Like a router that is
// given a bad route, it panics if a rule is not valid.
func (c *Cache) Mount(rules ...Rule) *Mount {
	if len(rules) == 0 {
		return &Mount{cache: c, table: &c.table}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	rules = slices.Clone(rules)
	for i := range rules {
		if rules[i].Route == "" && rules[i].Name == "" {
			rules[i].Name = c.freeName(mountSite())
		}
	}
	t, err := newTable(&c.config, rules, true, nil)
	if err != nil {
		panic(fmt.Errorf("avalanche: %w", err))
	}
	for _, r := range t.rules {
		c.activate(r, decodeResponse)
	}
	m := &Mount{cache: c, table: new(atomic.Pointer[table])}
	m.table.Store(t)
	c.mounted = append(c.mounted, t)
	return m
}

func (c *Cache) freeName(base string) string {
	name := base
	for n := 2; c.records[name] != nil; n++ {
		name = fmt.Sprintf("%s#%d", base, n)
	}
	return name
}

// mountSite is the file and line of the app's call that led to Mount.
func mountSite() string {
	var callers [8]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(4, callers[:])]) // from the adapter's caller
	frame, _ := frames.Next()
	if strings.HasSuffix(frame.File, "/avalanche.go") && strings.Contains(frame.Function, "/avalanche.") {
		frame, _ = frames.Next()
	}
	return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
}

// RoutingPath is the path that most routers match: the escaped one, where decoding it would change its meaning.
func RoutingPath(r *http.Request) string {
	if r.URL.RawPath != "" {
		return r.URL.RawPath
	}
	return r.URL.Path
}

// Begin answers a request if it can do so at once. Otherwise it returns an Exchange to forward,
// or nil if the request is none of the cache's business. path is the one that the router matches.
func (m *Mount) Begin(w http.ResponseWriter, r *http.Request, frame Frame, path string) (x *Exchange, answered bool) {
	t, routed := m.table.Load(), route.Path{Text: path, Escaped: r.URL.RawPath != "" && path == r.URL.RawPath}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return m.beginWrite(t, w, r, frame, routed)
	}
	rule := t.match(http.MethodGet, routed)
	if rule == nil {
		return nil, false
	}
	return m.beginRead(rule, w, r, frame, routed)
}

func (m *Mount) beginRead(rule *rule, w http.ResponseWriter, r *http.Request, frame Frame, path route.Path) (*Exchange, bool) {
	parent := engine.RunOf(r.Context())
	refused, waited := rule.refuses(w, r, parent)
	if refused {
		return nil, true
	}
	var room [512]byte
	key, why := rule.key(room[:0], w.Header(), r, frame)
	// Under another run, a hit would be stored again without its tags, or would stop a refresh.
	if why.kind == "" && parent == nil && !rule.Shadow && rule.hit(w, r, key) {
		return nil, true
	}
	return &Exchange{mount: m, rule: rule, w: w, r: r, frame: frame, path: path, key: string(key), bypass: why, parent: parent, waited: waited}, false
}

func (r *rule) key(b []byte, above http.Header, req *http.Request, frame Frame) ([]byte, reason) {
	var scope string
	switch {
	case !r.caches:
		return nil, reason{kind: "limits-only"}
	case r.record.off.Load():
		return nil, reason{kind: "switched-off"}
	case r.Scope != nil:
		scope = r.Scope(Caller{req, frame})
	}
	return r.keying.appendKey(b, req, above, scope)
}

// hit answers from memory, with one allocation.
func (r *rule) hit(w http.ResponseWriter, req *http.Request, key []byte) bool {
	en, now := r.cache.engine.Hit(r.policy, key)
	if en != nil && responseOf(en).vary != nil {
		var variantRoom [256]byte
		if variant := appendVariant(variantRoom[:0], responseOf(en).vary, req.Header); string(variant) != responseOf(en).variant {
			var keyRoom [512]byte
			if en, now = r.cache.engine.Hit(r.policy, variantKey(keyRoom[:0], key, variant)); en != nil && !responseOf(en).suits(req) {
				return false
			}
		}
	}
	if en == nil || responseOf(en).raised != nil {
		return false
	}
	r.record.CountEntry(en, engine.Memory)
	res := responseOf(en)
	status, body := r.prepare(w, req, res, en, statusHit, res.age(en.AgeAt(now)))
	send(w, status, body)
	return true
}

func (m *Mount) beginWrite(t *table, w http.ResponseWriter, r *http.Request, frame Frame, path route.Path) (*Exchange, bool) {
	rule, reader := t.match(r.Method, path), t.match(http.MethodGet, path)
	// Routers can be set to forgive extra slashes, and a write that they accept must still invalidate.
	if clean := (route.Path{Text: cleanPath(path.Text), Escaped: path.Escaped}); rule == nil && clean != path {
		if rule = t.match(r.Method, clean); rule != nil {
			path = clean
		}
		reader = cmp.Or(reader, t.match(http.MethodGet, clean))
	}
	safe := r.Method == http.MethodOptions || r.Method == http.MethodTrace || r.Method == http.MethodConnect
	// A caching rule that names no method is about reads, unless it also says what a write invalidates.
	if rule != nil && rule.pattern.Method == "" && (safe || rule.caches && len(rule.invalidates) == 0) {
		rule = nil
	}
	cachedPath := !safe && reader != nil && reader.caches
	if rule == nil && !cachedPath {
		return nil, false
	}
	parent := engine.RunOf(r.Context())
	refused, waited := rule.refuses(w, r, parent)
	if refused {
		return nil, true
	}
	return &Exchange{mount: m, rule: rule, w: w, r: r, frame: frame, path: path, bypass: reason{kind: "method"}, parent: parent, waited: waited, clearsURL: cachedPath}, false
}
