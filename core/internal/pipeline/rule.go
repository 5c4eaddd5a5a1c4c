package pipeline

import (
	"net/http"
	"sync"
	"time"

	"github.com/ulule/limiter/v3"

	"github.com/avalanche/avalanche/core/adapter"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/monitor"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/response"
	"github.com/avalanche/avalanche/core/internal/route"
)

// Rule is a checked rule, with its defaults filled in. The settings mean what core.Rule's do.
type Rule struct {
	*Pipeline
	Policy *engine.Policy
	Record *monitor.Record

	Name     string
	HasRoute bool // else it is mounted on its routes
	Pattern  route.Pattern
	Caches   bool // else it is for writes, or for limits alone

	// How requests without a scope are keyed, and how those with one are.
	Guests, Members reqkey.Keying
	Scope           func(*http.Request, adapter.Frame) string
	KeySettings     uint64 // equal for rules that key alike
	KeyID           uint64 // starts every key

	NameTag           ledger.Tag
	Tags, Invalidates []route.Template
	FilterTag         route.Template

	Queries  *engine.Policy // nil without CacheQueries
	ReadOnly bool

	FollowHeaders, Shadow bool
	Statuses              []int
	MaxBody               int
	Gzip                  response.GzipPolicy
	Envelope              response.Envelope

	Timeout                 time.Duration // of a bypass
	RequestRate, ClientRate limiter.Rate
	NotFound, Fallback      Substitute
	OwnFallback             bool // not that of Defaults

	routes *routeStates
}

// Start makes the rule ready to serve. It keeps what a rule that it replaces, if that is not nil, has learned.
func (r *Rule) Start(p *Pipeline, policy *engine.Policy, rec *monitor.Record, replaced *Rule) {
	r.Pipeline, r.Policy, r.Record, r.routes = p, policy, rec, new(routeStates)
	if replaced != nil {
		r.routes = replaced.routes
	}
}

func (r *Rule) isReadOnly() bool { return r != nil && r.ReadOnly }

func (r *Rule) limited() bool {
	return !r.Shadow && (r.RequestRate.Limit > 0 || r.ClientRate.Limit > 0)
}

// Table is a set of rules to match requests against.
type Table struct {
	routes   route.Table[Rule]
	catchAll *Rule // a mounted rule with no Route
	rules    []*Rule
	// appRoutes holds an *appRoute for each appRouteKey, and so grows only with the app.
	appRoutes sync.Map
}

// Add adds a rule, unless another one matches the same requests. It then returns that one.
func (t *Table) Add(r *Rule) (conflict *Rule) {
	if !r.HasRoute {
		conflict, t.catchAll = t.catchAll, r
	} else {
		conflict = t.routes.Add(r.Pattern, r)
	}
	t.rules = append(t.rules, r)
	return conflict
}

func (t *Table) match(method string, path route.Path) *Rule {
	if r := t.routes.Match(method, path); r != nil {
		return r
	}
	return t.catchAll
}
