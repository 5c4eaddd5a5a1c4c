package core

import (
	"encoding"
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche/core/internal/yamlconf"
)

var update = flag.Bool("update", false, "rewrite rules.schema.json")

const schemaFile = "../rules.schema.json"

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        string             `json:"type,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	Others      json.RawMessage    `json:"additionalProperties,omitempty"`
	Defs        map[string]*schema `json:"$defs,omitempty"`
}

// generator derives the schema from the Go types, and its descriptions from their comments.
type generator struct {
	comments map[string]string
	defs     map[string]*schema
}

func (g *generator) readComments(t *testing.T, file string) {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(parsed) {
		if spec, ok := node.(*ast.TypeSpec); ok {
			if body, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range body.Fields.List {
					if len(field.Names) > 0 {
						g.comments[spec.Name.Name+"."+field.Names[0].Name] = inFileTerms(strings.Join(strings.Fields(field.Doc.Text()), " "))
					}
				}
			}
		}
	}
}

func (g *generator) of(t reflect.Type) *schema {
	text := func(pattern string) *schema { return &schema{Type: "string", Pattern: pattern} }
	switch t {
	case reflect.TypeFor[time.Duration]():
		return text(`^([0-9.]+ ?(ms|s|m|h) ?)+$`)
	case reflect.TypeFor[Bytes]():
		return &schema{AnyOf: []*schema{{Type: "integer"}, text(`^[0-9.]+ ?([kKmMgG]i?)?[bB]?$`)}}
	case reflect.TypeFor[Rate]():
		return text(`^[0-9]+ ?/ ?[0-9.]*[a-z]+$`)
	case reflect.TypeFor[Compression]():
		return &schema{Enum: []string{string(CompressAlways), string(CompressNever)}}
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		panic("no schema for " + t.String())
	}
	switch t.Kind() {
	case reflect.Struct:
		g.defs[t.Name()] = g.object(t)
		return &schema{Ref: "#/$defs/" + t.Name()}
	case reflect.Slice:
		return &schema{Type: "array", Items: g.of(t.Elem())}
	case reflect.Map:
		return &schema{Type: "object"}
	case reflect.Bool:
		return &schema{Type: "boolean"}
	case reflect.Int:
		return &schema{Type: "integer"}
	case reflect.Float64:
		return &schema{AnyOf: []*schema{{Type: "number"}, text(`^[0-9.]+ ?%$`)}}
	}
	return &schema{Type: "string"} // a function is given by its name
}

func (g *generator) object(t reflect.Type) *schema {
	object := &schema{Type: "object", Properties: map[string]*schema{}, Others: json.RawMessage("false")}
	for _, field := range yamlconf.Fields(t) {
		s := g.of(field.Type)
		if field.Tag.Get("yaml") == ",off" {
			s = &schema{AnyOf: []*schema{s, {Enum: []string{"off"}}}}
		}
		s.Description, object.Properties[yamlconf.Key(field.Name)] = g.comments[t.Name()+"."+field.Name], s
	}
	return object
}

func TestTheSchemaIsUpToDate(t *testing.T) {
	g := &generator{comments: map[string]string{}, defs: map[string]*schema{}}
	g.readComments(t, "config.go")
	g.readComments(t, "rule.go")
	g.readComments(t, "sql.go")
	root := g.object(reflect.TypeFor[Config]())
	root.Dialect, root.Description, root.Defs = "https://json-schema.org/draft/2020-12/schema", "An avalanche rule file.", g.defs
	root.Required, root.Patterns = []string{"rules"}, map[string]*schema{`^(x-|\$schema$)`: {}}
	want, _ := json.MarshalIndent(root, "", " ")
	if want = append(want, '\n'); *update {
		if err := os.WriteFile(schemaFile, want, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(schemaFile); string(got) != string(want) {
		t.Errorf("run go test ./core -run Schema -update (%v)", err)
	}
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
