// The smallest net/http app behind avalanche. Try: curl -i localhost:8080/products/42
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/avalanche/avalanche"
)

func main() {
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /products/{id}", TTL: time.Minute, Public: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "product %q, made %v\n", r.PathValue("id"), time.Now())
	})
	log.Fatal(http.ListenAndServe("localhost:8080", avalanche.HTTP(cache)(mux)))
}
