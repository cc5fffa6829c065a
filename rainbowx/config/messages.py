"""Pydantic's errors as messages that name the key, the value and the nearest right spelling."""

from difflib import get_close_matches

from pydantic import ValidationError

from rainbowx.config.fields import Section, kind_of
from rainbowx.config.run import AtariEnv, GymEnv
from rainbowx.config.schema import Config, all_fields, sections_in
from rainbowx.errors import did_you_mean
from rainbowx.system.privacy import hide_secrets


def tag_of(section: type[Section]) -> str | None:
    """What tells this section from the others that its field can hold."""
    if section in (AtariEnv, GymEnv):
        return "atari" if section is AtariEnv else "gymnasium"
    return kind_of(section) if "kind" in section.model_fields else None


def explain(error: ValidationError) -> str:
    """One line for each wrong setting."""
    reasons: dict[str, list[str]] = {}
    for finding in error.errors():
        if finding["type"] == "default_factory_not_called":
            continue
        key, section, siblings = _locate(finding["loc"])
        reason = finding["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        value = finding["input"]
        if finding["type"] == "extra_forbidden":
            head, reason = f"{key}: ", _unknown(key, section, siblings)
        elif finding["type"] == "missing":
            head, reason = f"{key}: ", "it needs a value"
        elif isinstance(value, dict | list | tuple):
            head = f"{key}: " if key else ""
        else:
            head = f"{key} = {hide_secrets({key: value})[key]!r:.80}: "
        if finding["type"] == "literal_error":
            reason += "." + did_you_mean(str(value), finding["ctx"]["expected"].split("'")[1::2])
        if finding["type"] == "model_type":
            reason = "it is a group of settings, and takes no single value"
            if value is None:
                reason = "it is a group with nothing in it. Indent its settings, or remove it"
        reasons.setdefault(head, []).append(reason)
    lines = (head + ", or ".join(dict.fromkeys(texts)) for head, texts in reasons.items())
    return "\n".join(line if line.endswith((".", "?")) else f"{line}." for line in lines)


def _locate(path: tuple[int | str, ...]) -> tuple[str, type[Section], list[type[Section]]]:
    """The dotted key, the section that its last part was looked up in, and its other kinds."""
    parts: list[str] = []
    choices: list[type[Section]] = [Config]
    section, siblings = choices[0], choices
    for part in path:
        tagged = [choice for choice in choices if tag_of(choice) == part]
        if isinstance(part, int):
            parts.append(str(part))
        elif len(choices) > 1 and tagged:
            siblings, choices = choices, tagged
        elif choices:
            section = choices[0]
            parts.append(part)
            field = section.model_fields.get(part)
            choices = list(sections_in(field.annotation)) if field else []
    return ".".join(parts), section, siblings


def _unknown(key: str, section: type[Section], siblings: list[type[Section]]) -> str:
    prefix, _, name = key.rpartition(".")
    owners = [str(tag_of(other)) for other in siblings if name in other.model_fields]
    if section in siblings and owners:
        return f"it is a setting of {' and '.join(owners)}, but {prefix} is {tag_of(section)}"
    keys = [known for known, _ in all_fields()]
    in_section = {field: f"{prefix}.{field}".lstrip(".") for field in section.model_fields}
    by_name = {known.rpartition(".")[2]: known for known in keys}
    # The likeliest come first: the right name in the wrong section, then a misspelt name.
    guesses = [known for known in keys if known.endswith(f".{name}")]
    for candidates in (in_section, by_name):
        guesses += [candidates[close] for close in get_close_matches(name, candidates)]
    hint = f" Did you mean '{guesses[0]}'?" if guesses else did_you_mean(key, keys)
    return f"there is no such setting.{hint}"
