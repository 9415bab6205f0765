"""The glossary's entries for survival models."""

GLOSSARY: dict[str, str] = {}
