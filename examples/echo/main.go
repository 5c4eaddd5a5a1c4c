// The smallest echo app behind avalanche. Try: curl -i localhost:8080/products/42
package main

import (
	"log"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/avalanche/avalanche"
)

func main() {
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /products/{id}", TTL: time.Minute, Public: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	e := echo.New()
	e.Use(avalanche.Echo(cache))
	e.GET("/products/:id", func(c echo.Context) error {
		return c.JSON(200, echo.Map{"id": c.Param("id"), "made": time.Now()})
	})
	log.Fatal(e.Start("localhost:8080"))
}
