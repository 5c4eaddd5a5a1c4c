package core

import (
	"strings"

	"golang.org/x/net/http/httpguts"
)

// reason is why a response was not cached. It may name a header, cookie or parameter, but never holds a value.
type reason struct{ kind, name string }

const maxReasonName = 48

// String is safe in a header and a log, although a client may have chosen the name.
func (r reason) String() string {
	if r.name == "" {
		return r.kind
	}
	return r.kind + " " + safeName(r.name)
}

func safeName(name string) string {
	return strings.Map(func(c rune) rune {
		if httpguts.IsTokenRune(c) {
			return c
		}
		return '?'
	}, name[:min(len(name), maxReasonName)])
}

func parseReason(text string) reason {
	kind, name, _ := strings.Cut(text, " ")
	return reason{kind, name}
}

// status is the Cache-Status (RFC 9211) of a request that went forward for this reason.
func (r reason) status(forward string) string {
	return "avalanche; fwd=" + forward + `; detail="` + r.String() + `"`
}

const (
	fixIdentity = "If everyone may get the anonymous response, set Public; if it differs by user or tenant, set Scope. " +
		"A Public rule fills for such callers by replay, which needs an http.Server or a call to Start."
	fixHandler = "The handler's own headers forbid it. Change them, or remove the rule."
	fixMinted  = "Middleware above the cache makes a value for each visitor. Skip it on this route, or mount the cache above it."
	fixStream  = "Streams are never stored. If this is one, use LimitsOnly; if not, don't flush."
)

// fixes says what to do about each kind of reason. A kind with no fix is what the app asked for.
var fixes = map[string]string{
	"header":             fixIdentity + " A header that changes nothing can go in UnkeyedHeaders.",
	"cookie":             "If this cookie is no session, name the ones that are in SessionCookies. " + fixIdentity,
	"parameter":          "This parameter looks like a credential and is not in the rule's Query. List it there. " + fixIdentity,
	"client-certificate": fixIdentity,
	"no-scope":           "Scope returned no identity. Mount the cache below the authentication that sets it; a table can be mounted there a second time.",
	"auth-below": "The handler refused a request whose credentials the cache had hidden. Mount authentication above the cache " +
		"and use Scope, not Public; if the handler itself reads a credential, list it in Headers or Cookies.",
	"auth-below-scope": "Something below the cache checks callers. It is not shown their credentials, and a hit skips it, so everyone " +
		"in a scope gets what any of them may. Mount the cache below every such check, or make Scope return all that it depends on.",
	"replay-refused": "An anonymous request for this route did not come back to the cache with the same key, most often because " +
		"authentication sits above it. Callers refresh entries themselves meanwhile. Behind a login, use Scope instead of Public.",
	"head":              "A HEAD request is filled by replay, which needs an http.Server or a call to Start.",
	"unique-header":     "Its value is in the key and never repeats. If it does not change the response, put it in UnkeyedHeaders.",
	"unique-parameter":  "Its value is in the key and never repeats. If it does not change the response, list the ones that do in Query.",
	"unknown-parameter": "A tag names a path parameter that this route does not have. Correct the tag.",
	"untrusted-proxy":   "Requests come through a proxy, so ClientRate counts all its clients as one. List it in TrustedProxies.",
	"too-many-variants": "The response varies on a header with too many values. Narrow the handler's Vary.",
	"too-many-tags":     "One response has over 4,096 tags. Use a coarser tag.",
	"too-large":         "The body is larger than the rule's MaxBody. Raise it, or use LimitsOnly.",
	"too-long":          "The URL is over 8 KiB, or the keyed headers over 16 KiB.",
	"request-body":      "A GET with a body is never cached, since the body is not in the key.",
	"set-cookie":        "The handler, or middleware below the cache, sets a cookie. Set it elsewhere, or mount that middleware above a Public rule.",
	"minted-cookie":     fixMinted + " A Public rule tolerates a cookie that the body does not show.",
	"minted-token":      fixMinted,
	"csp-nonce":         "Each response has a CSP nonce of its own. Use hashes in the policy instead.",
	"private":           fixHandler,
	"no-store":          fixHandler,
	"no-cache":          fixHandler + " An s-maxage gives this cache a lifetime that browsers ignore.",
	"vary-all":          fixHandler,
	"trailers":          "Responses with trailers are never stored.",
	"status":            "Only 200, 404 and 410 are stored, unless the rule's Statuses lists more.",
	"error":             "The handler left an error to the framework. Have it write the response itself.",
	"hidden-error": "On echo, something sent a second status, or Recover sits below the cache and would hide a panic in the middle of " +
		"this body. Send one status, and mount Recover above the cache.",
	"unwritten":   "The handler wrote nothing. Does the route exist?",
	"stream":      fixStream,
	"upgrade":     fixStream,
	"uncacheable": "Another instance found that the response can't be stored; its log says why.",
	"unencodable": "The loader's codec can't encode the value, so it can't be measured or stored. Give a Codec that can.",
}
