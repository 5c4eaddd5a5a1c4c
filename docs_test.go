package avalanche_test

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/avalanche/avalanche"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestTheDocsQuoteCodeThatCompilesAndLinkToFilesThatExist(t *testing.T) {
	squash := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	compiled := squash(readFile(t, "example_test.go") + readFile(t, "examples/gin/main.go"))
	pages, _ := filepath.Glob("docs/*.md")
	for _, page := range append(pages, "README.md", "README.zh-CN.md", "CHANGELOG.md") {
		text := readFile(t, page)
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(compiled, squash(block[1])) {
				t.Errorf("%s has code that no example has:\n%s", page, block[1])
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestTheReferenceHasEveryField(t *testing.T) {
	reference := readFile(t, "docs/rules.md")
	for _, settings := range []reflect.Type{reflect.TypeFor[avalanche.Config](), reflect.TypeFor[avalanche.Rule]()} {
		for field := range settings.Fields() {
			if field.IsExported() && !strings.Contains(reference, "`"+field.Name+"`") {
				t.Errorf("%s.%s is missing", settings.Name(), field.Name)
			}
		}
	}
}
