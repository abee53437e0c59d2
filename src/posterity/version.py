"""The release, in a module that any other may import."""

VERSION = "0.2.0"
