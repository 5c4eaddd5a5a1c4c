package core

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
)

// anonymousAddr stands in for the client's address. It is neither loopback nor private, which apps tend to trust.
const anonymousAddr = "192.0.2.1:0"

// sharedHeaders adds the request headers that a fill may see to h, which may be nil: what is keyed and, if asked for, what is visible.
func (k *keying) sharedHeaders(h, from, above http.Header, withVisible bool) http.Header {
	for name, values := range from {
		switch treatment := k.treat(name, above); {
		case treatment == keyed, treatment == visible && withVisible:
			values = slices.Clone(values)
		case treatment == byCookie && k.keyedCookies(values) != "":
			values = []string{k.keyedCookies(values)}
		default:
			continue
		}
		if h == nil {
			h = http.Header{}
		}
		h[name] = values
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
	clean.Header = k.sharedHeaders(http.Header{}, r.Header, above, true)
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
