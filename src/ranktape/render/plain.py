"""Makes text from a trace harmless in the place where it is shown."""

import re

# Control characters, and those that reverse or break the line around them.
_UNPRINTABLE = re.compile("[\\x00-\\x1f\\x7f-\\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def for_terminal(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a cell from being run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def for_terminal_sql(text: str) -> str:
    """`for_terminal`, of an SQL expression."""
    escape = """
        case c when chr(9) then '\\t' when chr(10) then '\\n' when chr(13) then '\\r' else
            printf(if(unicode(c) < 256, '\\x%02x', '\\u%04x'), unicode(c))
        end"""
    escaped = f"""array_to_string(list_transform(
        regexp_extract_all({text}, '(?s).'),
        lambda c: if(regexp_matches(c, '{_UNPRINTABLE.pattern}'), {escape}, c)
    ), '')"""
    return f"if(regexp_matches({text}, '{_UNPRINTABLE.pattern}'), {escaped}, {text})"


def for_spreadsheet_sql(text: str) -> str:
    return f"if(regexp_matches({text}, '^({_FORMULA.pattern})'), '''' || {text}, {text})"
