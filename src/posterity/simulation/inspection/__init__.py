"""What a user's function depends on: the objects that its code reaches, and the files it opens."""
