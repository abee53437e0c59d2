"""What the methods that work in rounds share."""
