package pipeline

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/header"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/response"
)

// net/http gives a body this short its Content-Length, which saves each hit a header.
const serverCountsUpTo = 2048

var (
	errHandler = errors.New("the handler failed")
	// errUnrendered is a framework error whose status we have yet to learn.
	errUnrendered = errors.New("the handler returned an error")
	// errLooksFailed is a response that looks like a failure, although neither its status nor the app says so.
	errLooksFailed = errors.New("the response looks like a failure")
	errQueryFailed = fmt.Errorf("%w, since one of its queries has failed", errLooksFailed)
)

// fillResult decides whether what the handler produced can be stored, and for how long.
// outer is the response header as middleware above has it by now.
func (x *Exchange) fillResult(run *engine.Run, wanted engine.FillRequest, outer http.Header) engine.Result {
	rule, out := x.rule, x.out
	confirmed := x.renewed != nil && out.Status == http.StatusNotModified
	if confirmed {
		out.Status, out.Body, out.Fields = x.renewed.Status, x.renewed.Body, x.renewed.UpdatedBy(out.Fields)
	}
	x.readMeaning(run)
	run.Report(x.guardOutcome())
	status, d := x.status(), response.ParseDirectives(out.Fields.Get("Cache-Control"))
	res := x.newResponse(status, outer)
	// The body is still that of one caller's request.
	if confirmed && slices.Contains(x.renewed.Vary, reqkey.VaryAddress) {
		res.Vary, res.Varied = x.renewed.Vary, x.renewed.Varied
	}
	if res.Null {
		path, _ := reqkey.ReceivedURL(x.r)
		run.AddTags(missingTags(path)...)
	}
	result := engine.Result{Value: res, Null: res.Null, Renewed: confirmed}
	result.Life = rule.declaredLife(d, out.Fields, result.Null)

	storable := res.Null || rule.stores(status, d, out.Fields)
	switch {
	case status == 0:
		result.Err = errUnrendered
	case x.queryFailed && status < 500:
		result.Err = errQueryFailed
	case x.meaning == response.LooksFailed && !x.queryFailed:
		result.Err = errLooksFailed
	case x.meaning == response.Failure, x.queryFailed, status >= 500 && (!storable || wanted.Old != nil),
		x.out.IsIncomplete(), x.outcome.MayBeTruncated && wanted.Old != nil:
		result.Err = errHandler
	case !storable:
		result.Uncacheable.Reason = reason.Named(reason.Status, strconv.Itoa(status))
	default:
		result.Uncacheable.Reason = x.uncacheableReason(run, d, res, outer)
		if !result.Uncacheable.Given() && result.Life != nil && *result.Life == (engine.Life{Age: result.Life.Age}) {
			result.Uncacheable.Reason = reason.Of(reason.NoCache)
		}
	}
	if result.Err != nil {
		res.Personal = len(x.cookiesSetBelow(outer)) > 0 || d.Has("private") || x.visitorSecret(outer, res).Given()
		res.Partial = x.out.IsIncomplete() || x.outcome.MayBeTruncated
	}
	return result
}

func (r *Rule) stores(status int, d response.Directives, fs response.Fields) bool {
	if status == http.StatusOK || isNotFound(status) || slices.Contains(r.Statuses, status) {
		return true
	}
	if status == http.StatusPartialContent || status == http.StatusNotModified ||
		d.Has("must-understand") && http.StatusText(status) == "" {
		return false
	}
	// Handlers often set Cache-Control first and fail later, so for errors only FollowHeaders takes their word.
	lifetime, _ := d.Lifetime(fs, r.FollowHeaders)
	return lifetime > 0 && (status < 400 || r.FollowHeaders)
}

func (x *Exchange) uncacheableReason(
	run *engine.Run, d response.Directives, res *response.Response, outer http.Header,
) reason.Reason {
	out := x.out
	_, _, forbidden := run.Requested()
	switch {
	case forbidden != "":
		return reason.Of(forbidden)
	case x.outcome.SawHidden:
		return reason.Of(reason.HiddenParameter)
	case x.outcome.Err != nil && (res.Status < 400 && !res.Null || x.statusGuessed):
		return reason.Of(reason.Error)
	case x.outcome.MayBeTruncated:
		return reason.Of(reason.HiddenError)
	case out.Status == 0 && res.Err == nil:
		return reason.Of(reason.Unwritten)
	case len(out.Fields.Get("Set-Cookie")) > 0:
		return reason.Of(reason.SetCookie)
	case d.Has("private"):
		return reason.Of(reason.Private)
	case d.Has("no-store"):
		return reason.Of(reason.NoStore)
	case header.HasMember(out.Fields.Get("Vary"), "*"):
		return reason.Of(reason.VaryAll)
	case len(out.Trailers()) > 0:
		return reason.Of(reason.Trailers)
	case hasNonce(out.Fields.Get("Content-Security-Policy")):
		return reason.Of(reason.CSPNonce)
	}
	if why := x.visitorSecret(outer, res); why.Given() {
		return why
	}
	if res.Null && x.rule.Policy.NullTTL == 0 {
		return reason.Of(reason.NotFound)
	}
	return reason.Reason{}
}

