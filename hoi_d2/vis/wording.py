"""A record's contents in the words that overlays, tables and summaries show."""

import numpy as np

from hoi_d2.structures import NO_INTERACTION, NO_OBJECT, Action, HOIRecord, Vocabulary


def is_interaction(record: HOIRecord) -> np.ndarray:
    """(T,) false for HICO-DET's "no_interaction", which is scored but not shown."""
    return record.actions != record.vocabulary.find_action(NO_INTERACTION)


def box_name(record: HOIRecord, row: int) -> str:
    """A box's class, and its track if it has one: "sports ball 3". Empty for `NO_OBJECT`."""
    if row == NO_OBJECT:
        return ""
    name = record.vocabulary.objects[record.classes[row]].replace("_", " ")
    return name if record.tracks is None else f"{name} {record.tracks[row]}"


def verb_name(vocabulary: Vocabulary, action: Action) -> str:
    """The verb, with its role only where it has several: "sit on", but "cut (instr)"."""
    verb, role = action
    name = verb.replace("_", " ")
    if role and sum(other.verb == verb for other in vocabulary.actions) > 1:
        return f"{name} ({role})"
    return name


def describe(record: HOIRecord, row: int) -> tuple[str, str, str]:
    """One interaction as its subject, verb and object. A typed phrase stands in for the verb."""
    vocabulary, action = record.vocabulary, record.actions[row]
    phrases = vocabulary.phrases
    verb = phrases[action] if phrases else verb_name(vocabulary, vocabulary.actions[action])
    return box_name(record, record.subjects[row]), verb, box_name(record, record.objects[row])


def doing(record: HOIRecord, row: int) -> str:
    """One interaction without its subject: "ride horse", or the typed phrase."""
    _, verb, target = describe(record, row)
    return verb if record.vocabulary.phrases else f"{verb} {target}".strip()


def score_text(score: float) -> str:
    """As in thresholds and in files, only shorter."""
    return f"{score:.2f}"


def clock_time(seconds: float) -> str:
    """As players show it: "1:05", or "1:01:05"."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def printable(text: str) -> str:
    """One line, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
