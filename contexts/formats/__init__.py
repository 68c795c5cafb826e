"""Reading and writing lorebook files. Plain Python: `contexts.services.transfer` joins it to stored pages."""
