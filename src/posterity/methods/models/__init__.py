"""What single methods train, and how. Each file is named after its method."""
