package core

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/pipeline"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/route"
	"github.com/avalanche/avalanche/core/internal/warmup"
	"github.com/avalanche/avalanche/core/internal/wire"
)

var (
	// ErrNotFound is what a load function returns, wrapped or not, for an id that does not exist. That answer is cached
	// too.
	ErrNotFound = errors.New("avalanche: not found")
	// ErrUnavailable means that the guard refused a load, that it timed out or that a filter is unsure of the id,
	// and that nothing stale could stand in.
	ErrUnavailable = errors.New("avalanche: the origin is unavailable")
)

// ID is what a loader's values are found by.
type ID interface {
	~string | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// LoaderConfig describes a Loader. It needs a Name, a Rule with a TTL, and Load, LoadMany or both.
type LoaderConfig[K ID, V any] struct {
	// Name keeps the loader's entries apart, and gives each the tag "name:id".
	// Releases share entries while V's fields and the Codec's type stay the same. Change it if their meaning changes.
	Name string
	// Rule holds the lifetimes, tags, filter and limits. Its tags may name {id}.
	Rule Rule
	// Load returns one value, or ErrNotFound. Others share its result, so its context has none of the caller's values.
	Load func(ctx context.Context, id K) (V, error)
	// LoadMany returns the values that exist among ids. Nil means calling Load for each.
	LoadMany func(ctx context.Context, ids []K) (map[K]V, error)
	// Warm lists ids to load at Start.
	Warm func(ctx context.Context, add func(id K)) error
	// Codec turns values into bytes for Redis, and measures them for the memory bound. Nil means JSON.
	Codec Codec[V]
}

// Loader caches values by id, with every defence that a route has. A response that is built
// from its values inherits their tags.
//
// The values that it returns are shared: callers must not change anything that they point to.
type Loader[K ID, V any] struct {
	config LoaderConfig[K, V]
	rule   *rule
	engine *engine.Engine
	prefix string
	kind   reflect.Kind
}

// NewLoader adds a loader to a cache.
func NewLoader[K ID, V any](c *Cache, cfg LoaderConfig[K, V]) (*Loader[K, V], error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var check checker
	check.that(cfg.Name != "" && !strings.ContainsAny(cfg.Name, ":{}"),
		"Name", "must be given, without colons or braces")
	check.that(c.records[cfg.Name] == nil, "Name", "is taken by another loader or rule")
	check.that(cfg.Load != nil || cfg.LoadMany != nil, "Load", "is missing")
	// A release that adds a field must not read the old entries, in which it would be zero.
	codec, _, _ := strings.Cut(fmt.Sprintf("%T", cfg.Codec), "[")
	shape := appendShape([]string{keyVersion, codec}, reflect.TypeFor[V](), map[reflect.Type]int{})
	if cfg.Codec == nil {
		cfg.Codec = jsonCodec[V]{}
		if c.engine.Fleet != nil {
			check.noError(survivesJSON(reflect.TypeFor[V](), map[reflect.Type]bool{}), "Codec")
		}
	}
	if check.err != nil {
		return nil, fmt.Errorf("avalanche: loader %q: %w", cfg.Name, check.err)
	}
	cfg.Codec = safeCodec[V]{cfg.Codec}
	cfg.Rule.Name, cfg.Rule.Tags = cfg.Name, append(slices.Clip(cfg.Rule.Tags), cfg.Name+":{id}")
	r, err := resolve(&c.config, cfg.Rule, true)
	if err != nil {
		return nil, fmt.Errorf("avalanche: %w", err)
	}
	prefix := wire.AppendString(binary.BigEndian.AppendUint64(nil, pipeline.Fingerprint(shape)), cfg.Name)
	l := &Loader[K, V]{config: cfg, rule: r, engine: c.engine, kind: reflect.TypeFor[K]().Kind(),
		prefix: string(prefix)}
	c.activate(r, engine.Contents{Decode: l.decode})
	if cfg.Warm != nil {
		c.warming.loaders = append(c.warming.loaders, warmup.Source{Name: cfg.Name, List: l.listWarmTasks})
	}
	return l, nil
}

func (l *Loader[K, V]) appendKey(b []byte, id K) []byte {
	b = append(b, l.prefix...)
	switch v := reflect.ValueOf(id); {
	case l.kind == reflect.String:
		return append(b, v.String()...)
	case l.kind <= reflect.Int64:
		return strconv.AppendInt(b, v.Int(), 10)
	default:
		return strconv.AppendUint(b, v.Uint(), 10)
	}
}

// hit returns the fresh value in memory, or nil.
func (l *Loader[K, V]) hit(ctx context.Context, page *engine.Run, id K) *loaded[V] {
	var room [128]byte
	r := l.rule.live
	en, _ := l.engine.Hit(r.Policy, l.appendKey(room[:0], id))
	if en == nil || r.Record.Off.Load() {
		return nil
	}
	l.engine.CountHit(ctx, en)
	if page != nil {
		page.Inherit(l.engine, en)
	}
	return en.Value.(*loaded[V])
}

// Get returns the value for id, or ErrNotFound, ErrUnavailable, ctx's error or the load function's.
func (l *Loader[K, V]) Get(ctx context.Context, id K) (value V, err error) {
	page, _ := l.engine.Attribute(ctx)
	found := l.hit(ctx, page, id)
	if found == nil {
		all, err := l.fetch(ctx, []K{id})
		if err != nil {
			return value, err
		}
		found = all[0]
	}
	if found.null {
		return value, ErrNotFound
	}
	return found.value, nil
}

// GetMany returns the values that exist among ids. With LoadMany, what memory lacks is read from
// Redis in one round trip per node, and what Redis lacks is loaded in one call.
func (l *Loader[K, V]) GetMany(ctx context.Context, ids []K) (map[K]V, error) {
	page, _ := l.engine.Attribute(ctx)
	values := make(map[K]V, len(ids))
	var missing []K
	for _, id := range ids {
		if found := l.hit(ctx, page, id); found == nil {
			missing = append(missing, id)
		} else if !found.null {
			values[id] = found.value
		}
	}
	if len(missing) == 0 {
		return values, nil
	}
	slices.Sort(missing)
	missing = slices.Compact(missing)
	all, err := l.fetch(ctx, missing)
	if err != nil {
		return nil, err
	}
	for i, found := range all {
		if !found.null {
			values[missing[i]] = found.value
		}
	}
	return values, nil
}

func (l *Loader[K, V]) job(id K, background bool) *engine.Job {
	r, key := l.rule, string(l.appendKey(nil, id))
	spec := &engine.Spec{Policy: r.live.Policy, Key: key, Label: key[len(l.prefix):],
		Refresher: &rowOrigin[K, V]{l, id}}
	expand := func(t route.Template) string {
		text, _ := t.Expand(func(string) (string, bool) { return spec.Label, true })
		return text
	}
	spec.Tags = []ledger.Tag{ledger.Everything, r.live.NameTag}
	for _, t := range r.live.Tags {
		spec.Tags = ledger.AppendSpellings(spec.Tags, ledger.User, expand(t))
	}
	if r.live.FilterTag != nil {
		spec.FilterID = pipeline.FilterID([]string{expand(r.live.FilterTag)})
		spec.Tags = append(spec.Tags, spec.FilterID.Tags...)
	}
	return &engine.Job{Spec: spec, Parallel: true, MayBeWriter: true, Background: background}
}

func (l *Loader[K, V]) fetch(ctx context.Context, ids []K) ([]*loaded[V], error) {
	jobs := make([]*engine.Job, len(ids))
	for i, id := range ids {
		if jobs[i] = l.job(id, warmup.Active(ctx)); len(jobs[i].Key) > reqkey.MaxKey {
			return nil, fmt.Errorf("avalanche: loader %q: an id is longer than 16 KiB", l.rule.Name)
		}
	}
	l.run(ctx, jobs)
	page, _ := l.engine.Attribute(ctx)
	all := make([]*loaded[V], len(jobs))
	var failure error
	for i, job := range jobs {
		var err error
		if all[i], err = l.answer(ctx, page, job); failure == nil {
			failure = err
		}
	}
	return all, failure
}

// Without LoadMany, this many ids are loaded at once, each as a call of its own.
const parallelLoads = 8

func (l *Loader[K, V]) run(ctx context.Context, jobs []*engine.Job) {
	fetch := l.engine.Fetch
	if l.rule.live.Record.Off.Load() {
		fetch = l.engine.Bypass
	}
	if l.config.LoadMany != nil || len(jobs) == 1 {
		fetch(ctx, jobs[0].Refresher, jobs...)
		return
	}
	var workers sync.WaitGroup
	for first := range min(parallelLoads, len(jobs)) {
		workers.Go(func() {
			for i := first; i < len(jobs); i += parallelLoads {
				if jobs[i].Err = ctx.Err(); jobs[i].Err == nil {
					fetch(ctx, jobs[i].Refresher, jobs[i])
				}
			}
		})
	}
	workers.Wait()
}

func (l *Loader[K, V]) answer(ctx context.Context, page *engine.Run, job *engine.Job) (*loaded[V], error) {
	page.AddTags(job.Tags...)
	switch {
	case errors.Is(job.Err, engine.ErrAbsent):
		l.count(ctx, cachetrace.Filtered, reason.Of(reason.Filtered))
		page.ForbidStore(reason.Filtered) // the filter may be wrong, and a repair removes nothing
		return &loaded[V]{null: true}, nil
	case job.Entry != nil:
		if job.Err != nil {
			job.Source = cachetrace.Degraded
		}
		l.count(ctx, job.Entry.AnswerFrom(job.Source), reason.Reason{})
		page.Inherit(l.engine, job.Entry)
		return job.Entry.Value.(*loaded[V]), nil
	case job.Err == nil:
		l.count(ctx, job.Source, job.Uncacheable.Reason)
		l.rule.live.Record.NoteUnstored(job.Uncacheable.Reason)
		if job.Uncacheable.Kind != reason.NotFound {
			page.ForbidStore(job.Uncacheable.Kind)
		}
		return job.Own.(*loaded[V]), nil
	}
	if kind, _ := engine.Cause(job.Err); kind != reason.Failed {
		l.count(ctx, cachetrace.Shed, reason.Of(kind))
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, job.Err)
	}
	l.count(ctx, cachetrace.Miss, reason.Of(reason.Failed))
	return nil, job.Err
}

func (l *Loader[K, V]) count(ctx context.Context, answer cachetrace.Answer, why reason.Reason) {
	l.engine.Count(ctx, l.rule.live.Policy, answer, why)
}

func (l *Loader[K, V]) listWarmTasks(ctx context.Context, add func(warmup.Task)) error {
	return l.config.Warm(ctx, func(id K) {
		add(warmup.Task{Name: fmt.Sprint(l.rule.Name, ":", id), Run: func(ctx context.Context) error {
			_, err := l.Get(ctx, id)
			if errors.Is(err, ErrUnavailable) {
				return warmup.ErrBusy
			}
			return err
		}})
	})
}
