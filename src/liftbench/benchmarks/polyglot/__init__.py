"""Aider's polyglot benchmark, by Paul Gauthier. The exercises are Exercism's."""
