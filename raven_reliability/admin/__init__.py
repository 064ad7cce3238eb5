"""The admin shows; actions change. No page holds content, and no row can be edited by hand."""
