package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/admin"
)

var screenshots = flag.String("screenshots", "", "folder to save pictures of the dashboard in")

func browser(t *testing.T) context.Context {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if found, err := exec.LookPath(name); err == nil {
			path = found
		}
	}
	if path == "" && os.Getenv("CI") == "" {
		t.Skip("no Chromium on the PATH")
	}
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func inTab[T any](tab context.Context, t *testing.T, action chromedp.Action[T]) T {
	t.Helper()
	result, err := chromedp.Run(tab, action)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestTheDashboardInABrowser(t *testing.T) {
	tab, v := browser(t), open(t, options{router: "gin"})
	do := func(actions ...chromedp.Action[chromedp.Void]) {
		t.Helper()
		if err := chromedp.Do(tab, actions...); err != nil {
			t.Fatal(err)
		}
	}
	traffic := func() {
		for i := range 60 {
			v.do("GET", fmt.Sprint("/products/", 1+i*i%37), "")
		}
		v.do("GET", "/me", "")
	}
	await := func(condition string) {
		t.Helper()
		for deadline, holds := time.Now().Add(30*time.Second), false; !holds; time.Sleep(50 * time.Millisecond) {
			if traffic(); time.Now().After(deadline) {
				t.Fatal("never true: " + condition)
			}
			holds = inTab(tab, t, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		}
	}
	shows := func(selector, text string) {
		t.Helper()
		await(fmt.Sprintf("document.querySelector(%q)?.textContent.includes(%q)", selector, text))
	}

	do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(fmt.Sprintf("http://admin:%s@%s/admin/", v.token, v.addr)))
	shows("#rules", "GET /products/{id}")
	shows("#reasons", "Mount the cache below the authentication")
	shows("#hot", "/products/")
	await(`document.querySelector("#traffic .requests").points.length > 3`)
	await(`[...document.querySelectorAll("#expiring rect")].some((bar) => bar.height.baseVal.value > 0)`)

	explain := func(url, headers string) {
		do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`(f => { f.url.value = %q; f.headers.value = %q })(document.forms.explain)`, url, headers)), chromedp.Click("#explain button"))
	}
	explain("/products/1?<b>bold</b>=1", "")
	shows("#explain output", "parameter <b>bold</b>")
	explain("/products/1?utm_source=mail", "Cookie: session=x")
	shows("#explain output", "State: fresh")

	v.expect("GET", "/products/500", "", "stored")
	do(chromedp.SendKeys("#invalidate input", "product:500"), chromedp.Click("#invalidate button"))
	shows("#invalidate output", "Invalidated")
	v.expect("GET", "/products/500", "", "stored")
	do(chromedp.Click("#warm button"))
	shows("#warm output", "Warmed 2, failed 0")

	for name, width := range map[string]int64{"desktop": 1280, "phone": 390} {
		do(chromedp.EmulateViewport(width, 900))
		await(`document.documentElement.scrollWidth <= innerWidth && document.querySelector("#traffic line").x2.baseVal.value < innerWidth`)
		if *screenshots != "" {
			picture := inTab(tab, t, chromedp.FullScreenshot(100))
			if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}

	// Markup in a path, sent as no browser would send it, becomes the hottest key and must stay text.
	const hostile = "/products/<svg%09onload=document.title='owned'>"
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{{Route: "GET /*", TTL: time.Hour}}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cache.Close() }()
	app := avalanche.HTTP(cache)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	for range 5 {
		app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", hostile, nil))
	}
	withCookie := httptest.NewRequest("GET", "/", nil)
	withCookie.Header.Set("Cookie", "<i>name=1")
	app.ServeHTTP(httptest.NewRecorder(), withCookie)
	other := httptest.NewServer(admin.Handler(cache, admin.Options{Authorize: func(*http.Request) bool { return true }}))
	defer other.Close()

	do(chromedp.Click("#rules tbody tr:nth-child(2) button"))
	shows("#rules tbody tr:nth-child(2)", "switched off")
	v.expect("GET", "/products/1", "", "switched-off")

	do(chromedp.Navigate(other.URL + "/anywhere"))
	shows("#hot", hostile)
	shows("#reasons", "cookie ?i?name")
	await(`document.title === "avalanche" && !document.querySelector("#hot svg, #reasons i")`)
}
