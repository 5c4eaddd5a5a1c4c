//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"

	entsql "entgo.io/ent/dialect/sql"
	"entgo.io/ent/dialect/sql/sqlgraph"
	"entgo.io/ent/schema/field"
	gormv1 "github.com/jinzhu/gorm"
	"github.com/jmoiron/sqlx"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/dialect/sqlitedialect"
	bunschema "github.com/uptrace/bun/schema"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
)

// Author and Book are exported because the ORMs need that.
type Author struct {
	ID    int64 `bun:",pk,autoincrement"`
	Name  string
	Books []Book `bun:"rel:has-many,join:id=author_id"`
}

type Book struct {
	ID       int64 `bun:",pk,autoincrement"`
	AuthorID int64 `db:"author_id"`
	Title    string
	Author   *Author `bun:"rel:belongs-to,join:author_id=id"`
}

func (b Book) String() string {
	if b.Author != nil {
		return fmt.Sprint(b.ID, b.Title, b.Author.Name)
	}
	return fmt.Sprint(b.ID, b.Title)
}

// An orm has reads, and writes that each change what one of them shows.
type orm struct {
	reads  []func() (string, error)
	writes []func() error
}

func show[T any](read func(into *T) error) func() (string, error) {
	return func() (string, error) {
		var value T
		err := read(&value)
		return fmt.Sprint(value), err
	}
}

func (d *database) dialect() string {
	return map[string]string{"sqlite": "sqlite3", "pgx": "postgres", "mysql": "mysql"}[d.driver]
}

func withGORM(d *database, handle *sql.DB) orm {
	db, err := gorm.Open(map[string]gorm.Dialector{
		"sqlite": gormsqlite.Dialector{Conn: handle}, "pgx": gormpostgres.New(gormpostgres.Config{Conn: handle}), "mysql": gormmysql.New(gormmysql.Config{Conn: handle}),
	}[d.driver], &gorm.Config{Logger: logger.Discard, PrepareStmt: true})
	must(d, err)
	return orm{[]func() (string, error){
		show(func(a *Author) error {
			return db.Preload("Books", func(db *gorm.DB) *gorm.DB { return db.Order("id") }).First(a, 1).Error
		}),
		show(func(b *[]Book) error { return db.Joins("Author").Order("books.id DESC").Limit(3).Find(b).Error }),
		show(func(n *int64) error { return db.Model(&Book{}).Where("author_id IN ?", []int{2, 3}).Count(n).Error }),
		show(func(m *[]map[string]any) error { return db.Table("authors").Order("id").Find(m).Error }),
	}, []func() error{
		func() error { return db.Create(&Author{Name: "cy", Books: []Book{{Title: "x"}, {Title: "y"}}}).Error },
		func() error { return db.Save(&Book{ID: 1, AuthorID: 2, Title: "moved"}).Error },
		func() error { return db.Model(&Author{ID: 1}).Association("Books").Append(&Book{Title: "added"}) },
		func() error {
			return db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&Author{ID: 1, Name: "anne"}).Error
		},
		func() error {
			return db.Model(&Book{}).Where("title LIKE ?", "a%").Update("title", gorm.Expr("upper(title)")).Error
		},
		func() error {
			return db.Transaction(func(tx *gorm.DB) error {
				_ = tx.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Delete(&Book{}, 3).Error, sql.ErrNoRows) })
				return tx.Delete(&Book{}, 2).Error
			})
		},
	}}
}

func withGORMv1(d *database, handle *sql.DB) orm {
	db, err := gormv1.Open(d.dialect(), handle)
	must(d, err)
	return orm{[]func() (string, error){
		show(func(a *Author) error {
			return db.Preload("Books", func(db *gormv1.DB) *gormv1.DB { return db.Order("id") }).First(a, 1).Error
		}),
		show(func(b *[]Book) error { return db.Preload("Author").Order("id desc").Offset(0).Limit(3).Find(b).Error }),
		show(func(n *int) error { return db.Model(&Book{}).Where(&Book{AuthorID: 2}).Count(n).Error }),
	}, []func() error{
		func() error { return db.Create(&Author{Name: "cy", Books: []Book{{Title: "x"}}}).Error },
		func() error { return db.Save(&Book{ID: 1, AuthorID: 2, Title: "moved"}).Error },
		func() error { return db.Model(&Author{ID: 1}).Association("Books").Append(&Book{Title: "added"}).Error },
		func() error { return db.Model(&Author{ID: 1}).Update("name", "anne").Error },
		func() error { return db.Delete(&Book{ID: 2}).Error },
	}}
}

