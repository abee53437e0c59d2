"""What the ABC methods, `bsl` and model choice share."""
