"""The glossary's entries for predictive distributions."""

GLOSSARY: dict[str, str] = {}
