package avalanche_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/admin"
	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/prommetrics"
	"github.com/avalanche/avalanche/sqlcache"
)

func mustNew(cfg avalanche.Config) *avalanche.Cache {
	cache, err := avalanche.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	return cache
}

func show(app http.Handler, method, target string, headers ...string) {
	out, req := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	app.ServeHTTP(out, req)
	fmt.Println(out.Body.String(), "|", out.Header().Get("Cache-Status"))
}

func eachProductID(_ context.Context, add func(string)) error {
	add("42")
	return nil
}

func Example() {
	var rdb redis.UniversalClient
	ctx := context.Background()

	cache, err := avalanche.New(avalanche.Config{
		Redis: rdb, // nil means memory only
		Rules: []avalanche.Rule{{
			Route:                "GET /products/{id}",
			TTL:                  time.Minute,
			Public:               true,
			Tags:                 []string{"product:{id}"},
			Filter:               "product:{id}",
			StaleWhileRevalidate: 30 * time.Second,
			StaleIfError:         time.Hour,
		}},
		Filters: []avalanche.Filter{{Name: "product", Load: eachProductID}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Close() }()

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(avalanche.Gin(cache))
	r.GET("/products/:id", func(c *gin.Context) { c.String(200, "kettle") })
	if err := cache.Start(ctx, r); err != nil {
		log.Print(err) // the cache serves all the same
	}

	show(r, "GET", "/products/42")
	show(r, "GET", "/products/42")
	err = cache.Invalidate(ctx, "product:42")
	if errors.Is(err, avalanche.ErrNotPropagated) {
		log.Print("it holds here, and reaches the others when Redis is back")
	}
	show(r, "GET", "/products/42")
	// Output:
	// kettle | avalanche; fwd=miss; stored
	// kettle | avalanche; hit
	// kettle | avalanche; fwd=miss; stored
}

func ExampleGin() {
	cache := mustNew(avalanche.Config{})
	defer func() { _ = cache.Close() }()
	gin.SetMode(gin.ReleaseMode)
	r, top := gin.New(), func(c *gin.Context) { c.String(200, "top ten") }

	r.GET("/top", avalanche.Gin(cache, avalanche.Rule{TTL: time.Minute, Public: true}), top)

	show(r, "GET", "/top")
	show(r, "GET", "/top?utm_source=mail", "Cookie", "session=1")
	// Output:
	// top ten | avalanche; fwd=miss; stored
	// top ten | avalanche; hit
}

func ExampleEcho() {
	cache := mustNew(avalanche.Config{})
	defer func() { _ = cache.Close() }()
	e, top := echo.New(), func(c echo.Context) error { return c.String(200, "top ten") }

	e.GET("/top", top, avalanche.Echo(cache, avalanche.Rule{TTL: time.Minute}))

	show(e, "GET", "/top")
	show(e, "GET", "/top", "Authorization", "Bearer 1")
	// Output:
	// top ten | avalanche; fwd=miss; stored
	// top ten | avalanche; fwd=bypass; detail="header Authorization"
}

func ExampleHTTP() {
	cache := mustNew(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /products", TTL: time.Minute, Tags: []string{"products"}},
		{Route: "PUT /products/{id}", Invalidates: []string{"product:{id}", "products"}},
	}})
	defer func() { _ = cache.Close() }()
	name, mux := "kettle", http.NewServeMux()
	r := avalanche.HTTP(cache)(mux)
	mux.HandleFunc("GET /products", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, name) })
	mux.HandleFunc("PUT /products/{id}", func(w http.ResponseWriter, _ *http.Request) { name = "toaster"; _, _ = fmt.Fprint(w, "saved") })

	show(r, "GET", "/products")
	show(r, "PUT", "/products/1")
	show(r, "GET", "/products")
	// Output:
	// kettle | avalanche; fwd=miss; stored
	// saved | avalanche; fwd=method
	// toaster | avalanche; fwd=miss; stored
}

