// A GORM blog as apps are really written, with a query for each row and no contexts. Two lines, both in this file, give
// it cached pages for guests and cached queries for members. Try:
//
//	curl -i localhost:8080/api/posts/post-1
//	curl -i localhost:8080/api/posts/post-1/like -X POST -H 'Authorization: Token token-7'
//	curl -i localhost:8080/api/posts/post-1
package main

import (
	"database/sql"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/sqlcache"
)

var rules = []avalanche.Rule{{Route: "GET /api/{rest...}", TTL: time.Hour, CacheQueries: true}}

func main() {
	file := filepath.Join(os.TempDir(), "avalanche-blog.db")
	driver := flag.String("driver", "sqlite", "sqlite, pgx or mysql")
	dsn := flag.String("dsn", file+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_txlock=immediate",
		"the database; for mysql, with parseTime=true")
	redisURL := flag.String("redis", "", "a Redis URL, for several instances")
	addr := flag.String("addr", "localhost:8080", "where to listen")
	flag.Parse()
	log.Fatal(run(*driver, *dsn, *redisURL, *addr))
}

func run(driver, dsn, redisURL, addr string) error {
	cache, err := avalanche.New(avalanche.Config{RedisURL: redisURL, Rules: rules})
	if err != nil {
		return err
	}
	db, err := sqlcache.Open(cache, driver, dsn) // in place of sql.Open
	if err != nil {
		return err
	}
	orm, err := openORM(driver, db)
	if err == nil {
		err = seed(orm, 200, 1000)
	}
	if err != nil {
		return err
	}
	r := gin.Default()
	r.Use(avalanche.Gin(cache))
	r.GET("/stats", func(c *gin.Context) { c.IndentedJSON(200, cache.Stats().SQL) })
	(&blog{orm}).route(r)
	return r.Run(addr)
}

func openORM(driver string, db *sql.DB) (*gorm.DB, error) {
	db.SetMaxIdleConns(16)
	dialector, known := map[string]gorm.Dialector{
		"sqlite": sqlite.Dialector{Conn: db},
		"pgx":    postgres.New(postgres.Config{Conn: db}),
		"mysql":  mysql.New(mysql.Config{Conn: db}),
	}[driver]
	if !known {
		return nil, fmt.Errorf("the driver %q is not sqlite, pgx or mysql", driver)
	}
	return gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
}
