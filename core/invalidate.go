package core

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/pipeline"
)

var (
	// ErrNotPropagated means that an invalidation holds on this instance, but perhaps not yet on the others.
	// What Redis has not taken stays queued and is sent when it returns, as long as this process lives.
	ErrNotPropagated = engine.ErrNotPropagated
	// ErrUnconfirmed is the kind of ErrNotPropagated where Redis has the invalidation, but some instance has not
	// confirmed it in time. There is no need to repeat the call.
	ErrUnconfirmed = engine.ErrUnconfirmed
)

// Invalidate removes every entry that has one of the tags, fills in flight included, and waits until all live
// instances have done so. The tag "name:id" also adds the id to the filter of that name.
//
// Call it after the commit. Given a request's context, it allows for a commit later in that request, and keeps the
// entries from being stored until the request has ended.
func (c *Cache) Invalidate(ctx context.Context, tags ...string) error {
	return c.invalidate(ctx, cachetrace.InvalidationInfo{Tags: tags}, pipeline.TagChanges(ledger.Remove, tags))
}

// Expire is the soft form of Invalidate: the entries become stale, and may still be served where their rule allows
// that.
func (c *Cache) Expire(ctx context.Context, tags ...string) error {
	return c.invalidate(ctx, cachetrace.InvalidationInfo{Tags: tags, Soft: true},
		pipeline.TagChanges(ledger.Expire, tags))
}

func (c *Cache) invalidate(ctx context.Context, info cachetrace.InvalidationInfo, changes []ledger.Change) error {
	return c.pipeline.Invalidate(ctx, engine.Invalidation{InvalidationInfo: info, Changes: changes})
}

// InvalidateURL removes the entries of paths or URLs, as clients request them, on every host.
// Without a query, it removes a path's entries whatever their query.
func (c *Cache) InvalidateURL(ctx context.Context, urls ...string) error {
	var tags []ledger.Tag
	for _, text := range urls {
		u, err := url.Parse(text)
		if err == nil && u.Host != "" && u.Path == "" {
			u.Path = "/"
		}
		if err != nil || !strings.HasPrefix(u.Path, "/") {
			return fmt.Errorf(`avalanche: %q is neither a path that starts with "/" nor a whole URL`, text)
		}
		tags = append(tags, pipeline.URLTags(u)...)
	}
	return c.invalidate(ctx, cachetrace.InvalidationInfo{URLs: urls},
		append(pipeline.Removals(tags), pipeline.QueryRemovals(tags)...))
}

// InvalidateRule removes the entries of a rule or loader, given its Name or, if it has none, its Route.
// A cache that has rules refuses a name that is not among them; one with none, such as a worker's, takes it on trust.
func (c *Cache) InvalidateRule(ctx context.Context, name string) error {
	if r, err := c.findRule(name); err == nil {
		name = r.Name
	} else if len(c.liveRules()) > 0 {
		return err
	}
	return c.invalidate(ctx, cachetrace.InvalidationInfo{Rule: name},
		pipeline.Removals([]ledger.Tag{ledger.Hash(ledger.Rule, name)}))
}

// InvalidateAll removes every entry. The guard then decides how fast they are filled again.
func (c *Cache) InvalidateAll(ctx context.Context) error {
	return c.invalidate(ctx, cachetrace.InvalidationInfo{All: true}, pipeline.Removals([]ledger.Tag{ledger.Everything}))
}