// newResponse is the shareable part of what the handler produced.
func (x *Exchange) newResponse(status int, outer http.Header) *response.Response {
	rule, out := x.rule, x.out
	res := &response.Response{
		Status: status, Body: out.Body, Err: x.outcome.Err, Form: x.form,
		Null: isNotFound(status) || x.meaning == response.Missing, Meaning: x.meaning,
	}
	res.Vary = x.variesOn(outer)
	res.Varied = string(x.keying.AppendVaried(nil, res.Vary, x.sent))
	res.Fields = out.Fields.Without(func(name string) bool {
		return header.IsPerRequest(name) && (name != "Date" || !rule.FollowHeaders) ||
			header.HasMember(out.Fields.Get("Connection"), name)
	})
	if len(res.Body) > 0 && len(res.Body) <= serverCountsUpTo {
		res.Fields = res.Fields.Without(func(name string) bool { return name == "Content-Length" })
	}
	if res.Unwritten = out.Status == 0 && res.Err != nil; res.Unwritten {
		res.Body = []byte(x.outcome.Message)
		return res.Init()
	}
	if _, typed := out.Header()["Content-Type"]; !typed && !res.Fields.Has("Content-Type") &&
		!res.Fields.Has("Content-Encoding") && len(res.Body) > 0 {
		res.Fields = append(res.Fields,
			response.Field{Name: "Content-Type", Values: []string{http.DetectContentType(res.Body)}})
	}
	res.MadeETag = status == http.StatusOK && x.meaning == response.Success && !res.Fields.Has("Etag")
	if res.MadeETag {
		sum := sha256.Sum256(res.Body)
		res.Fields = append(res.Fields,
			response.Field{Name: "Etag", Values: []string{`"` + base64.RawURLEncoding.EncodeToString(sum[:15]) + `"`}})
	}
	if rule.Gzip != response.GzipNever && response.IsCompressible(res) &&
		!header.HasMember(res.Fields.Get("Vary"), "Accept-Encoding") {
		res.Fields = res.Fields.Add("Vary", "Accept-Encoding")
	}
	if x.keying.Scoped {
		res.Fields = response.MarkPrivate(res.Fields)
	}
	return res.Init()
}

// variesOn lists the parts of a request that are not in the key, and that the response depends on.
func (x *Exchange) variesOn(outer http.Header) []string {
	names := slices.Clone(x.form.Shown)
	below := x.out.Fields.Get("Vary")
	// Middleware above may negotiate for the handler, and say so in its own Vary. Its CORS runs on every hit.
	for name := range header.Members(slices.Concat(x.out.Above["Vary"], outer["Vary"], below)) {
		name = http.CanonicalHeaderKey(name)
		if x.keying.Scoped && x.keying.ScopeStandsFor(name) {
			names = append(names, reqkey.VaryCredentials)
		} else if name != "*" && x.keying.CanVary(name) && (name != "Origin" || header.HasMember(below, name)) {
			names = append(names, name)
		}
	}
	if (x.out.Above["Content-Language"] != nil || x.out.Fields.Has("Content-Language")) &&
		x.keying.CanVary("Accept-Language") {
		names = append(names, "Accept-Language")
	}
	// The fill has its caller's User-Agent, and others with the same kind of device must not be shown it.
	if agent := x.sent.UserAgent(); len(agent) >= minEchoedAgent && x.shows(agent) && x.keying.CanVary("User-Agent") {
		names = append(names, "User-Agent")
	}
	switch {
	case x.keying.Scoped && x.routeState().keysCredentials(x.now()):
		names = append(names, reqkey.VaryCredentials)
	case !x.keying.Scoped && x.sent == x.r && !x.rule.Shadow:
		names = append(names, x.keying.HiddenParts(x.r, x.out.Above)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A shorter User-Agent could be in a body by chance.
const minEchoedAgent = 8

func (x *Exchange) shows(text string) bool {
	return (&response.Response{Fields: x.out.Fields, Body: x.out.Body}).Contains(text)
}

// An expired response with a validator is kept this long, so that the handler can confirm it cheaply.
const keepForRevalidation = 10 * time.Minute

// declaredLife is the life that the handler's headers give a response, or nil if they leave it to the rule.
func (r *Rule) declaredLife(d response.Directives, fs response.Fields, null bool) *engine.Life {
	lifetime, declared := d.Lifetime(fs, r.FollowHeaders)
	strict := d.Has("must-revalidate") || d.Has("proxy-revalidate") || d.Has("no-cache")
	limit := r.Policy.TTL
	if null {
		limit = r.Policy.NullTTL
	}
	life := &engine.Life{Fresh: limit, StaleWhileRevalidate: r.Policy.StaleWhileRevalidate,
		StaleIfError: r.Policy.StaleIfError}
	switch {
	case r.FollowHeaders:
		if life.Age = response.InitialAge(fs); declared {
			life.Fresh = lifetime - life.Age
		}
		for name, window := range map[string]*time.Duration{
			"stale-while-revalidate": &life.StaleWhileRevalidate, "stale-if-error": &life.StaleIfError,
		} {
			if seconds, ok := d.Seconds(name); ok {
				*window = seconds
			}
			*window = max(0, *window+min(0, life.Fresh))
		}
		life.Fresh = max(0, life.Fresh)
		if fs.Has("Etag") || fs.Has("Last-Modified") {
			life.Keep = keepForRevalidation
		}
	case declared && lifetime < r.Policy.Longest(null).Fresh:
		life.Fresh = lifetime
	case !strict:
		return nil
	}
	if strict || null || life.Fresh == 0 && !r.FollowHeaders {
		life.StaleWhileRevalidate, life.StaleIfError = 0, 0
	}
	return life
}
