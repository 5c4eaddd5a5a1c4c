package core

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/avalanche/avalanche/core/internal/engine"
)

// net/http gives a body this short its Content-Length, which saves each hit a header.
const serverCountsUpTo = 2048

var (
	errHandler = errors.New("the handler failed")
	// errUnrendered is a framework error whose status we have yet to learn.
	errUnrendered = errors.New("the handler returned an error")
)

// judge decides whether what the handler produced can be stored, and for how long.
// renewed is the old response, if the request was conditional on it.
func (x *Exchange) judge(run *engine.Run, order engine.Order, renewed *response) engine.Result {
	rule, out := x.rule, x.out
	confirmed := renewed != nil && out.status == http.StatusNotModified
	if confirmed {
		out.status, out.body, out.fields = renewed.status, renewed.body, renewed.updatedBy(out.fields)
	}
	status, d := x.status(), parseDirectives(out.fields.get("Cache-Control"))
	res := x.newResponse(status)
	result := engine.Result{Value: res, Null: isNotFound(status), Renewed: confirmed}
	result.Life = rule.declaredLife(d, out.fields, result.Null)

	storable := rule.stores(status, d, out.fields)
	switch {
	case status == 0:
		result.Err = errUnrendered
	case status >= 500 && (!storable || order.Old != nil), x.isIncomplete(), x.outcome.Doubtful && order.Old != nil:
		result.Err = errHandler
	case !storable:
		result.Obstacle.Reason = reason{"status", strconv.Itoa(status)}.String()
	default:
		result.Obstacle.Reason = x.obstacle(run, d, res).String()
		if result.Obstacle.Reason == "" && result.Life != nil && *result.Life == (engine.Life{Age: result.Life.Age}) {
			result.Obstacle.Reason = "no-cache"
		}
	}
	return result
}

// updatedBy is the response's fields after a 304 (RFC 9111, section 3.2).
func (res *response) updatedBy(news fields) fields {
	describesBody := func(name string) bool {
		return name == "Content-Length" || name == "Content-Encoding" || name == "Content-Range" || name == "Content-Md5" || name == "Etag"
	}
	news = news.without(describesBody)
	kept := res.fields.without(func(name string) bool { return news.has(name) || name == "Date" || name == "Etag" && res.madeETag })
	return append(kept, news...)
}

func (x *Exchange) isIncomplete() bool {
	out := x.out
	length, err := strconv.Atoi(first(out.fields.get("Content-Length")))
	hasBody := out.status != 0 && out.status != http.StatusNoContent && out.status != http.StatusNotModified
	return out.brokeOff || err == nil && hasBody && length != len(out.body)
}

func (r *rule) stores(status int, d directives, fs fields) bool {
	if status == http.StatusOK || isNotFound(status) || slices.Contains(r.Statuses, status) {
		return true
	}
	if status == http.StatusPartialContent || status == http.StatusNotModified || d.has("must-understand") && http.StatusText(status) == "" {
		return false
	}
	// Handlers often set Cache-Control first and fail later, so for errors only FollowHeaders takes their word.
	lifetime, _ := d.lifetime(fs, r.FollowHeaders)
	return lifetime > 0 && (status < 400 || r.FollowHeaders)
}

