package core

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
)

// anonymousAddr stands in for the client's address. It is neither loopback nor private, which apps tend to trust.
const anonymousAddr = "192.0.2.1:0"

// sharedHeaders is the request header that a fill may see: what is keyed and, if asked for, what is visible.
func (k *keying) sharedHeaders(from, above http.Header, withVisible bool) http.Header {
	h := make(http.Header)
	for name, values := range from {
		switch k.treat(name, above) {
		case keyed:
			h[name] = slices.Clone(values)
		case visible:
			if withVisible {
				h[name] = slices.Clone(values)
			}
		case byCookie:
			if line := k.keyedCookies(values); line != "" {
				h[name] = []string{line}
			}
		}
	}
	return h
}

func anonymousTLS(host string) *tls.ConnectionState {
	return &tls.ConnectionState{Version: tls.VersionTLS13, HandshakeComplete: true, ServerName: hostname(host)}
}

func joinURL(path, query string) string {
	if query == "" {
		return path
	}
	return path + "?" + query
}

// anonymize copies a request without anything that identifies its caller and is not in its key.
func (k *keying) anonymize(ctx context.Context, r *http.Request, above http.Header) *http.Request {
	clean := r.WithContext(ctx) // keeps the route's pattern and parameters
	clean.Header = k.sharedHeaders(r.Header, above, true)
	clean.RemoteAddr, clean.Body = anonymousAddr, http.NoBody
	clean.Form, clean.PostForm, clean.MultipartForm, clean.Trailer = nil, nil, nil, nil
	if r.TLS != nil {
		clean.TLS = anonymousTLS(r.Host)
	}
	clean.URL = new(*r.URL)
	clean.URL.RawQuery, clean.URL.ForceQuery, clean.URL.User = k.keyedQuery(r.URL.RawQuery), false, nil
	if r.RequestURI != "" {
		if r.RequestURI[0] != '/' { // a client can put any scheme in a whole URL
			clean.URL.Scheme, clean.URL.Host = "", ""
		}
		path, query := receivedURL(r)
		clean.RequestURI = joinURL(path, k.keyedQuery(query))
	}
	return clean
}
