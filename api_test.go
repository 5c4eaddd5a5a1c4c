package avalanche_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/avalanche/avalanche"
)

const module = "github.com/avalanche/avalanche"

func TestEveryTypeThatTheAPIReturnsCanBeNamedFromHere(t *testing.T) {
	source, err := parser.ParseFile(token.NewFileSet(), "avalanche.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	named, seen := map[string]bool{}, map[reflect.Type]bool{}
	for node := range ast.Preorder(source) {
		if spec, ok := node.(*ast.TypeSpec); ok {
			named[spec.Name.Name] = true
		}
	}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		if seen[typ] || typ.PkgPath() != "" && !strings.HasPrefix(typ.PkgPath(), module) {
			return
		}
		seen[typ] = true
		if name, _, _ := strings.Cut(typ.Name(), "["); typ.PkgPath() != "" && !named[name] {
			t.Errorf("%v has no name in the root package", typ)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			for method := range typ.Methods() {
				if method.Name != "SQLHost" { // which only sqlcache can use
					visit(method.Type)
				}
			}
			visit(typ.Elem())
		case reflect.Func:
			for part := range typ.Outs() {
				visit(part)
			}
			for part := range typ.Ins() {
				if part != reflect.TypeFor[avalanche.Trace]() { // whose hooks are written with package cachetrace
					visit(part)
				}
			}
		case reflect.Struct:
			for field := range typ.Fields() {
				if field.IsExported() {
					visit(field.Type)
				}
			}
		}
	}
	visit(reflect.TypeOf(avalanche.New))
	visit(reflect.TypeOf(avalanche.NewLoader[int, string]))
	if !seen[reflect.TypeFor[avalanche.ShadowDifference]()] {
		t.Error("the walk did not reach the parts of Stats")
	}
}

func goList(t *testing.T, args ...string) string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestTheArchitecturePageHasTheImportGraph(t *testing.T) {
	page := readFile(t, "docs/architecture.md")
	for line := range strings.Lines(goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./core/...")) {
		var names []string
		for _, path := range regexp.MustCompile(module+`\S*/(\w+)`).FindAllStringSubmatch(line, -1) {
			names = append(names, path[1])
		}
		slices.Sort(names[1:])
		row := regexp.MustCompile("(?m)^\\| `" + names[0] + "` \\|.*\\| " + strings.Join(names[1:], ", ") + ` ?\|$`)
		if !row.MatchString(page) {
			t.Errorf("no row says that %s imports %s", names[0], strings.Join(names[1:], ", "))
		}
	}
}

func TestGoModListsOnlyWhatThePackagesImport(t *testing.T) {
	used := strings.Fields(goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./..."))
	for _, required := range strings.Fields(goList(t, "-m", "-f", "{{if not .Indirect}}{{.Path}}{{end}}", "all")) {
		if !slices.Contains(used, required) {
			t.Errorf("only tests need %s", required)
		}
	}
}
