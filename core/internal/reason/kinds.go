package reason

// Reasons that the app asked for. They have no fix.
const (
	LimitsOnly  Kind = "limits-only"
	QueriesOnly Kind = "queries-only"
	SwitchedOff Kind = "switched-off"
	Method      Kind = "method"
	Shadow      Kind = "shadow"
	OptedOut    Kind = "opted-out"
	NotFound    Kind = "not-found"
	Filtered    Kind = "filtered"
	Nested      Kind = "nested"
)

// Reasons that lie in the request.
const (
	Header            Kind = "header"
	Cookie            Kind = "cookie"
	Parameter         Kind = "parameter"
	ClientCertificate Kind = "client-certificate"
	NoScope           Kind = "no-scope"
	TooLong           Kind = "too-long"
	RequestBody       Kind = "request-body"
	Upgrade           Kind = "upgrade"
	Head              Kind = "head"
	Range             Kind = "range"
	Path              Kind = "path"
	SingleUse         Kind = "single-use"
	HiddenParameter   Kind = "hidden-parameter"
	TrackingParameter Kind = "tracking-parameter"
	TooManyVariants   Kind = "too-many-variants"
)

// Reasons that lie in the response.
const (
	Status       Kind = "status"
	SetCookie    Kind = "set-cookie"
	MintedCookie Kind = "minted-cookie"
	MintedToken  Kind = "minted-token"
	CSPNonce     Kind = "csp-nonce"
	Private      Kind = "private"
	NoStore      Kind = "no-store"
	NoCache      Kind = "no-cache"
	VaryAll      Kind = "vary-all"
	Trailers     Kind = "trailers"
	Error        Kind = "error"
	HiddenError  Kind = "hidden-error"
	ErrorIn200   Kind = "error-in-200"
	Unwritten    Kind = "unwritten"
	Stream       Kind = "stream"
	TooLarge     Kind = "too-large"
	NoRoom       Kind = "no-room"
	TooManyTags  Kind = "too-many-tags"
	Uncacheable  Kind = "uncacheable"
	Unencodable  Kind = "unencodable"
)

// Reasons that lie in the handler's SQL.
const (
	QueryFailed    Kind = "query-failed"
	Uncommitted    Kind = "uncommitted"
	UnknownQueries Kind = "unknown-queries"
)

// Reasons that lie in how the cache is mounted or configured.
const (
	NoReplay         Kind = "no-replay"
	ReplayRefused    Kind = "replay-refused"
	ReplayFailed     Kind = "replay-failed"
	AuthBelow        Kind = "auth-below"
	AuthBelowScope   Kind = "auth-below-scope"
	UniqueHeader     Kind = "unique-header"
	UniqueParameter  Kind = "unique-parameter"
	UnknownParameter Kind = "unknown-parameter"
	UntrustedProxy   Kind = "untrusted-proxy"
	OpenWrite        Kind = "open-write"
)

// Reasons why a caller got no answer from the handler.
const (
	Overloaded   Kind = "overloaded"
	Breaker      Kind = "breaker"
	Rate         Kind = "rate"
	Limited      Kind = "limited"
	Timeout      Kind = "timeout"
	Failed       Kind = "failed"
	Cancelled    Kind = "cancelled"
	FilterUnsure Kind = "filter-unsure"
)

// Fix says what to do about a kind of reason. It is empty where there is nothing to do, as for what the app asked for.
func (k Kind) Fix() string { return fixes[k] }

const (
	fixIdentity = "If everyone may get what a guest gets, set Public; if it differs by user or tenant, set Scope."
	fixHandler  = "The handler's own headers forbid it. Change them, or remove the rule."
	fixMinted   = "Middleware makes a value for each visitor. Skip it on this route, or remove the rule."
	fixStream   = "Streams are never stored. If this is one, use LimitsOnly; if not, don't flush."
	fixReplay   = "Entries are filled by replay, which needs an http.Server or a call to Start."
)

