package core

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/route"
)

// Explanation says what the cache makes of a request.
type Explanation struct {
	// Rule is empty if none matches.
	Rule string `json:"rule"`
	// State is "fresh", "stale", "absent" (from this instance's memory), "bypass", "no rule",
	// or "scoped" where it depends on who asks.
	State string `json:"state"`
	// Reason says why the request is not cached, and Fix what could be done.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
	// Keyed, Visible and Hidden name the parts of the request by what a fill gets to see.
	Keyed   []string `json:"keyed"`
	Visible []string `json:"visible"`
	Hidden  []string `json:"hidden"`
	// Status, Age and FreshFor describe the entry, if there is one.
	Status   int           `json:"status"`
	Age      time.Duration `json:"age"`
	FreshFor time.Duration `json:"fresh_for"`
}

// Explain runs no handler and no middleware. A rule that is mounted without a Route can't be
// found by path, so give its name; otherwise leave ruleName empty.
func (c *Cache) Explain(r *http.Request, ruleName string) Explanation {
	rule := c.ruleFor(r, ruleName)
	if rule == nil {
		return Explanation{State: "no rule", Fix: "Add a rule for this route. If one is mounted on it without a Route, choose it by name."}
	}
	e := Explanation{Rule: rule.Name, State: "absent"}
	e.sortParts(&rule.keying, r)
	key, why := []byte(nil), reason{kind: "no-scope"} // a ScopeFunc needs the app's authentication to have run
	if rule.Scope == nil {
		key, why = rule.key(nil, nil, r, nil)
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		why = reason{kind: "method"}
	}
	if rule.Shadow && why.kind == "" {
		why = reason{kind: "shadow"}
	}
	if why.kind != "" {
		e.State = "bypass"
	} else if en := c.entryFor(rule, key, r); en != nil {
		if condition, stale := c.engine.Judge(en); condition != engine.Gone {
			e.State, e.Status, e.Age = "stale", responseOf(en).status, en.AgeAt(c.engine.Clock.Now())
			if condition == engine.Fresh {
				e.State, e.FreshFor = "fresh", min(-stale, maxDuration)
			}
		}
	} else {
		why = parseReason(c.engine.LastObstacle(string(key)).Reason)
	}
	e.Reason, e.Fix = why.String(), fixes[why.kind]
	if e.Fix == "" && rule.record.Requests() == 0 {
		e.Fix = "No request has reached this rule. If some should have, check that the middleware is mounted, and on gin before the routes are added."
	}
	if why.kind == "no-scope" {
		e.State, e.Reason, e.Fix = "scoped", "", ""
	}
	return e
}

func (c *Cache) entryFor(rule *rule, key []byte, r *http.Request) *engine.Entry {
	en := c.engine.Peek(rule.policy, string(key))
	if en != nil && !responseOf(en).suits(r) {
		return c.engine.Peek(rule.policy, string(variantKey(nil, key, appendVariant(nil, responseOf(en).vary, r.Header))))
	}
	return en
}

func (c *Cache) ruleFor(r *http.Request, name string) *rule {
	method := cmp.Or(r.Method, http.MethodGet)
	if method == http.MethodHead {
		method = http.MethodGet
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range append([]*table{c.table.Load()}, c.mounted...) {
		if i := slices.IndexFunc(t.rules, func(r *rule) bool { return r.Name == name }); i >= 0 {
			return t.rules[i]
		}
		if found := t.routes.Match(method, route.Path{Text: RoutingPath(r), Escaped: r.URL.RawPath != ""}); found != nil && name == "" {
			return found
		}
	}
	return nil
}

func (e *Explanation) sortParts(k *keying, r *http.Request) {
	path, _ := receivedURL(r)
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	e.Keyed = []string{"scheme " + scheme, "host " + r.Host, "path " + path}
	if k.scoped {
		e.Keyed = append(e.Keyed, "scope")
	}
	note := func(part string, isKeyed bool) {
		if isKeyed {
			e.Keyed = append(e.Keyed, part)
		} else {
			e.Hidden = append(e.Hidden, part)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.URL.Query())) {
		note("parameter "+name, k.keysParam(name))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		switch how := k.treat(name, nil); how {
		case visible:
			e.Visible = append(e.Visible, "header "+name)
		case byCookie:
			for cookie := range cookies(r.Header[name]) {
				note("cookie "+cookie, slices.Contains(k.cookies, cookie))
			}
		default:
			note("header "+name, how == keyed)
		}
	}
}