func withSQLX(d *database, handle *sql.DB) orm {
	db := sqlx.NewDb(handle, d.dialect())
	named := func(statement string, books ...Book) func() error {
		return func() error { _, err := db.NamedExec(statement, books); return err }
	}
	return orm{[]func() (string, error){
		show(func(b *Book) error { return db.Get(b, db.Rebind("SELECT * FROM books WHERE id = ?"), 1) }),
		show(func(b *[]Book) error {
			query, args, _ := sqlx.In("SELECT * FROM books WHERE author_id IN (?) ORDER BY id", []int{2, 3})
			return db.Select(b, db.Rebind(query), args...)
		}),
	}, []func() error{
		named("INSERT INTO books (author_id, title) VALUES (:author_id, :title)", Book{AuthorID: 1}, Book{AuthorID: 2}),
		func() error {
			_, err := db.NamedExec("UPDATE books SET title = :title WHERE id = :id", Book{ID: 1, Title: "new"})
			return err
		},
		func() error { tx := db.MustBegin(); tx.MustExec("DELETE FROM books WHERE id = 3"); return tx.Commit() },
	}}
}

func withBun(d *database, handle *sql.DB) orm {
	ctx, db := context.Background(), bun.NewDB(handle, map[string]bunschema.Dialect{"sqlite": sqlitedialect.New(), "pgx": pgdialect.New(), "mysql": mysqldialect.New()}[d.driver])
	run := func(q interface {
		Exec(context.Context, ...any) (sql.Result, error)
	}) func() error {
		return func() error { _, err := q.Exec(ctx); return err }
	}
	upsert := db.NewInsert().Model(&Author{ID: 1, Name: "o'anne\\"}).On("CONFLICT (id) DO UPDATE").Set("name = EXCLUDED.name")
	if d.driver == "mysql" {
		upsert = db.NewInsert().Model(&Author{ID: 1, Name: "o'anne\\"}).On("DUPLICATE KEY UPDATE")
	}
	return orm{[]func() (string, error){
		show(func(a *Author) error {
			return db.NewSelect().Model(a).Relation("Books", func(q *bun.SelectQuery) *bun.SelectQuery { return q.Order("id") }).Where("id = ?", 1).Scan(ctx)
		}),
		show(func(b *[]Book) error {
			return db.NewSelect().Model(b).Relation("Author").Order("book.id DESC").Limit(3).Scan(ctx)
		}),
		show(func(found *bool) (err error) {
			*found, err = db.NewSelect().Model(&Book{ID: 2}).WherePK().Exists(ctx)
			return err
		}),
	}, []func() error{
		run(db.NewInsert().Model(&[]Book{{AuthorID: 1, Title: "x"}, {AuthorID: 2, Title: "y"}})),
		run(db.NewUpdate().Model(&Book{ID: 1, AuthorID: 2, Title: "moved"}).WherePK()),
		run(upsert),
		run(db.NewDelete().Model(&Book{ID: 2}).WherePK()),
	}}
}

