"""The glossary's entries for cross-validation and ported settings."""

GLOSSARY: dict[str, str] = {}