func ExampleGinScope() {
	cache := mustNew(avalanche.Config{})
	defer func() { _ = cache.Close() }()
	gin.SetMode(gin.ReleaseMode)
	r, authenticate := gin.New(), gin.BasicAuth(gin.Accounts{"ann": "a", "bob": "b"})

	account := r.Group("/account", authenticate, avalanche.Gin(cache, avalanche.Rule{
		TTL:   10 * time.Second,
		Scope: avalanche.GinScope(func(c *gin.Context) string { return c.GetString(gin.AuthUserKey) }),
	}))

	account.GET("/orders", func(c *gin.Context) { c.String(200, "orders of "+c.GetString(gin.AuthUserKey)) })
	for _, login := range []string{"YW5uOmE=", "Ym9iOmI=", "YW5uOmE="} {
		show(r, "GET", "/account/orders", "Authorization", "Basic "+login)
	}
	// Output:
	// orders of ann | avalanche; fwd=miss; stored
	// orders of bob | avalanche; fwd=miss; stored
	// orders of ann | avalanche; hit
}

type Product struct{ Name string }

func productsByID(_ context.Context, ids []int) (map[int]Product, error) {
	fmt.Println("loading", ids)
	return map[int]Product{1: {"kettle"}, 2: {"toaster"}}, nil
}

func ExampleNewLoader() {
	cache, ctx := mustNew(avalanche.Config{}), context.Background()
	defer func() { _ = cache.Close() }()

	products, err := avalanche.NewLoader(cache, avalanche.LoaderConfig[int, Product]{
		Name:     "product", // each value is tagged product:<id>
		Rule:     avalanche.Rule{TTL: time.Minute},
		LoadMany: productsByID,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 1))
	fmt.Println(products.GetMany(ctx, []int{1, 2, 3}))

	fmt.Println(products.Get(ctx, 3))
	// Output:
	// loading [1]
	// {kettle} <nil>
	// loading [2 3]
	// map[1:{kettle} 2:{toaster}] <nil>
	// {} avalanche: not found
}

func ExampleNew_ruleFile() {
	cache, err := avalanche.New(avalanche.Config{
		RulesFile: "docs/rules.yaml",
		Funcs: avalanche.Funcs{
			Listers: map[string]avalanche.Lister{"product_ids": eachProductID},
			Scopes: map[string]avalanche.ScopeFunc{
				"customer": avalanche.GinScope(func(c *gin.Context) string { return c.GetString("customer") }),
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Close() }()
	fmt.Println(cache.Stats().Rules[0].Name)
	// Output: GET /products/{id}
}

func Example_monitoring() {
	cache, mux := mustNew(avalanche.Config{}), http.NewServeMux()
	defer func() { _ = cache.Close() }()

	prometheus.MustRegister(prommetrics.NewCollector(cache))
	mux.Handle("/admin/cache/", admin.Handler(cache, admin.Options{Token: os.Getenv("CACHE_ADMIN_TOKEN")}))
}

func ExampleEnvelope() {
	rule := avalanche.Rule{
		TTL:      time.Minute,
		Envelope: avalanche.Envelope{Field: "code", Success: []string{"0"}, Missing: []string{"10011"}},
	}
	cache := mustNew(avalanche.Config{})
	defer func() { _ = cache.Close() }()
	app := avalanche.HTTP(cache, rule)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"code":%s}`, r.URL.Path[1:])
	}))

	show(app, "GET", "/10011")
	show(app, "GET", "/10011")
	show(app, "GET", "/7")
	// Output:
	// {"code":10011} | avalanche; fwd=miss; stored
	// {"code":10011} | avalanche; hit
	// {"code":7} | avalanche; fwd=miss; detail=failed
}

func ExampleTrace() {
	cache := mustNew(avalanche.Config{Rules: []avalanche.Rule{{Route: "GET /top", TTL: time.Minute}}})
	defer func() { _ = cache.Close() }()
	cache.Observe(cachetrace.Trace{
		Answered: func(_ context.Context, info cachetrace.AnswerInfo) { fmt.Println(info.Rule, info.Answer) },
	})
	app := avalanche.HTTP(cache)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "kettle") }))
	show(app, "GET", "/top")
	show(app, "GET", "/top")
	// Output:
	// GET /top miss
	// kettle | avalanche; fwd=miss; stored
	// GET /top memory
	// kettle | avalanche; hit
}

func Example_sql() {
	const dsn = "postgres://localhost/blog"
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /api/{rest...}", TTL: time.Hour, CacheQueries: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	db, err := sqlcache.Open(cache, "pgx", dsn) // in place of sql.Open
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	gin.Default().Use(avalanche.Gin(cache))
}
