"""The glossary's entries for cross-validation and ported settings."""

GLOSSARY: dict[str, str] = {
    "set_params": """
params : keywords
    Any of the constructor's.
""",
}
