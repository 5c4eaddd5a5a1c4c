package route

import (
	"fmt"
	"strings"
	"testing"
)

func table(t testing.TB, patterns ...string) *Table[string] {
	var tab Table[string]
	for _, text := range patterns {
		p, err := Parse(text)
		if err != nil {
			t.Fatal(text, err)
		}
		if other := tab.Add(p, &text); other != nil {
			t.Fatalf("%s conflicts with %s", text, *other)
		}
	}
	return &tab
}

func TestMostSpecificPatternWins(t *testing.T) {
	patterns := []string{"GET /p/{id}", "GET /p/new", "/p/:id", "GET /p/*rest", "GET /p/new/{x}/a", "get /p/{id}/b/c", "GET /{$}", "GET /é"}
	for i := range 20 {
		patterns = append(patterns, fmt.Sprintf("GET /many/%d", i))
	}
	tab := table(t, patterns...)
	for _, c := range []struct {
		method string
		path   Path
		want   string
	}{
		{"GET", Path{Text: "/p/1"}, "GET /p/{id}"},
		{"GET", Path{Text: "/p/new"}, "GET /p/new"},
		{"PUT", Path{Text: "/p/new"}, "/p/:id"},
		{"GET", Path{Text: "/p/1/2"}, "GET /p/*rest"},
		{"GET", Path{Text: "/p/"}, "GET /p/*rest"},
		{"GET", Path{Text: "/p/new/b/c"}, "get /p/{id}/b/c"},
		{"GET", Path{"/p/a%2Fb", true}, "GET /p/{id}"},
		{"GET", Path{"/%C3%a9", true}, "GET /é"},
		{"GET", Path{Text: "/"}, "GET /{$}"},
		{"GET", Path{Text: "/many/13"}, "GET /many/13"},
		{"GET", Path{Text: "/p"}, ""},
		{"OPTIONS", Path{Text: "*"}, ""},
	} {
		got := ""
		if found := tab.Match(c.method, c.path); found != nil {
			got = *found
		}
		if got != c.want {
			t.Errorf("%s %s matched %q, want %q", c.method, c.path.Text, got, c.want)
		}
	}
}

func TestSpellingsOfOneRouteConflict(t *testing.T) {
	p, _ := Parse("GET /p/:other")
	if table(t, "GET /p/{id}").Add(p, new(string)) == nil {
		t.Error("no conflict")
	}
}

func TestBadPatternsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"products":           "must start with",
		"FETCH /a":           "unknown method",
		"GET /a?b=1":         "no query",
		"GET /*rest/a":       "last segment",
		"GET /{id}/{id}":     "twice",
		"GET /{id}.json":     "whole segment",
		"GET /{id:[0-9]+}":   "regular expression",
		"GET example.com/a/": "must start with",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

// Whatever parses must match the path made by filling in its parameters, and give their values back.
func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"GET /p/{id}", "/a/:b/*c", "put /x/{r...}", "/{$}", "/a%20b/*", "GET  /a//b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text)
		if err != nil {
			return
		}
		var path string
		for i, seg := range p.segments {
			if seg.kind == literal {
				path += "/" + strings.NewReplacer("%", "%25", "/", "%2F").Replace(seg.text)
			} else {
				path += fmt.Sprintf("/v%%2F%d", i)
			}
		}
		if table(t, text).Match(p.Method, Path{path, true}) == nil || !p.Overlaps(p) {
			t.Fatalf("%q does not match %q", text, path)
		}
		for i, seg := range p.segments {
			if got, _ := p.Value(seg.text, Path{path, true}); seg.kind != literal && got != fmt.Sprintf("v/%d", i) {
				t.Fatalf("%q in %q is %q", seg.text, path, got)
			}
		}
	})
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{"product:{id}", "{a}{b}", "{", "a}", "all", "f:{*}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if tmpl, err := ParseTemplate(text); err == nil {
			if got, _ := tmpl.Expand(func(name string) (string, bool) { return "{" + name + "}", true }); got != text {
				t.Fatalf("%q came back as %q", text, got)
			}
		}
	})
}
