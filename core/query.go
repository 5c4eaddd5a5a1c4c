package core

import (
	"net/url"
	"slices"
	"strings"
)

func isTrackingParam(name string) bool {
	switch name {
	case "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "gad_source", "gad_campaignid", "srsltid", "_ga", "_gl", "fbclid",
		"igshid", "msclkid", "yclid", "twclid", "ttclid", "li_fat_id", "mc_cid", "mc_eid", "_hsenc", "_hsmi":
		return true
	}
	return strings.HasPrefix(name, "utm_")
}

type param struct{ name, pair string }

// cutParam takes the first parameter off a query. Its name is decoded, and its pair left as it was sent.
func cutParam(query string) (p param, rest string) {
	p.pair, rest, _ = strings.Cut(query, "&")
	p.name, _, _ = strings.Cut(p.pair, "=")
	if strings.IndexByte(p.name, '%') >= 0 || strings.IndexByte(p.name, '+') >= 0 {
		if decoded, err := url.QueryUnescape(p.name); err == nil {
			p.name = decoded
		}
	}
	return p, rest
}

func (k *keying) keysParam(name string) bool {
	if k.query == nil {
		return !isTrackingParam(name)
	}
	return slices.Contains(k.query, name)
}

// appendQuery appends the query that a fill gets: names sorted, and repeated values in their order.
// It also returns the name of a hidden parameter that looks like a credential, if there is one.
func (k *keying) appendQuery(b []byte, query string) (_ []byte, secret string) {
	var room [16]param
	kept := room[:0]
	for query != "" {
		var p param
		if p, query = cutParam(query); p.pair != "" && k.keysParam(p.name) {
			kept = append(kept, p)
		} else if k.query != nil && !isTrackingParam(p.name) && looksSecret(p.name) {
			secret = p.name
		}
	}
	slices.SortStableFunc(kept, func(a, b param) int { return strings.Compare(a.name, b.name) })
	for i, p := range kept {
		if i > 0 {
			b = append(b, '&')
		}
		b = append(b, p.pair...)
	}
	return b, secret
}

func (k *keying) keyedQuery(query string) string {
	keyed, _ := k.appendQuery(nil, query)
	return string(keyed)
}
