// The smallest gin app behind avalanche. Try: curl -i localhost:8080/products/42
package main

import (
	"log"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/avalanche/avalanche"
)

func main() {
	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
		{Route: "GET /products/{id}", TTL: time.Minute, Public: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	r := gin.Default()
	r.Use(avalanche.Gin(cache))
	r.GET("/products/:id", func(c *gin.Context) {
		c.JSON(200, gin.H{"id": c.Param("id"), "made": time.Now()})
	})
	log.Fatal(r.Run("localhost:8080"))
}
