package core

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
)

// A rule whose replay did not come back leaves replays alone for this long.
const replayPause = 30 * time.Second

// replay fills a key by sending a new request, with nothing in it that identifies anyone, through the
// app's root handler. No part of a caller's request is used after it has ended, pooled contexts least of all.
type replay struct {
	rule    *rule
	server  *http.Server // nil for the handler given to Start
	key     string       // that the request must come back with
	host    string
	uri     string
	secure  bool
	header  http.Header
	variant string
	// forCaller is set when a caller waits, whose visible headers are then in header.
	forCaller bool
}

func (x *Exchange) newReplay(spec *engine.Spec, variant string, forCaller bool) *replay {
	_, query := receivedURL(x.r)
	k := &x.rule.keying
	server, _ := x.r.Context().Value(http.ServerContextKey).(*http.Server)
	p := &replay{
		rule: x.rule, server: server, key: x.key, secure: x.r.TLS != nil, variant: variant, forCaller: forCaller,
		host: strings.Clone(x.r.Host), uri: joinURL(spec.Label, k.keyedQuery(query)),
	}
	p.header = k.sharedHeaders(nil, x.r.Header, x.w.Header(), forCaller)
	return p
}

func (p *replay) ruleAndPath() (*rule, string) {
	path, _, _ := strings.Cut(p.uri, "?")
	return p.rule, path
}

func (p *replay) root() *http.Server {
	if p.server != nil {
		return p.server
	}
	return p.rule.cache.app.Load()
}

func (p *replay) Mode() engine.Mode {
	r := p.rule
	if p.root() == nil || r.Scope != nil || r.record.off.Load() || int64(r.cache.engine.Clock.Now()) < r.record.noReplayUntil.Load() {
		return engine.Unable
	}
	return engine.Detached
}

// An attempt marks a replay's context. A header could be forged; this can't.
type attempt struct {
	cache   *Cache
	key     string
	order   engine.Order
	arrived atomic.Bool
	result  chan engine.Result // middleware may run the handler on another goroutine
}

type attemptKey struct{}

func attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

func (p *replay) Fill(run *engine.Run, orders []engine.Order) []engine.Result {
	a := &attempt{cache: p.rule.cache, key: p.key, order: orders[0], result: make(chan engine.Result, 1)}
	header := p.header.Clone()
	if !p.forCaller {
		variant := p.variant
		if old := orders[0].Old; old != nil {
			variant = responseOf(old).variant
		}
		header = http.Header{"User-Agent": {"avalanche"}}
		maps.Copy(header, p.header.Clone())
		maps.Copy(header, variantHeaders(variant))
		maps.DeleteFunc(header, func(_ string, values []string) bool { return len(values) == 0 })
	}
	out, err := serveSynthetic(context.WithValue(run, attemptKey{}, a), p.root(), p.secure, p.host, p.uri, header)
	select {
	case result := <-a.result:
		if err == nil || result.Obstacle.Stream {
			return []engine.Result{result}
		}
	default:
	}
	if err != nil {
		p.rule.cache.log.Error("avalanche: a replayed request panicked", "rule", p.rule.Name, "error", err)
	}
	if a.arrived.Load() {
		run.Report(guard.Failed)
		return []engine.Result{{Err: errHandler}}
	}
	run.Report(guard.Neutral)
	if run.Err() == nil {
		p.rule.record.noReplayUntil.Store(int64(p.rule.cache.engine.Clock.Now() + replayPause))
		p.rule.advise(reason{kind: "replay-refused"}, "status", out.status)
	}
	return []engine.Result{{Err: engine.ErrUnable}}
}

// fillForReplay is the replay's arrival at the mount that sent it.
func (x *Exchange) fillForReplay(a *attempt) error {
	run := x.parent
	req := x.rule.keying.anonymize(x.r.Context(), x.r, x.w.Header())
	req.Header = x.r.Header.Clone() // whatever middleware has added, it was not made from any caller
	result := x.runShared(req, run, a.order, func(why string) {
		run.LetGo(why)
		run.Cancel() // nobody is listening
	})
	defer func() { a.result <- result }()
	res, complete := result.Value.(*response)
	if !complete {
		return nil
	}
	if x.r.Context().Err() != nil { // middleware above has a timeout of its own
		result = engine.Result{Err: engine.ErrTimeout}
	}
	if res.raised != nil || x.out.status == 0 {
		return x.release(statusStored)
	}
	x.commit(res.status, len(res.body) > 0, res, &result)
	return nil
}

// serveSynthetic sends a GET through a server's root handler, and discards the body.
func serveSynthetic(ctx context.Context, server *http.Server, secure bool, host, uri string, header http.Header) (out *discard, err error) {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, http.ServerContextKey, server))
	defer cancel()
	out = &discard{ctx: ctx, header: http.Header{}}
	target, err := url.ParseRequestURI(uri)
	if err != nil {
		return out, err
	}
	req := (&http.Request{
		Method: http.MethodGet, URL: target, RequestURI: uri, Host: host, Header: header, Body: http.NoBody,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: anonymousAddr,
	}).WithContext(ctx)
	if header == nil {
		req.Header = http.Header{}
	}
	if secure {
		req.TLS = anonymousTLS(host)
	}
	handler := server.Handler
	if handler == nil {
		handler = http.DefaultServeMux
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	handler.ServeHTTP(out, req)
	return out, nil
}

func hostname(host string) string { return (&url.URL{Host: host}).Hostname() }

// discard is the client of a synthetic request.
type discard struct {
	ctx    context.Context
	header http.Header
	status int
}

func (d *discard) Header() http.Header      { return d.header }
func (d *discard) Flush()                   {}
func (d *discard) CloseNotify() <-chan bool { return closeNotify(d.ctx) }

func (d *discard) WriteHeader(status int) {
	if d.status < 200 {
		d.status = status
	}
}

func (d *discard) Write(data []byte) (int, error) {
	d.WriteHeader(http.StatusOK)
	return len(data), d.ctx.Err()
}
