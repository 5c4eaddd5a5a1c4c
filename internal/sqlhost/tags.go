package sqlhost

import (
	"iter"
	"math/bits"
)

// Tag names something that a read depends on. How tags are derived is part of the format that is stored in Redis.
type Tag uint64

// A Grid is a set of tags in 12 bytes: the cells where some of 12 rows meet some of 20 columns.
// A write changes dozens of tags that form such a product, and the log in Redis has no room for each alone.
type Grid struct {
	Base Tag
	Mask uint32 // the rows, and below them the columns
}

const gridRows, gridColumns = 12, 20

// Single is the grid of one tag.
func Single(tag Tag) Grid { return Grid{tag, 1<<gridColumns | 1} }

// Cell is the tag at a row and a column, which may lie beyond the first grid. Cell 0, 0 is base itself.
func Cell(base Tag, row, column int) Tag {
	return base + Tag(row)*0xc2b2ae3d27d4eb4f + Tag(column)*0x165667b19e3779f9
}

// AppendGrids appends grids that hold each cell where one of rows meets one of columns.
func AppendGrids(grids []Grid, base Tag, rows, columns []int) []Grid {
	var room [2][4]uint32
	columnMasks := masks(room[0][:0], columns, gridColumns)
	for i, rowMask := range masks(room[1][:0], rows, gridRows) {
		for j, columnMask := range columnMasks {
			if rowMask != 0 && columnMask != 0 {
				grids = append(grids, Grid{Cell(base, i*gridRows, j*gridColumns), rowMask<<gridColumns | columnMask})
			}
		}
	}
	return grids
}

func masks(all []uint32, members []int, width int) []uint32 {
	for _, n := range members {
		for len(all) <= n/width {
			all = append(all, 0)
		}
		all[n/width] |= 1 << (n % width)
	}
	return all
}

// Tags lists the grid's cells.
func (g Grid) Tags() iter.Seq[Tag] {
	return func(yield func(Tag) bool) {
		for rows := g.Mask >> gridColumns; rows != 0; rows &= rows - 1 {
			for columns := g.Mask & (1<<gridColumns - 1); columns != 0; columns &= columns - 1 {
				if !yield(Cell(g.Base, bits.TrailingZeros32(rows), bits.TrailingZeros32(columns))) {
					return
				}
			}
		}
	}
}
