module leansender

go 1.19