func (x *Exchange) obstacle(run *engine.Run, d directives, res *response) reason {
	out := x.out
	_, _, veto := run.Wishes()
	switch {
	case veto != "":
		return reason{kind: veto}
	case x.outcome.Err != nil && (res.status < 400 || res.unrendered || res.raised != nil && x.statusGuessed):
		return reason{kind: "error"}
	case x.outcome.Doubtful:
		return reason{kind: "hidden-error"}
	case out.status == 0 && res.raised == nil:
		return reason{kind: "unwritten"}
	case len(out.fields.get("Set-Cookie")) > 0:
		return reason{kind: "set-cookie"}
	case d.has("private"):
		return reason{kind: "private"}
	case d.has("no-store"):
		return reason{kind: "no-store"}
	case hasMember(out.fields.get("Vary"), "*"):
		return reason{kind: "vary-all"}
	case len(out.trailers()) > 0:
		return reason{kind: "trailers"}
	case hasNonce(out.fields.get("Content-Security-Policy")):
		return reason{kind: "csp-nonce"}
	case isNotFound(res.status) && x.rule.policy.NullTTL == 0:
		return reason{kind: "not-found"}
	}
	// Middleware above us has seen the cookies that we hid, and may have passed one on in the context.
	for name, pair := range cookies(x.r.Header["Cookie"]) {
		_, value, _ := strings.Cut(pair, "=")
		if looksSecret(name) && !slices.Contains(x.rule.keying.cookies, name) && !x.rule.keying.scoped && res.carriesCookie(name, value) {
			return reason{"minted-cookie", name}
		}
	}
	return x.rule.mintedAbove(out.above, res)
}

// newResponse is the shareable part of what the handler produced.
func (x *Exchange) newResponse(status int) *response {
	rule, out := x.rule, x.out
	res := &response{status: status, body: out.body}
	res.fields = out.fields.without(func(name string) bool {
		return isPerRequest(name) && (name != "Date" || !rule.FollowHeaders) || hasMember(out.fields.get("Connection"), name)
	})
	if len(res.body) > 0 && len(res.body) <= serverCountsUpTo {
		res.fields = res.fields.without(func(name string) bool { return name == "Content-Length" })
	}
	if out.status == 0 && x.outcome.Err != nil && x.mount.ReturnsErrors {
		res.raised, res.body = x.outcome.Err, []byte(x.outcome.Message)
		return res.index()
	}
	res.unrendered = x.outcome.Err != nil && len(res.body) == 0
	if _, typed := out.header["Content-Type"]; !typed && !res.fields.has("Content-Type") && !res.fields.has("Content-Encoding") && len(res.body) > 0 {
		res.fields = append(res.fields, field{name: "Content-Type", values: []string{http.DetectContentType(res.body)}})
	}
	if res.madeETag = status == http.StatusOK && !res.fields.has("Etag"); res.madeETag {
		sum := sha256.Sum256(res.body)
		res.fields = append(res.fields, field{name: "Etag", values: []string{`"` + base64.RawURLEncoding.EncodeToString(sum[:15]) + `"`}})
	}
	if rule.Compress != CompressNever && isCompressible(res) && !hasMember(res.fields.get("Vary"), "Accept-Encoding") {
		res.fields = res.fields.add("Vary", "Accept-Encoding")
	}
	if rule.Scope != nil {
		res.fields = private(res.fields)
	}
	res.variant = string(appendVariant(nil, x.variesOn(), x.r.Header))
	return res.index()
}

// variesOn lists the headers that the handler could see, that are not in the key, and that the response depends on.
func (x *Exchange) variesOn() (names []string) {
	// Middleware above may negotiate for the handler, and say so in its own Vary.
	vary := slices.Concat(x.out.above["Vary"], x.out.fields.get("Vary"))
	if x.out.above["Content-Language"] != nil || x.out.fields.has("Content-Language") {
		vary = append(vary, "Accept-Language")
	}
	for name := range members(vary) {
		if name = canonical(name); x.rule.keying.treat(name, x.out.above) == visible {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// private keeps shared caches further out from storing a scoped response.
func private(fs fields) fields {
	kept := []string{"private"}
	for directive := range members(fs.get("Cache-Control")) {
		if name, _, _ := strings.Cut(strings.ToLower(directive), "="); name != "public" && name != "s-maxage" && name != "private" {
			kept = append(kept, directive)
		}
	}
	adds := !fs.has("Cache-Control")
	return append(fs.without(func(name string) bool { return name == "Cache-Control" }), field{"Cache-Control", []string{strings.Join(kept, ", ")}, adds})
}
