"""Every job that a user can ask for. `public` lists what `import heartline` offers, and the commands call these."""
