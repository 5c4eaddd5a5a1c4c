// The smallest chi app behind avalanche. Try: curl -i localhost:8080/products/42
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/avalanche/avalanche"
)

func main() {
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /products/{id}", TTL: time.Minute, Public: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	r := chi.NewRouter()
	r.Use(avalanche.HTTP(cache))
	r.Get("/products/{id}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "product %q, made %v\n", chi.URLParam(r, "id"), time.Now())
	})
	log.Fatal(http.ListenAndServe("localhost:8080", r))
}
