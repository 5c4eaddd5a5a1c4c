package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

type user struct {
	gorm.Model
	Name  string `gorm:"size:40;uniqueIndex"`
	Token string `gorm:"size:40;uniqueIndex"`
	Bio   string
}

type post struct {
	gorm.Model
	Slug        string `gorm:"size:80;uniqueIndex"`
	Title, Body string
	AuthorID    uint `gorm:"index"`
	Author      user
	Tags        []tag `gorm:"many2many:post_tags"`
}

type comment struct {
	gorm.Model
	PostID   uint `gorm:"index"`
	AuthorID uint
	Body     string
}

type tag struct {
	ID   uint
	Name string `gorm:"size:40;uniqueIndex"`
}

type like struct {
	UserID uint `gorm:"primaryKey;autoIncrement:false"`
	PostID uint `gorm:"primaryKey;autoIncrement:false;index"`
}

type follow struct {
	FollowerID uint `gorm:"primaryKey;autoIncrement:false"`
	AuthorID   uint `gorm:"primaryKey;autoIncrement:false"`
}

const tagCount = 20

// seed makes the tables, and fills them if they are empty.
func seed(orm *gorm.DB, userCount, postCount int) error {
	var existing int64
	err := orm.AutoMigrate(&user{}, &post{}, &comment{}, &tag{}, &like{}, &follow{})
	if err := errors.Join(err, orm.Model(&user{}).Count(&existing).Error); err != nil || existing > 0 {
		return err
	}
	random := rand.New(rand.NewPCG(1, 1))
	someUser := func() uint { return 1 + random.UintN(uint(userCount)) }
	users, posts, tags := make([]user, userCount), make([]post, postCount), make([]tag, tagCount)
	var comments []comment
	var likes []like
	var follows []follow
	for i := range tags {
		tags[i].Name = fmt.Sprint("tag-", i+1)
	}
	for i := range users {
		users[i] = user{Name: fmt.Sprint("user-", i+1), Token: fmt.Sprint("token-", i+1)}
		for range 5 {
			follows = append(follows, follow{uint(i + 1), someUser()})
		}
	}
	return orm.Transaction(func(tx *gorm.DB) error {
		tx = tx.Session(&gorm.Session{CreateBatchSize: 200})
		if err := errors.Join(tx.Create(users).Error, tx.Create(tags).Error); err != nil {
			return err
		}
		for i := range posts {
			first := random.IntN(tagCount - 1)
			posts[i] = post{
				Slug: fmt.Sprint("post-", i+1), Title: fmt.Sprint("Post ", i+1),
				Body:     strings.Repeat("Some words. ", 40),
				AuthorID: someUser(), Tags: tags[first : first+2],
			}
			posts[i].CreatedAt = time.Now().Add(-time.Duration(i) * time.Hour)
			for range 3 {
				comments = append(comments, comment{PostID: uint(i + 1), AuthorID: someUser(), Body: "Well said."})
				likes = append(likes, like{someUser(), uint(i + 1)})
			}
		}
		once := clause.OnConflict{DoNothing: true}
		return errors.Join(tx.Create(posts).Error, tx.Create(comments).Error,
			tx.Clauses(once).Create(likes).Error, tx.Clauses(once).Create(follows).Error)
	})
}
