package core

import (
	"iter"
	"slices"
	"strings"
)

// cutCookie takes the first cookie off a Cookie line: its name and its whole "name=value".
// A cookie without "=" has no name.
func cutCookie(line string) (name, pair, rest string) {
	for line != "" && (line[0] == ' ' || line[0] == '\t') {
		line = line[1:]
	}
	pair = line
	if end := strings.IndexByte(line, ';'); end >= 0 {
		pair, rest = line[:end], line[end+1:]
	}
	for i := range len(pair) { // names are too short for IndexByte to pay
		if pair[i] == '=' {
			for i > 0 && (pair[i-1] == ' ' || pair[i-1] == '\t') {
				i--
			}
			return pair[:i], pair, rest
		}
	}
	return "", pair, rest
}

func cookies(lines []string) iter.Seq2[string, string] {
	return func(yield func(name, pair string) bool) {
		for _, line := range lines {
			for line != "" {
				var name, pair string
				if name, pair, line = cutCookie(line); pair != "" && !yield(name, pair) {
					return
				}
			}
		}
	}
}

// identifyingCookie returns the first cookie that may say who the caller is and is not keyed.
func (k *keying) identifyingCookie(lines []string) (string, bool) {
	for name := range cookies(lines) {
		if k.identifies(name) && !slices.Contains(k.cookies, name) {
			return name, true
		}
	}
	return "", false
}

// The prefixes end where no app's own cookie would go on: "_ga" alone would match "_gateway_session".
var analyticsPrefixes = []string{
	"_ga_", "_gat_", "_gac_", "_gcl_", "_dc_gtm_", "__utm", "_hjSession", "_pk_id.", "_pk_ses.", "_pk_ref.", "_ym_", "Hm_lvt_", "Hm_lpvt_",
}

func isAnalyticsCookie(name string) bool {
	switch name {
	case "_ga", "_gid", "_gat", "__gads", "__gpi", "__eoi", "_fbp", "_fbc", "_uetsid", "_uetvid", "_clck", "_clsk", "_ttp",
		"_tt_enable_cookie", "_pin_unauth", "_rdt_uuid", "_scid", "_hjid", "ajs_anonymous_id", "ajs_user_id", "hubspotutk",
		"__hstc", "__hssc", "__hssrc", "_dd_s", "HMACCOUNT", "__cf_bm", "_cfuvid", "AWSALB", "AWSALBCORS":
		return true
	}
	return slices.ContainsFunc(analyticsPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// identifies reports whether a cookie may say who the caller is.
func (k *keying) identifies(name string) bool {
	if len(k.sessionCookies) == 0 {
		return !isAnalyticsCookie(name)
	}
	return slices.ContainsFunc(k.sessionCookies, func(session string) bool {
		prefix, wild := strings.CutSuffix(session, "*")
		return name == session || wild && strings.HasPrefix(name, prefix)
	})
}

// keyedCookies is the Cookie header that a fill gets.
func (k *keying) keyedCookies(lines []string) string {
	var kept []string
	for _, want := range k.cookies {
		for name, pair := range cookies(lines) {
			if name == want {
				kept = append(kept, pair)
			}
		}
	}
	return strings.Join(kept, "; ")
}

// hidCookie reports whether a Set-Cookie line would overwrite a cookie that the handler was not shown.
func (k *keying) hidCookie(setCookie string, lines []string) bool {
	set, _, _ := strings.Cut(setCookie, "=")
	set = strings.TrimSpace(set)
	for name := range cookies(lines) {
		if name == set {
			return !slices.Contains(k.cookies, name)
		}
	}
	return false
}
