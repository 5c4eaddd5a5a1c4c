package pipeline

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/avalanche/avalanche/core/adapter"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/response"
	"github.com/avalanche/avalanche/core/internal/route"
)

// Mount is one place where the cache sits in a router.
type Mount struct {
	*Pipeline
	table *atomic.Pointer[Table]
	// keyID is in every key, since two routers may answer one URL differently.
	keyID   uint64
	servers servers
}

// NewMount serves a table or, given nil, whichever one SetTable has been given last. site is where the app mounts it.
func (p *Pipeline) NewMount(site string, t *Table) *Mount {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := &Mount{Pipeline: p, table: &p.mainTable, keyID: Fingerprint([]string{site, fmt.Sprint(len(p.mounts))})}
	if t != nil {
		m.table = new(atomic.Pointer[Table])
		m.table.Store(t)
	}
	p.mounts = append(p.mounts, m)
	return m
}

// request is a request as it reaches a mount.
type request struct {
	mount     *Mount
	framework *adapter.Framework
	w         http.ResponseWriter
	r         *http.Request
	frame     adapter.Frame
	path      route.Path
}

// Begin implements adapter.Mount.
func (m *Mount) Begin(
	f *adapter.Framework, w http.ResponseWriter, r *http.Request, frame adapter.Frame, path string,
) (adapter.Exchange, bool) {
	req := &request{mount: m, framework: f, w: w, r: r, frame: frame}
	req.path.Text, req.path.Escaped = path, r.URL.RawPath != "" && path == r.URL.RawPath
	t := m.table.Load()
	var x *Exchange
	var answered bool
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		x, answered = req.beginWrite(t)
	} else if rule := t.match(http.MethodGet, req.path); rule != nil {
		x, answered = req.beginRead(t, rule, nil)
	} else {
		x, answered = req.beginUnmatched(t)
	}
	if x != nil {
		return x, false
	}
	if !answered {
		m.engine.Enter(r, nil) // until End
	}
	return nil, answered
}

func (req *request) beginUnmatched(t *Table) (x *Exchange, answered bool) {
	rule, confirmed := req.matchLoosely(t)
	if rule == nil {
		return nil, false
	}
	x, answered = req.beginRead(t, rule, new(req.route(t)))
	if x != nil && !confirmed {
		x.bypassReason = reason.Of(reason.Path)
	}
	return x, answered
}

// beginRead answers a hit or returns an Exchange. routed is nil until the router has been asked. A hit on a rule
// without rate limits does not need that: an entry in memory shows that its URL is the rule's.
func (req *request) beginRead(t *Table, rule *Rule, routed *routerMatch) (*Exchange, bool) {
	if routed == nil && rule.limited() {
		return req.beginRouted(t, rule, req.route(t))
	}
	parent := engine.RunOf(req.r.Context())
	refused, waited := rule.enforceLimits(req.w, req.r, parent)
	if refused {
		return nil, true
	}
	var room [512]byte
	signature, isWarmUp := req.serverID()
	view := reqkey.View{Server: signature}
	keying, scope := rule.keyingFor(req.r, req.frame)
	key, why := rule.key(req.mount.keyPrefix(room[:0], rule), keying, req.r, req.w.Header(), scope, &view)
	// Under another run, a hit would be stored again without its tags, or would stop a refresh.
	// Warm-up needs to hear how it was answered.
	if !why.Given() && parent == nil && !isWarmUp && !rule.Shadow && rule.hit(req.w, req.r, keying, key, &view) {
		return nil, true
	}
	if routed == nil {
		if routed = new(req.route(t)); routed.excludes(rule) {
			return req.beginRouted(t, rule, *routed)
		}
	}
	return &Exchange{
		request: *req, rule: rule, routed: *routed, keying: keying, scope: scope, key: string(key), view: view,
		bypassReason: why, parent: parent, waited: waited,
	}, false
}

func (req *request) beginRouted(t *Table, rule *Rule, routed routerMatch) (*Exchange, bool) {
	if routed.excludes(rule) {
		if rule = cmp.Or(routed.rules.Match(http.MethodGet, req.path), t.catchAll); rule == nil {
			return nil, false
		}
	}
	return req.beginRead(t, rule, &routed)
}

func (m *Mount) keyPrefix(b []byte, r *Rule) []byte {
	return binary.BigEndian.AppendUint64(b, r.KeyID^m.keyID)
}

func (r *Rule) keyingFor(req *http.Request, frame adapter.Frame) (_ *reqkey.Keying, scope string) {
	if r.Scope == nil || !r.Caches || r.Record.Off.Load() {
		return &r.Guests, ""
	}
	if scope = r.Scope(req, frame); scope == "" && r.Guests.Public {
		return &r.Guests, ""
	}
	return &r.Members, scope
}

func (r *Rule) key(
	b []byte, k *reqkey.Keying, req *http.Request, above http.Header, scope string, v *reqkey.View,
) ([]byte, reason.Reason) {
	switch {
	case !r.Caches:
		return nil, reason.Of(reason.LimitsOnly)
	case r.Record.Off.Load():
		return nil, reason.Of(reason.SwitchedOff)
	case scope == "" && r.Scope != nil && !r.Guests.Public:
		return nil, reason.Of(reason.NoScope)
	}
	return k.Append(b, req, above, scope, v)
}

// hit answers from memory, with one allocation.
func (r *Rule) hit(w http.ResponseWriter, req *http.Request, k *reqkey.Keying, key []byte, v *reqkey.View) bool {
	en, now := r.engine.Hit(r.Policy, key)
	if en != nil && (response.Of(en).Vary != nil || response.Of(en).Form.Traits != v.Traits ||
		!response.Of(en).CameThrough(v.Server)) {
		en, now = r.hitVariant(en, now, req, k, key, v)
	}
	if en == nil || response.Of(en).Err != nil {
		return false
	}
	r.engine.CountHit(req.Context(), en)
	res := response.Of(en)
	status, body := res.Prepare(w, req, v, r.Gzip, statusHit, res.FormatAge(en.AgeAt(now)))
	if response.Send(w, status, body); res.HasGrown() {
		r.engine.Reweigh(en)
	}
	return true
}
