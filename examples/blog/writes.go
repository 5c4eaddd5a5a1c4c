package main

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// None of these knows of the cache.

func (b *blog) createPost(c *gin.Context, me user) (gin.H, error) {
	p := post{Slug: c.PostForm("slug"), Title: c.PostForm("title"), Body: c.PostForm("body"), AuthorID: me.ID}
	err := b.db.Transaction(func(tx *gorm.DB) error {
		for _, name := range c.PostFormArray("tag") {
			var t tag
			if err := tx.FirstOrCreate(&t, tag{Name: name}).Error; err != nil {
				return err
			}
			p.Tags = append(p.Tags, t)
		}
		return tx.Create(&p).Error
	})
	if err != nil {
		return nil, err
	}
	return b.present(p, me)
}

// Any member may edit or delete any post, as in a wiki.
func (b *blog) editPost(c *gin.Context, me user) (gin.H, error) {
	p, err := b.findPost(c)
	if err == nil {
		err = b.db.Model(&p).Updates(post{Title: c.PostForm("title"), Body: c.PostForm("body")}).Error
	}
	if err != nil {
		return nil, err
	}
	return b.present(p, me)
}

func (b *blog) deletePost(c *gin.Context, _ user) (gin.H, error) {
	p, err := b.findPost(c)
	if err != nil {
		return nil, err
	}
	return gin.H{}, b.db.Delete(&p).Error
}

func (b *blog) createComment(c *gin.Context, me user) (gin.H, error) {
	p, err := b.findPost(c)
	if err != nil {
		return nil, err
	}
	made := comment{PostID: p.ID, AuthorID: me.ID, Body: c.PostForm("body")}
	err = b.db.Create(&made).Error
	return gin.H{"id": made.ID}, err
}

func (b *blog) deleteComment(c *gin.Context, _ user) (gin.H, error) {
	return gin.H{}, b.db.Where("id = ?", c.Param("id")).Delete(&comment{}).Error
}

// toggle creates a row for a POST, and deletes it for a DELETE.
func toggle[Row like | follow](c *gin.Context, db *gorm.DB, row Row) error {
	if c.Request.Method == http.MethodDelete {
		return db.Delete(&row).Error
	}
	return db.Clauses(clause.OnConflict{DoNothing: true}).Create(&row).Error
}

func (b *blog) setLike(c *gin.Context, me user) (gin.H, error) {
	p, err := b.findPost(c)
	if err != nil {
		return nil, err
	}
	return gin.H{}, toggle(c, b.db, like{me.ID, p.ID})
}

func (b *blog) setFollow(c *gin.Context, me user) (gin.H, error) {
	u, err := b.findUser(c)
	if err != nil {
		return nil, err
	}
	return gin.H{}, toggle(c, b.db, follow{me.ID, u.ID})
}

func (b *blog) editUser(c *gin.Context, me user) (gin.H, error) {
	me.Bio = c.PostForm("bio")
	if err := b.db.Save(&me).Error; err != nil {
		return nil, err
	}
	return b.profile(me.ID, me)
}
