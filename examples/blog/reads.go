package main

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"
	"gorm.io/gorm"
)

type blog struct{ db *gorm.DB }

// A handler gets the member who is asking, or the zero user for a guest.
type handler func(c *gin.Context, me user) (gin.H, error)

func (b *blog) route(r gin.IRouter) {
	api := r.Group("/api")
	api.GET("/posts", b.serve(b.listPosts))
	api.GET("/posts/:slug", b.serve(b.showPost))
	api.GET("/posts/:slug/comments", b.serve(b.listComments))
	api.GET("/users/:name", b.serve(b.showUser))
	api.GET("/tags", b.serve(b.listTags))

	api.POST("/posts", b.serve(b.createPost))
	api.PUT("/posts/:slug", b.serve(b.editPost))
	api.DELETE("/posts/:slug", b.serve(b.deletePost))
	api.POST("/posts/:slug/comments", b.serve(b.createComment))
	api.DELETE("/comments/:id", b.serve(b.deleteComment))
	api.Match([]string{"POST", "DELETE"}, "/posts/:slug/like", b.serve(b.setLike))
	api.Match([]string{"POST", "DELETE"}, "/users/:name/follow", b.serve(b.setFollow))
	api.PUT("/me", b.serve(b.editUser))
}

func (b *blog) serve(handle handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		var me user
		var body gin.H
		var err error
		token, signedIn := strings.CutPrefix(c.GetHeader("Authorization"), "Token ")
		if signedIn {
			err = b.db.Where("token = ?", token).First(&me).Error
		}
		if errors.Is(err, gorm.ErrRecordNotFound) || !signedIn && c.Request.Method != http.MethodGet {
			c.JSON(http.StatusUnauthorized, gin.H{"error": "sign in first"})
			return
		}
		if err == nil {
			body, err = handle(c, me)
		}
		switch {
		case errors.Is(err, gorm.ErrRecordNotFound):
			c.JSON(http.StatusNotFound, gin.H{"error": "not found"})
		case err != nil:
			_ = c.AbortWithError(http.StatusInternalServerError, err)
		case !c.IsAborted():
			c.JSON(http.StatusOK, body)
		}
	}
}

func (b *blog) profile(id uint, me user) (gin.H, error) {
	var u user
	var following int64
	err := b.db.First(&u, id).Error
	if err == nil && me.ID != 0 {
		err = b.db.Model(&follow{}).Where(&follow{me.ID, id}).Count(&following).Error
	}
	return gin.H{"name": u.Name, "bio": u.Bio, "following": following > 0}, err
}

func (b *blog) present(p post, me user) (gin.H, error) {
	var tags []tag
	var likes, liked, comments int64
	author, err := b.profile(p.AuthorID, me)
	err = errors.Join(err, b.db.Model(&p).Order("tags.id").Association("Tags").Find(&tags),
		b.db.Model(&like{}).Where("post_id = ?", p.ID).Count(&likes).Error,
		b.db.Model(&comment{}).Where("post_id = ?", p.ID).Count(&comments).Error)
	if err == nil && me.ID != 0 {
		err = b.db.Model(&like{}).Where(&like{me.ID, p.ID}).Count(&liked).Error
	}
	return gin.H{
		"slug": p.Slug, "title": p.Title, "body": p.Body, "updated": p.UpdatedAt, "author": author, "tags": tags,
		"likes": likes, "liked": liked > 0, "comments": comments,
	}, err
}

const pageSize = 10

func (b *blog) listPosts(c *gin.Context, me user) (gin.H, error) {
	query := b.db.Model(&post{})
	if name := c.Query("tag"); name != "" {
		var t tag
		if err := b.db.Where("name = ?", name).First(&t).Error; err != nil {
			return nil, err
		}
		query = query.Joins("JOIN post_tags ON post_tags.post_id = posts.id").Where("post_tags.tag_id = ?", t.ID)
	}
	if c.Query("feed") != "" {
		query = query.Where("author_id IN (?)",
			b.db.Model(&follow{}).Select("author_id").Where("follower_id = ?", me.ID))
	}
	var posts []post
	var total int64
	page, _ := strconv.Atoi(c.Query("page"))
	err := query.Count(&total).Order("posts.created_at DESC, posts.id").Limit(pageSize).Offset(page * pageSize).
		Find(&posts).Error
	shown := make([]gin.H, len(posts))
	for i := 0; i < len(posts) && err == nil; i++ {
		shown[i], err = b.present(posts[i], me)
	}
	return gin.H{"posts": shown, "total": total}, err
}

func (b *blog) findPost(c *gin.Context) (p post, err error) {
	err = b.db.Where("slug = ?", c.Param("slug")).First(&p).Error
	return p, err
}

func (b *blog) showPost(c *gin.Context, me user) (gin.H, error) {
	p, err := b.findPost(c)
	if err != nil {
		return nil, err
	}
	return b.present(p, me)
}

func (b *blog) listComments(c *gin.Context, me user) (gin.H, error) {
	var comments []comment
	p, err := b.findPost(c)
	if err == nil {
		err = b.db.Where("post_id = ?", p.ID).Order("id DESC").Limit(pageSize).Find(&comments).Error
	}
	shown := make([]gin.H, len(comments))
	for i := 0; i < len(comments) && err == nil; i++ {
		shown[i] = gin.H{"id": comments[i].ID, "body": comments[i].Body}
		shown[i]["author"], err = b.profile(comments[i].AuthorID, me)
	}
	return gin.H{"comments": shown}, err
}

func (b *blog) findUser(c *gin.Context) (u user, err error) {
	err = b.db.Where("name = ?", c.Param("name")).First(&u).Error
	return u, err
}

func (b *blog) showUser(c *gin.Context, me user) (gin.H, error) {
	u, err := b.findUser(c)
	if err != nil {
		return nil, err
	}
	return b.profile(u.ID, me)
}

func (b *blog) listTags(*gin.Context, user) (gin.H, error) {
	var tags []tag
	err := b.db.Order("name").Find(&tags).Error
	return gin.H{"tags": tags}, err
}
