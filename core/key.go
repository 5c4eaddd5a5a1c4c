package core

import (
	"encoding/binary"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/avalanche/avalanche/core/internal/wire"
)

// Longer requests bypass the cache.
const maxURL, maxKey = 8 << 10, 16 << 10

// keying is what a rule makes of a request: which parts are keyed, which are hidden, and which bypass.
type keying struct {
	fingerprint    uint64
	public, scoped bool
	query          []string // nil for all
	headers        []string // that the rule lists
	publicHeaders  []string // all that a public rule keys on
	cookies        []string
	sessionCookies []string
	unkeyed        []string
}

func sortedSet(names []string, spell func(string) string) []string {
	set := slices.Clone(names)
	for i, name := range set {
		set[i] = spell(name)
	}
	slices.Sort(set)
	return slices.Compact(set)
}

func newKeying(cfg *Config, r *Rule) keying {
	k := keying{
		public: r.Public, scoped: r.Scope != nil,
		query:   sortedSet(r.Query, strings.Clone),
		headers: sortedSet(r.Headers, canonical), unkeyed: sortedSet(cfg.UnkeyedHeaders, canonical),
		cookies: sortedSet(r.Cookies, strings.Clone), sessionCookies: sortedSet(cfg.SessionCookies, strings.Clone),
	}
	k.publicHeaders = sortedSet(append([]string{"Origin", "X-Forwarded-Host", "X-Forwarded-Proto"}, k.headers...), canonical)
	flags := []string{r.funcNames["Scope"]}
	for _, flag := range []bool{k.public, k.scoped, k.query == nil, r.Shadow} {
		flags = append(flags, strconv.FormatBool(flag))
	}
	k.fingerprint = fingerprint(flags, k.query, k.headers, k.cookies, k.sessionCookies, k.unkeyed)
	return k
}

// treatment is what a rule does with a request header.
type treatment uint8

const (
	keyed treatment = iota
	visible
	hidden
	identifying // hidden, but middleware above us may have acted on it
	byCookie
)

// treat is the key table. above is the response header as middleware above us has left it.
func (k *keying) treat(name string, above http.Header) treatment {
	if len(k.headers) > 0 && slices.Contains(k.headers, name) {
		return keyed
	}
	switch role := roleOf(name); role {
	case siteHeader:
		return keyed
	case originHeader:
		if len(above["Access-Control-Allow-Origin"]) > 0 {
			return hidden
		}
		return keyed
	case credentialHeader:
		return identifying
	case cookieHeader:
		return byCookie
	case hiddenHeader, answeredHeader:
		return hidden
	case routineHeader:
		return visible
	default:
		switch {
		case slices.Contains(k.unkeyed, name), k.public && role == acceptHeader:
			return visible
		case k.public:
			return identifying
		}
		return keyed
	}
}

// receivedURL is the path and query as the client sent them, before any StripPrefix or rewrite.
func receivedURL(r *http.Request) (path, query string) {
	uri := r.RequestURI
	if uri == "" || uri[0] != '/' {
		_, rest, absolute := strings.Cut(uri, "://")
		i := strings.IndexAny(rest, "/?")
		if !absolute || i < 0 || rest[i] != '/' {
			uri = r.URL.RequestURI()
		} else {
			uri = rest[i:]
		}
	}
	if i := strings.IndexByte(uri, '?'); i >= 0 {
		return uri[:i], uri[i+1:]
	}
	return uri, ""
}

// Which parts a key has after its host and path.
const (
	keyTLS = 1 << iota
	keyLocalPath
	keyScope
	keyQuery
	keySentQuery
)