// withEnt calls the layer that ent's generated clients call.
func withEnt(d *database, handle *sql.DB) orm {
	ctx, db := context.Background(), entsql.OpenDB(d.dialect(), handle)
	node := func(id int64) *sqlgraph.NodeSpec {
		return &sqlgraph.NodeSpec{Table: "books", Columns: []string{"id", "title"}, ID: &sqlgraph.FieldSpec{Column: "id", Type: field.TypeInt64, Value: id}}
	}
	title := func(text string) []*sqlgraph.FieldSpec {
		return []*sqlgraph.FieldSpec{{Column: "title", Type: field.TypeString, Value: text}}
	}
	ofAuthor := func(s *entsql.Selector) {
		step := sqlgraph.NewStep(sqlgraph.From("books", "id"), sqlgraph.To("authors", "id"), sqlgraph.Edge(sqlgraph.M2O, true, "books", "author_id"))
		sqlgraph.HasNeighborsWith(s, step, func(s *entsql.Selector) { s.Where(entsql.EQ(s.C("name"), "ann")) })
	}
	author := func(id int64) sqlgraph.EdgeSpecs {
		return sqlgraph.EdgeSpecs{{Rel: sqlgraph.M2O, Inverse: true, Table: "books", Columns: []string{"author_id"},
			Target: &sqlgraph.EdgeTarget{Nodes: []driver.Value{id}, IDSpec: &sqlgraph.FieldSpec{Column: "id"}}}}
	}
	return orm{[]func() (string, error){
		show(func(books *[]Book) error {
			var b Book
			return sqlgraph.QueryNodes(ctx, db, &sqlgraph.QuerySpec{
				Node: node(0), Predicate: ofAuthor, Order: func(s *entsql.Selector) { s.OrderBy(s.C("id")) }, Limit: 10,
				ScanValues: func([]string) ([]any, error) { return []any{&b.ID, &b.Title}, nil },
				Assign:     func([]string, []any) error { *books = append(*books, b); return nil },
			})
		}),
		show(func(n *int) (err error) {
			*n, err = sqlgraph.CountNodes(ctx, db, sqlgraph.NewQuerySpec("books", nil, node(0).ID))
			return err
		}),
	}, []func() error{
		func() error {
			return sqlgraph.CreateNode(ctx, db, &sqlgraph.CreateSpec{Table: "books", ID: &sqlgraph.FieldSpec{Column: "id", Type: field.TypeInt64}, Fields: title("x"), Edges: author(1)})
		},
		func() error {
			return sqlgraph.UpdateNode(ctx, db, &sqlgraph.UpdateSpec{Node: node(1), Fields: sqlgraph.FieldMut{Set: title("new")}})
		},
		func() error {
			return sqlgraph.UpdateNode(ctx, db, &sqlgraph.UpdateSpec{Node: node(3), Edges: sqlgraph.EdgeMut{Add: author(1)}})
		},
		func() error {
			_, err := sqlgraph.DeleteNodes(ctx, db, &sqlgraph.DeleteSpec{Node: node(0), Predicate: ofAuthor})
			return err
		},
	}}
}

func (o orm) render() string {
	var all []string
	for _, read := range o.reads {
		value, err := read()
		all = append(all, fmt.Sprint(value, err))
	}
	return strings.Join(all, "\n")
}

func TestORMs(t *testing.T) {
	all := map[string]func(*database){}
	for name, with := range map[string]func(*database, *sql.DB) orm{"GORM": withGORM, "GORM v1": withGORMv1, "sqlx": withSQLX, "bun": withBun, "ent": withEnt} {
		all[name] = func(d *database) {
			d.exec(d.plain, "CREATE TABLE authors (id SERIAL PRIMARY KEY, name VARCHAR(40))", "INSERT INTO authors (name) VALUES ('ann'), ('bob')",
				"CREATE TABLE books (id SERIAL PRIMARY KEY, author_id INT, title VARCHAR(40), FOREIGN KEY (author_id) REFERENCES authors (id))",
				"INSERT INTO books (author_id, title) VALUES (1, 'a'), (1, 'b'), (2, 'c')")
			in := d.start(core.Config{})
			cached, plain := with(d, in.db), with(d, d.plain)
			p := in.page(cached.render).shows(plain.render())
			for i, write := range cached.writes {
				before := plain.render()
				if must(d, write()); plain.render() == before || strings.Count(before, "<nil>") < len(plain.reads) {
					d.Errorf("write %d has changed nothing:\n%s", i, before)
				}
				p.shows(plain.render()).isCached(true, true)
			}
			if log := in.logged(); strings.Contains(log, "sqlcache") {
				d.Error(log)
			}
		}
	}
	cases(t, dbtest.Drivers, all)
}
