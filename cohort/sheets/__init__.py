"""Reading a site's spreadsheets as tables of text, each cell as its author saw it."""
