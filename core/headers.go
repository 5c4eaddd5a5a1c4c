package core

import (
	"iter"
	"net/http"
	"slices"
	"strings"
)

// role is what a request header is to the cache.
type role uint8

const (
	otherHeader      role = iota // unknown to us
	siteHeader                   // says which site is meant: always keyed
	originHeader                 // keyed unless CORS above us has answered it
	acceptHeader                 // negotiates the content
	credentialHeader             // identifies the caller
	cookieHeader
	hiddenHeader   // must not reach a shared fill, and does not stop one
	answeredHeader // likewise, since the cache answers it
	routineHeader  // visible and unkeyed
)

func canonical(name string) string { return http.CanonicalHeaderKey(name) }

func answeredByCache(name string) bool { return roleOf(name) == answeredHeader }

func roleOf(name string) role {
	switch name {
	case "X-Forwarded-Host", "X-Forwarded-Proto":
		return siteHeader
	case "Origin":
		return originHeader
	case "Accept", "Accept-Language":
		return acceptHeader
	case "Cookie":
		return cookieHeader
	case "Accept-Encoding", "Cache-Control", "Pragma", "Range", "If-Range", "If-Match", "If-None-Match",
		"If-Modified-Since", "If-Unmodified-Since":
		return answeredHeader
	case "Referer", "Forwarded", "X-Forwarded-For", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip",
		"Cf-Connecting-Ipv6", "Fastly-Client-Ip", "Fly-Client-Ip", "X-Cluster-Client-Ip", "X-Original-Forwarded-For",
		"X-Envoy-External-Address", "X-Appengine-Remote-Addr", "X-Azure-Clientip", "X-Azure-Socketip",
		"Cloudfront-Viewer-Address", "Baggage":
		return hiddenHeader
	case "User-Agent", "Connection", "Keep-Alive", "Te", "Via", "Dnt", "Priority", "Purpose", "Upgrade-Insecure-Requests",
		"Content-Length", "Sec-Ch-Ua", "Sec-Ch-Ua-Mobile", "Sec-Ch-Ua-Platform", "Sec-Fetch-Dest", "Sec-Fetch-Mode",
		"Sec-Fetch-Site", "Sec-Fetch-User", "Cdn-Loop", "Cf-Ray", "X-Amz-Cf-Id", "X-Azure-Ref", "X-Varnish",
		"X-Request-Start", "X-Envoy-Attempt-Count", "X-Envoy-Expected-Rq-Timeout-Ms", "X-Forwarded-Server":
		return routineHeader
	}
	switch {
	case looksSecret(name):
		return credentialHeader
	case strings.HasPrefix(name, "Sec-"), isTraceHeader(name):
		return routineHeader
	}
	return otherHeader
}

func isTraceHeader(name string) bool {
	switch name {
	case "X-Request-Id", "Request-Id", "X-Correlation-Id", "X-Trace-Id", "Traceparent", "Tracestate", "Traceresponse", "B3",
		"X-Amzn-Trace-Id", "X-Cloud-Trace-Context", "Uber-Trace-Id", "Sentry-Trace", "Newrelic", "Fly-Request-Id", "Sw8":
		return true
	}
	return strings.HasPrefix(name, "X-B3-") || strings.HasPrefix(name, "X-Datadog-")
}

var secretWords = []string{"auth", "token", "key", "secret", "session", "jwt", "credential", "passw", "signature", "srf", "cert", "assertion"}

func looksSecret(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(name, word) })
}

// isPerRequest reports whether a response header is about one request or connection, and so is never stored.
func isPerRequest(name string) bool {
	switch name {
	case "Set-Cookie", "Date", "Age", "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate",
		"Proxy-Authentication-Info", "Proxy-Authorization", "Authentication-Info", "Te", "Transfer-Encoding", "Upgrade",
		"Server-Timing", "X-Response-Time", "X-Runtime":
		return true
	}
	return isTraceHeader(name) || strings.HasPrefix(name, "X-Ratelimit") || strings.HasPrefix(name, "X-Rate-Limit") || strings.HasPrefix(name, "Ratelimit")
}

// members yields the members of a comma-separated header, which may span lines. A quoted comma separates nothing.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			start, quoted := 0, false
			for i := 0; i <= len(line); i++ {
				switch {
				case i == len(line), line[i] == ',' && !quoted:
					if member := strings.TrimSpace(line[start:i]); member != "" && !yield(member) {
						return
					}
					start = i + 1
				case line[i] == '"':
					quoted = !quoted
				case line[i] == '\\' && quoted && i+1 < len(line):
					i++
				}
			}
		}
	}
}

func hasMember(lines []string, want string) bool {
	for member := range members(lines) {
		if strings.EqualFold(member, want) {
			return true
		}
	}
	return false
}

func first(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}
