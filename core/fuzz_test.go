package core

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"
)

func parseRequest(text string) *http.Request {
	r, _ := http.ReadRequest(bufio.NewReader(strings.NewReader(text + "\r\n\r\n")))
	return r
}

var keyings = []keying{
	newKeying(&Config{}, &Rule{}),
	newKeying(&Config{}, &Rule{Public: true}),
	newKeying(&Config{SessionCookies: []string{"s*"}}, &Rule{Query: []string{"a"}, Headers: []string{"B"}, Cookies: []string{"a"}}),
}

// checkKeys holds the key to its meaning: two requests share one exactly if a fill could not tell them apart,
// and a fill's own request has the key that it fills.
func checkKeys(t *testing.T, a, b string) {
	for i := range keyings {
		k := &keyings[i]
		var keys, seen []string
		for _, text := range []string{a, b} {
			r := parseRequest(text)
			if r == nil {
				return
			}
			key, why := k.appendKey(nil, r, nil, "")
			if !httpguts.ValidHeaderFieldValue(why.status("bypass")) || strings.Count(why.status("bypass"), `"`) != 2 {
				t.Fatalf("%q gives the Cache-Status %s", text, why.status("bypass"))
			}
			if why.kind != "" {
				continue
			}
			clean := k.anonymize(t.Context(), r, nil)
			if again, _ := k.appendKey(nil, clean, nil, ""); string(again) != string(key) || k.identity(clean, nil).kind != "" {
				t.Fatalf("keying %d: %q is not its own fill's key, or the fill has an identity", i, text)
			}
			path, _ := receivedURL(clean)
			keys = append(keys, string(key))
			seen = append(seen, fmt.Sprintf("%q %q %q %q %q", clean.Host, path, clean.URL.Path, clean.URL.RawQuery, k.sharedHeaders(nil, clean.Header, nil, false)))
		}
		if len(keys) == 2 && (keys[0] == keys[1]) != (seen[0] == seen[1]) {
			t.Fatalf("keying %d: same key %v for %s and %s", i, keys[0] == keys[1], seen[0], seen[1])
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add("GET /a?b=1&a=2 HTTP/1.1\r\nHost: h\r\nB: 1", "GET http://h/a?a=2&b=1&gclid=1 HTTP/1.1\r\nHost: h\r\nB: 1\r\nCookie: a=1; _ga=2")
	f.Fuzz(checkKeys)
}

func TestKeysOfRandomRequests(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	some := func(parts ...string) (text string) {
		for range r.IntN(3) {
			text += parts[r.IntN(len(parts))]
		}
		return text
	}
	request := func() string {
		return "GET /" + some("a", "%61", "/", "?", "?a=1", "&a=2", "&b", "&utm_x=1", "&token=1") + " HTTP/1.1\r\nHost: " + some("a") +
			some("\r\nA: b", "\r\nAb:", "\r\nB: 1", "\r\nB: 1, 1", "\r\nCookie: a=1", "\r\nCookie: _ga=1;a=1", "\r\nCookie: s\"=1", "\r\nOrigin: a", "\r\nUser-Agent: a")
	}
	for range 20_000 {
		checkKeys(t, request(), request())
	}
}

func FuzzHeaderParsing(f *testing.F) {
	for _, seed := range []string{`max-age="5", x="a,\"b", no-store`, "gzip;q=0.0, *", "a=1; b ; c = 2;;", `W/"a", "b`, "s-maxage=99999999999999999999", "1.2.3.4, [::1]:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		lines := []string{line}
		for member := range members(lines) {
			if member == "" || !strings.Contains(line, member) {
				t.Fatalf("member %q", member)
			}
		}
		fs := fields{{name: "Cache-Control", values: lines}, {name: "Age", values: lines}, {name: "Expires", values: lines}, {name: "Date", values: lines}}
		if lifetime, _ := parseDirectives(lines).lifetime(fs, true); lifetime < 0 || initialAge(fs) < 0 {
			t.Fatalf("lifetime %v, age %v", lifetime, initialAge(fs))
		}
		if acceptsGzip(lines) && !strings.Contains(strings.ToLower(line), "gzip") && !strings.Contains(line, "*") {
			t.Fatal("gzip is accepted")
		}
		// A cookie that the handler could read must not escape us.
		ours := map[string]bool{}
		for name := range cookies(lines) {
			ours[name] = true
		}
		for _, cookie := range (&http.Request{Header: http.Header{"Cookie": lines}}).Cookies() {
			if !ours[cookie.Name] && !ours[""] && httpguts.ValidHeaderFieldValue(line) {
				t.Fatalf("cookie %q was missed", cookie.Name)
			}
		}
	})
}

// storedResponse is format 1. Entries in users' Redis servers hold it, so it must always read.
const storedResponse = "\xc8\x01\x02\x14\x02\x0fAccept-Language\x02en\x02\x04Etag\x02\x03\"x\"\x04Link\x05\x03<a>\x03<b>\x04body"

func TestTheStoredResponseFormat(t *testing.T) {
	want := (&response{
		status: 200, madeETag: true, body: []byte("body"), variant: string(appendHeader(nil, "Accept-Language", []string{"en"})),
		fields: fields{{"Etag", []string{`"x"`}, false}, {"Link", []string{"<a>", "<b>"}, true}},
	}).index()
	got, err := decodeResponse(storedResponse, false)
	if again, _ := want.AppendBinary(nil); err != nil || !reflect.DeepEqual(got, want) || string(again) != storedResponse {
		t.Errorf("read %+v (%v), and wrote %q", got, err, again)
	}
}

func FuzzStoredResponse(f *testing.F) {
	for cut := range len(storedResponse) + 1 {
		f.Add(storedResponse[:cut])
	}
	f.Fuzz(func(t *testing.T, data string) {
		value, err := decodeResponse(data, false)
		if err != nil {
			return
		}
		again, err := value.AppendBinary(nil)
		if twice, _ := decodeResponse(string(again), false); err == nil && !reflect.DeepEqual(value, twice) {
			t.Fatalf("%+v came back as %+v", value, twice)
		}
	})
}

func FuzzRuleFile(f *testing.F) {
	f.Add("defaults: &d {ttl: 1m}\nrules:\n- <<: *d\n  route: GET /a/{b}\n  tags: ['t:{b}']\n  run_rate: 5/s\n  warm: {headers: {a: b}}\nmemory: 1GB")
	f.Add(`{"rules": [{"route": "POST /", "limits_only": true, "breaker": {"failure_ratio": "50%"}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		began := time.Now()
		cfg, err := configure(Config{RulesFile: "rules.yaml"}, text, Funcs{}.find)
		if err == nil {
			_, err = newTable(&cfg, cfg.Rules, false, nil)
		}
		if err != nil && !strings.HasPrefix(err.Error(), "rules.yaml:") || time.Since(began) > 10*time.Second {
			t.Fatalf("after %v: %v", time.Since(began), err)
		}
	})
}