var fixes = map[Kind]string{
	Header: fixIdentity + " If this header is no credential, list it in the rule's Headers.",
	Cookie: "If this cookie is no session, name the ones that are in SessionCookies. " + fixIdentity,
	Parameter: "This parameter looks like a credential and is not in the rule's Query. List it " +
		"there. " + fixIdentity,
	ClientCertificate: fixIdentity,
	NoScope: "Scope returned no identity. Mount the cache below the authentication that sets it; a " +
		"table can be mounted there a second time. If these are guests who may share an entry, add Public.",
	TooLong:     "The URL is over 8 KiB, or the keyed headers over 16 KiB.",
	RequestBody: "A GET with a body is never cached, since the body is not in the key.",
	Upgrade:     fixStream,
	Head: "Only a GET fills an entry that has a Scope. For other entries, serve through an " +
		"http.Server or call Start.",
	Path: "The path has extra slashes, and the router did not say which route it is. Redirect to " +
		"the clean path.",
	SingleUse: "A URL with a token or code may work only once, so it is cached from its second use on.",
	HiddenParameter: "Middleware above has read gin's copy of the query, so parameters that are not " +
		"in Query can't be hidden from the handler. List them in Query, or read c.Request.URL there.",
	TooManyVariants: "The response varies on a header with too many values. Narrow the handler's Vary.",

	Status: "Only 200, 404 and 410 are stored, unless the rule's Statuses lists more.",
	SetCookie: "The handler, or middleware below the cache, sets a cookie. Set it elsewhere, or " +
		"mount that middleware above a Public rule.",
	MintedCookie: fixMinted + " A Public rule tolerates a cookie that is set before the handler " +
		"runs, and that it does not use.",
	MintedToken: fixMinted,
	CSPNonce:    "Each response has a CSP nonce of its own. Use hashes in the policy instead.",
	Private:     fixHandler,
	NoStore:     fixHandler,
	NoCache:     fixHandler + " An s-maxage gives this cache a lifetime that browsers ignore.",
	VaryAll:     fixHandler,
	Trailers:    "Responses with trailers are never stored.",
	Error:       "The handler left an error to the framework. Have it write the response itself.",
	HiddenError: "On echo, something sent a second status, or Recover sits below the cache and " +
		"would hide a panic in the middle of this body. Send one status, and mount Recover above the cache.",
	ErrorIn200: "The body looks like an error although its status is 200. Say what the app's codes " +
		"mean in the rule's Envelope.",
	Unwritten: "The handler wrote nothing. Does the route exist?",
	Stream:    fixStream,
	TooLarge:  "The body is larger than the rule's MaxBody. Raise it, or use LimitsOnly.",
	NoRoom: "The bodies that were being filled at once took a quarter of Memory. Raise it, or " +
		"lower MaxBody.",
	OpenWrite: "Entries are not stored until the request that invalidated them has ended. If it " +
		"goes on after its commit, pass context.Background() to Invalidate.",
	TooManyTags: "One response has over 4,096 tags. Use a coarser tag.",
	Uncacheable: "Another instance found that the response can't be stored; its log says why.",
	Unencodable: "The loader's codec can't encode the value, so it can't be measured or stored. " +
		"Give a Codec that can.",

	QueryFailed: "A query failed while the response was being made. The statistics for SQL say which.",
	Uncommitted: "The handler read in a transaction that had written, or that began before the fill. " +
		"Read outside it.",
	UnknownQueries: "The database was opened during the fill. Open it before serving.",

	NoReplay: fixReplay,
	ReplayRefused: "A guest's request for this route did not come back to the cache with the same " +
		"key. If a login sits above the cache, use Scope. If the app believes only its own proxy about HTTPS, list " +
		"that proxy in TrustedProxies.",
	ReplayFailed: "The handler fails for a guest, but not for its callers. If it needs to know who " +
		"calls, use Scope.",
	AuthBelow: "The handler refused a guest, so callers with credentials bypass the cache. Mount " +
		"authentication above the cache, and use Scope.",
	AuthBelowScope: "Something below the cache checks callers, and a hit would skip it, so each " +
		"credential gets entries of its own. Mount the cache below every such check, and have Scope return only " +
		"what has been verified.",
	UniqueHeader: "Its value is in the key and never repeats. If it does not change the response, " +
		"put it in UnkeyedHeaders.",
	UniqueParameter: "Its value is in the key and never repeats. If it does not change the " +
		"response, list the ones that do in Query.",
	UnknownParameter: "A tag names a path parameter that this route does not have. Correct the tag.",
	UntrustedProxy: "Requests come through a proxy, so ClientRate counts all its clients as one. " +
		"List it in TrustedProxies.",
}