// appendKey appends a request's key, or says why the request must bypass the cache.
// Every part carries its length, so no two requests that differ in a keyed part share a key.
func (k *keying) appendKey(b []byte, r *http.Request, above http.Header, scope string) ([]byte, reason) {
	path, sentQuery := r.URL.Path, ""
	rewritten := r.RequestURI != path
	if rewritten {
		path, sentQuery = receivedURL(r)
	}
	switch {
	case len(path)+len(sentQuery) > maxURL:
		return nil, reason{kind: "too-long"}
	case r.ContentLength != 0:
		return nil, reason{kind: "request-body"}
	case k.scoped && scope == "":
		return nil, reason{kind: "no-scope"}
	}
	b = append(binary.BigEndian.AppendUint64(b, k.fingerprint), 0)
	flags := len(b) - 1
	b = wire.AppendString(wire.AppendString(b, r.Host), path)
	if r.TLS != nil {
		b[flags] |= keyTLS
	}
	if rewritten && r.URL.Path != path {
		b[flags] |= keyLocalPath
		b = wire.AppendString(b, r.URL.Path)
	}
	if scope != "" {
		b[flags] |= keyScope
		b = wire.AppendString(b, scope)
	}
	var secret string
	if r.URL.RawQuery != "" {
		start := len(b)
		if b, secret = k.appendQuery(append(b, 0, 0, 0, 0), r.URL.RawQuery); len(b) == start+4 {
			b = b[:start]
		} else {
			b[flags] |= keyQuery
			binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start))
		}
	}
	if sentQuery != "" && sentQuery != r.URL.RawQuery { // middleware above has changed it, perhaps taking a token out
		sent, found := k.appendQuery(nil, sentQuery)
		if secret = max(secret, found); len(sent) > 0 && string(sent) != k.keyedQuery(r.URL.RawQuery) {
			b[flags] |= keySentQuery
			b = wire.AppendString(b, string(sent))
		}
	}

	var why reason
	switch {
	case !k.public:
		if b, why = k.appendHeaders(b, r, above); why.kind == "" {
			why = otherIdentity(r, secret)
		}
		if why.kind != "" && (!k.scoped || why.kind == "upgrade") {
			return nil, why
		}
	case len(r.Header) > 0:
		if len(r.Header["Upgrade"]) > 0 {
			return nil, reason{kind: "upgrade"}
		}
		for _, name := range k.publicHeaders {
			if values := r.Header[name]; values != nil && k.treat(name, above) == keyed {
				b = appendHeader(b, name, values)
			}
		}
	}
	if len(k.cookies) > 0 {
		b = wire.AppendString(append(b, 0), k.keyedCookies(r.Header["Cookie"]))
	}
	if len(b) > maxKey {
		return nil, reason{kind: "too-long"}
	}
	return b, reason{}
}

// appendHeaders appends the keyed headers, and names a header or cookie that identifies the caller.
func (k *keying) appendHeaders(b []byte, r *http.Request, above http.Header) (_ []byte, identity reason) {
	type header struct {
		name   string
		values []string
	}
	var room [4]header
	found := room[:0]
	for name, values := range r.Header {
		if name == "Upgrade" {
			return b, reason{kind: "upgrade"}
		}
		switch k.treat(name, above) {
		case keyed:
			found = append(found, header{name, values})
		case identifying:
			if identity.kind != "header" || name < identity.name { // the same one each time
				identity = reason{"header", name}
			}
		case byCookie:
			if cookie, identifies := k.identifyingCookie(values); identifies && identity.kind == "" {
				identity = reason{"cookie", cookie}
			}
		}
	}
	if len(found) > 2 || len(found) == 2 && found[0].name > found[1].name {
		slices.SortFunc(found, func(a, b header) int { return strings.Compare(a.name, b.name) })
	}
	for i := range found {
		b = appendHeader(b, found[i].name, found[i].values)
	}
	return b, identity
}

func appendHeader(b []byte, name string, values []string) []byte {
	b = wire.AppendString(binary.AppendUvarint(b, uint64(len(values))+1), name)
	for _, value := range values {
		b = wire.AppendString(b, value)
	}
	return b
}

func otherIdentity(r *http.Request, secretParam string) reason {
	switch {
	case r.TLS != nil && len(r.TLS.PeerCertificates) > 0:
		return reason{kind: "client-certificate"}
	case secretParam != "":
		return reason{"parameter", secretParam}
	}
	return reason{}
}

// identity names something in a request that is not in its key and may say who the caller is.
func (k *keying) identity(r *http.Request, above http.Header) reason {
	if _, why := k.appendHeaders(nil, r, above); why.kind != "" {
		return why
	}
	_, sentQuery := receivedURL(r)
	_, secret := k.appendQuery(nil, r.URL.RawQuery+"&"+sentQuery)
	return otherIdentity(r, secret)
}
