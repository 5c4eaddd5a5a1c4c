package core

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

func (res *response) carriesCookie(name, value string) bool {
	// A masked CSRF token does not show its cookie's value, but its form field gives it away.
	masked := strings.Contains(strings.ToLower(name), "srf") && bytes.Contains(bytes.ToLower(res.body), []byte("srf"))
	return masked || res.shows(strings.Trim(value, `" `))
}

func hasNonce(policies []string) bool {
	return slices.ContainsFunc(policies, func(policy string) bool { return strings.Contains(policy, "'nonce-") })
}

// mintedAbove looks for something that middleware above us made for this one visitor, and the handler may have used.
func (r *rule) mintedAbove(above http.Header, res *response) reason {
	for name, values := range above {
		switch {
		case strings.HasPrefix(name, "Content-Security-Policy") && hasNonce(values):
			return reason{kind: "csp-nonce"}
		case name == "Set-Cookie":
			for _, line := range values {
				cookie, rest, _ := strings.Cut(line, "=")
				value, _, _ := strings.Cut(rest, ";")
				if !r.Public || res.carriesCookie(cookie, value) {
					return reason{"minted-cookie", cookie}
				}
			}
		case looksSecret(name) && !res.fields.has(name) && slices.ContainsFunc(values, res.shows):
			return reason{"minted-token", name}
		}
	}
	return reason{}
}

// shows reports whether a secret is in the response, or could be for all we can tell.
func (res *response) shows(secret string) bool {
	if len(secret) < 2 {
		return false
	}
	if res.fields.has("Content-Encoding") {
		return true
	}
	decoded, _ := url.QueryUnescape(secret)
	for _, spelling := range []string{secret, decoded} {
		// Escaping for HTML or JSON changes some characters, but leaves the runs between them.
		for _, run := range strings.FieldsFunc(spelling, func(r rune) bool { return strings.ContainsRune(`+/=&<>'"%|`, r) }) {
			if len(run) >= min(8, len(spelling)) && res.contains(run) {
				return true
			}
		}
	}
	return res.contains(secret)
}

func (res *response) contains(text string) bool {
	return bytes.Contains(res.body, []byte(text)) || slices.ContainsFunc(res.fields, func(f field) bool {
		return f.name != "Etag" && slices.ContainsFunc(f.values, func(value string) bool { return strings.Contains(value, text) })
	})
}
